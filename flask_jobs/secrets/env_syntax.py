"""The language of .env files, through python-dotenv, which is imported only when first needed."""

import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from flask_jobs.secrets import extra
from flask_jobs.secrets.errors import ConfigError

# python-dotenv says where a statement is, but not where its value is. It has already accepted the
# statement, so these only have to find the value's two ends.
_BEFORE_VALUE = re.compile(r"\s*(?:export\s+)?(?:'[^']+'|[^=#\s]+)\s*=[^\S\r\n]*")
_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_NEWLINE = re.compile(r"\r\n|\r|\n")
# There is no escape for "${", even in single quotes. This is a variable with no name, which is
# never set, and "$" for its default.
_DOLLAR = "${:-$}"
EMPTY = "${:-}"
"""Stands for no text at all after a name, since what is encrypted cannot be empty."""
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})


@dataclass(frozen=True)
class Statement:
    """A `NAME=value`, a comment, which has no name, or a name alone, which has no value.

    `start` and `end` enclose the value's literal. Without one, they enclose the whole line.
    """

    name: str | None
    value: str | None = field(repr=False)
    line: int
    start: int
    end: int


def parse(text: str) -> list[Statement]:
    """Read a whole file, with each `${NAME}` left as it is. Bad text raises `ValueError`."""
    if "\0" in text:
        raise ValueError("it has a NUL, as text in UTF-16 does. Save it as UTF-8")
    statements = []
    offset = 0
    # The text as it is gives the places. The values are those of the text as Flask opens it, with
    # LF for every line ending.
    for written, read in zip(_bindings(text, ""), _bindings(text, None), strict=True):
        source = written.original.string
        blank = source[: len(source) - len(source.lstrip())]
        line = written.original.line + len(_NEWLINE.findall(blank))
        if read.error or "=" in (read.key or ""):
            raise ValueError(
                f"line {line} is not NAME=value. Check its quotes, which a value of several "
                "lines needs, or make it a comment with #"
            )
        if read.value is None:
            start, end = max(blank.rfind("\n"), blank.rfind("\r")) + 1, len(source)
        else:
            start, end = _place_of(read.value, source)
        statements.append(Statement(read.key, read.value, line, offset + start, offset + end))
        offset += len(source)
    return statements


def parse_literal(literal: str) -> str:
    """Read one value, as it would be written after a name."""
    text = f"NAME={literal}"
    first = parse(text)[0]
    if first.value is None or first.end != len(text):
        raise ValueError("it is not one value")
    return first.value


def quote(text: str) -> str:
    """Write text so that nothing in it has a special meaning."""
    return '"' + text.translate(_ESCAPES).replace("${", _DOLLAR + "{") + '"'


def with_lf(text: str) -> str:
    return _NEWLINE.sub("\n", text)


def references(value: str) -> list[str]:
    """Return the name in each `${NAME}` of a value."""
    return [atom.name for atom in _atoms(value) if hasattr(atom, "name")]


def expand(value: str, variables: Mapping[str, str | ConfigError]) -> str:
    """Replace each `${NAME}` and `${NAME:-default}`. A variable that is an error is raised."""
    for name in references(value):
        if isinstance(error := variables.get(name), ConfigError):
            raise error
    return "".join(atom.resolve(variables) for atom in _atoms(value))


def find(path: str) -> str | None:
    """Look for a file as the `flask` command does: in the working folder, then in those above."""
    return extra.load("dotenv").find_dotenv(path, usecwd=True) or None


def _place_of(value: str, source: str) -> tuple[int, int]:
    before = _BEFORE_VALUE.match(source)
    assert before, "the parser accepted this text"
    quoted = _QUOTED.match(source, before.end())
    return before.end(), quoted.end() if quoted else before.end() + len(value)


def _bindings(text: str, newline: str | None) -> list[Any]:
    bindings = extra.load("dotenv.parser").parse_stream(io.StringIO(text, newline=newline))
    return list(bindings)


def _atoms(value: str) -> Iterator[Any]:
    yield from extra.load("dotenv.variables").parse_variables(value)
