"""Writes text, tables, JSON and logs. It escapes control characters, which a terminal obeys."""

import json
import logging
import re
import unicodedata
from collections.abc import Mapping, Sequence

import click

_CELL_WIDTH = 60
# Controls, line separators, lone surrogates, and the marks that reorder text.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = {"succeeded": "green", "failed": "red", "running": "cyan", "paused": "yellow"}


def printable(text: str) -> str:
    """`text` on one line, with its control characters spelled out."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def indented(text: str, indent: str) -> str:
    """Like `printable`, but each further line gets a line of its own, after `indent`."""
    if text.isprintable():
        return text.rstrip()
    return f"\n{indent}".join(map(printable, re.split(r"\r?\n", text.rstrip())))


def width(text: str) -> int:
    """How many columns of a terminal `text` fills."""
    return sum(
        2 if unicodedata.east_asian_width(character) in "WF" else 1
        for character in text
        if unicodedata.category(character) not in ("Mn", "Me", "Cf")
    )


def say(text: str = "") -> None:
    click.echo(indented(text, "    "))


def note(text: str) -> None:
    """Say something that is not the command's result, on stderr."""
    click.echo(indented(text, "    "), err=True)


def confirm(question: str) -> None:
    click.confirm(printable(question), abort=True, err=True)


def heading(text: str) -> None:
    click.secho(f"\n{printable(text)}", bold=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_fields(fields: Mapping[str, object]) -> None:
    """One line for each field that has a value."""
    shown = {name: value for name, value in fields.items() if value not in (None, "")}
    column = max(map(len, shown)) + 2
    for name, value in shown.items():
        click.echo(click.style(name.ljust(column), bold=True) + indented(str(value), " " * column))


def print_table(rows: Sequence[Mapping[str, object]], *, cut: Sequence[str] = ()) -> None:
    """Columns that are empty throughout are left out. Long cells of those in `cut` are cut."""
    columns = [name for name in rows[0] if any(row[name] not in (None, "") for row in rows)]
    lines = [[_cell(row[name], is_cut=name in cut) for name in columns] for row in rows]
    widths = [max(map(width, column)) for column in zip(columns, *lines, strict=True)]

    def aligned(cells: Sequence[str]) -> str:
        return "".join(
            (click.style(cell, fg=_COLOURS[cell]) if cell in _COLOURS else cell)
            + " " * (size - width(cell) + 2)
            for cell, size in zip(cells, widths, strict=True)
        ).rstrip()

    click.secho(aligned([name.upper() for name in columns]), bold=True)
    for line in lines:
        click.echo(aligned(line))


def _cell(value: object, *, is_cut: bool) -> str:
    text = "" if value is None else printable(str(value))
    return f"{text[: _CELL_WIDTH - 1]}…" if is_cut and len(text) > _CELL_WIDTH else text


# Logging for the commands that execute runs.

logger = logging.getLogger("flask_jobs")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        return indented(f"{self.formatTime(record)} {record.levelname} {text}", "    ")


def log_to_stderr(level: int) -> None:
    """Leaves alone an app that has set up logging."""
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(_Formatter())
        handler.setLevel(level)
        logger.addHandler(handler)
        logger.setLevel(logger.level or level)
