"""A config file as both text and data, with edits that are checked by parsing their result."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from flask_jobs.secrets import reading, slips, splicing, writing
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.layout import Layout
from flask_jobs.secrets.names import Name, quote
from flask_jobs.secrets.syntax import Syntax, look_up, walk


@dataclass(frozen=True)
class Document:
    """Each edit returns a new document, and nothing reaches the disk before `save`.

    A literal is a value as the file spells it, quotes included, with LF for its line endings.
    """

    path: Path
    syntax: Syntax
    text: str = field(repr=False)
    data: dict[str, Any] = field(repr=False)
    text_on_disk: str = field(repr=False)

    @classmethod
    def read(cls, path: Path) -> "Document":
        syntax = Syntax.of(path)
        text_on_disk = reading.read_text(path)
        text = text_on_disk.removeprefix(reading.BOM)
        try:
            return cls(path, syntax, text, syntax.parse(text), text_on_disk)
        except ValueError as error:
            advice = slips.advice(text, error)
            raise ConfigError(f"{path} is not valid {syntax.name}: {error}.{advice}") from None

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.text, self.syntax)

    def literal(self, name: Name) -> str:
        """Return a value as the file spells it."""
        entry = self.layout.entries[name]
        literal = self.text[entry.value_start : entry.end].replace("\r\n", "\n")
        # It is about to become the only copy of the value.
        self._check(self.syntax.parse_literal(literal), look_up(self.data, name))
        return literal

    def with_values(self, literals: Mapping[Name, str]) -> "Document":
        """Replace values that exist."""
        pieces: list[str] = []
        done = 0
        for entry in sorted((self.layout.entries[name] for name in literals), key=lambda e: e.end):
            literal = literals[entry.name].replace("\n", splicing.newline_of(self.text, entry.end))
            pieces += [self.text[done : entry.value_start], literal]
            done = entry.end
        return self._edited("".join(pieces) + self.text[done:], self._data_with(literals))

    def with_value(self, name: Name, literal: str, *, first: bool = False) -> "Document":
        """Replace a value, or add it at the end or the start of its table."""
        if name in self.layout.entries:
            return self.with_values({name: literal})
        text = splicing.add_entry(self.text, self.syntax, self.layout, name, literal, first=first)
        return self._edited(text, self._data_with({name: literal}))

    def with_list(self, name: Name, items: Sequence[str]) -> "Document":
        """Put a list of strings at the start of a table, one to a line where there are several."""
        quoted = [quote(item) for item in items]
        document = self.with_value(name, f"[{', '.join(quoted)}]", first=True)
        indent = splicing.indent_at(document.text, document.layout.entries[name].start)
        if indent is None or len(items) == 1:
            return document
        lines = ",\n".join(f"{indent}  {item}" for item in quoted)
        return document.with_values({name: f"[\n{lines}\n{indent}]"})

    def without(self, name: Name) -> "Document":
        """Remove a value."""
        expected = deepcopy(self.data)
        del look_up(expected, name[:-1])[name[-1]]
        text = splicing.remove_entry(self.text, self.layout, self.layout.entries[name])
        return self._edited(text, expected)

    def save(self) -> None:
        bom = reading.BOM if self.text_on_disk.startswith(reading.BOM) else ""
        if bom + self.text != self.text_on_disk:
            writing.replace_text(self.path, self.text_on_disk, bom + self.text)

    def _data_with(self, literals: Mapping[Name, str]) -> dict[str, Any]:
        data = deepcopy(self.data)
        for name, literal in literals.items():
            look_up(data, name[:-1])[name[-1]] = self.syntax.parse_literal(literal)
        return data

    def _edited(self, text: str, expected: dict[str, Any]) -> "Document":
        try:
            data = self.syntax.parse(text)
        except ValueError:
            raise self._cannot_edit() from None
        self._check(data, expected)
        return replace(self, text=text, data=data)

    def _check(self, found: object, expected: object) -> None:
        if _exactly(found) != _exactly(expected):
            raise self._cannot_edit()

    def _cannot_edit(self) -> ConfigError:
        return ConfigError(
            f"{self.path} was left as it is: the edit would not read back as intended. "
            "Write the section as one plain table and try again."
        )


def _exactly(data: object) -> dict[Name, str]:
    """Return a form of the data in which 1 differs from 1.0 and True, and NaN equals itself."""
    return {name: repr(value) for name, value in walk(data)}
