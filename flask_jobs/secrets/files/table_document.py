"""A TOML or JSON file, with edits that are checked by parsing their result."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from flask_jobs.secrets import disk
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.files import layout, syntax_errors
from flask_jobs.secrets.files.document import Document
from flask_jobs.secrets.files.layout import Layout
from flask_jobs.secrets.files.syntax import Syntax, look_up, walk
from flask_jobs.secrets.names import Name, quote


@dataclass(frozen=True)
class TableDocument(Document):
    """Its values have types, and may be in tables at any depth."""

    syntax: Syntax

    @classmethod
    def read(cls, path: Path, syntax: Syntax) -> Self:
        text_on_disk = disk.read_text(path)
        text = text_on_disk.removeprefix(disk.BOM)
        try:
            return cls(path, text, syntax.parse(text), text_on_disk, syntax)
        except ValueError as error:
            syntax_errors.refuse_conflict(path, text)
            advice = syntax_errors.advice(text, error)
            raise ConfigError(f"{path} is not valid {syntax.name}: {error}.{advice}") from None

    @property
    def language(self) -> str:
        return self.syntax.name

    @property
    def names(self) -> list[Name]:
        return [name for name, entry in self.layout.entries.items() if not entry.is_table]

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.text, self.syntax)

    def parse_literal(self, literal: str) -> Any:
        return self.syntax.parse_literal(literal)

    def quote(self, text: str) -> str:
        return quote(text)

    def literal(self, name: Name) -> str:
        entry = self.layout.entries[name]
        literal = self.text[entry.value_start : entry.end].replace("\r\n", "\n")
        # It is about to become the only copy of the value.
        self._check(self.syntax.parse_literal(literal), look_up(self.data, name))
        return literal

    def with_values(self, literals: Mapping[Name, str]) -> Self:
        pieces: list[str] = []
        done = 0
        for entry in sorted((self.layout.entries[name] for name in literals), key=lambda e: e.end):
            literal = literals[entry.name].replace("\n", layout.newline_of(self.text, entry.end))
            pieces += [self.text[done : entry.value_start], literal]
            done = entry.end
        return self._edited("".join(pieces) + self.text[done:], self._data_with(literals))

    def with_value(self, name: Name, literal: str, *, first: bool = False) -> Self:
        """Replace a value, or add it at the end or the start of its table."""
        if name in self.layout.entries:
            return self.with_values({name: literal})
        text = layout.add_entry(self.text, self.syntax, self.layout, name, literal, first=first)
        return self._edited(text, self._data_with({name: literal}))

    def with_list(self, name: Name, items: Sequence[str]) -> Self:
        """Put a list of strings at the start of a table, one to a line where there are several."""
        if not items:
            return self._without(name) if name in self.layout.entries else self
        quoted = [quote(item) for item in items]
        document = self.with_value(name, f"[{', '.join(quoted)}]", first=True)
        indent = layout.indent_at(document.text, document.layout.entries[name].start)
        if indent is None or len(items) == 1:
            return document
        lines = ",\n".join(f"{indent}  {item}" for item in quoted)
        return document.with_values({name: f"[\n{lines}\n{indent}]"})

    def _without(self, name: Name) -> Self:
        expected = deepcopy(self.data)
        del look_up(expected, name[:-1])[name[-1]]
        text = layout.remove_entry(self.text, self.layout, self.layout.entries[name])
        return self._edited(text, expected)

    def _data_with(self, literals: Mapping[Name, str]) -> dict[str, Any]:
        data = deepcopy(self.data)
        for name, literal in literals.items():
            look_up(data, name[:-1])[name[-1]] = self.syntax.parse_literal(literal)
        return data

    def _edited(self, text: str, expected: dict[str, Any]) -> Self:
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
