"""A config file as both text and data, whatever its language."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from flask_jobs.secrets import disk
from flask_jobs.secrets.names import Name


@dataclass(frozen=True)
class Document(ABC):
    """Each edit returns a new document, and nothing reaches the disk before `save`.

    A literal is a value as the file spells it, quotes included, with LF for its line endings.
    """

    path: Path
    text: str = field(repr=False)
    data: dict[str, Any] = field(repr=False)
    text_on_disk: str = field(repr=False)

    @property
    @abstractmethod
    def language(self) -> str:
        """What messages call the file's language."""

    @property
    @abstractmethod
    def names(self) -> list[Name]:
        """The names of its values, in the order of the text."""

    @property
    def problems(self) -> list[str]:
        """Mistakes that only this language allows."""
        return []

    @abstractmethod
    def parse_literal(self, literal: str) -> Any:
        """Read one value, or raise `ValueError`."""

    @abstractmethod
    def quote(self, text: str) -> str:
        """Return the literal for exactly this string."""

    @abstractmethod
    def literal(self, name: Name) -> str:
        """Return a value as the file spells it."""

    @abstractmethod
    def with_values(self, literals: Mapping[Name, str]) -> Self:
        """Replace values that exist."""

    @abstractmethod
    def with_value(self, name: Name, literal: str) -> Self:
        """Replace a value, or add it at the end of its table."""

    @abstractmethod
    def with_list(self, name: Name, items: Sequence[str]) -> Self:
        """Add or replace a list of keys. An empty list is removed."""

    def why_plain(self, name: Name) -> str | None:
        """Say why a value cannot be encrypted, if it cannot."""
        return None

    def save(self) -> None:
        bom = disk.BOM if self.text_on_disk.startswith(disk.BOM) else ""
        if bom + self.text != self.text_on_disk:
            disk.replace_text(self.path, self.text_on_disk, bom + self.text)
