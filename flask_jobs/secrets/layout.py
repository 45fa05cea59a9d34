"""Find where each table and value stands in the text of a config file.

The standard library's parsers give no positions. They have already accepted the text, so this
only has to tell tokens apart, and a JSON object is scanned as the inline table that it resembles.
"""

import json
import re
import tomllib
from dataclasses import dataclass

from flask_jobs.secrets.names import Name
from flask_jobs.secrets.syntax import Syntax

_BLANK = re.compile(r"(?:[ \t\r\n]+|#[^\n]*)*+")
_STRING = "|".join(
    [
        r'"""(?:[^"\\]+|\\.|"(?!""))*+"{3,5}',
        r"'''(?:[^']+|'(?!''))*+'{3,5}",
        r'"(?:[^"\\]+|\\.)*+"',
        r"'[^']*'",
    ]
)
_KEY = re.compile(rf"{_STRING}|[A-Za-z0-9_-]+", re.DOTALL)
# The one unquoted value that can hold a space is a date with a time.
_SCALAR = re.compile(rf"{_STRING}|[\w.:+-]+(?: \d\d:[\w.:+-]+)?", re.DOTALL)


@dataclass(frozen=True)
class Block:
    """A run of entries: the top of a TOML file, the lines under a header, or a pair of braces."""

    name: Name
    start: int
    braces: bool


@dataclass(frozen=True)
class Entry:
    """One `key = value`, from the start of its key to the end of its value."""

    name: Name
    block: Block
    start: int
    value_start: int
    end: int
    is_table: bool


class Layout:
    """The blocks and entries of a valid file."""

    def __init__(self, text: str, syntax: Syntax) -> None:
        self.blocks: list[Block] = []
        self.entries: dict[Name, Entry] = {}
        self._text = text
        self._syntax = syntax
        self._at = 0
        self._last_index: dict[Name, int] = {}
        if syntax is Syntax.JSON:
            self._scan_value(())
        else:
            self._scan_lines()

    def _scan_lines(self) -> None:
        block = Block((), 0, braces=False)
        while character := self._peek():
            if character == "[":
                block = self._scan_header()
                self.blocks.append(block)
            else:
                self._scan_entry(block)

    def _scan_header(self) -> Block:
        start = self._at
        brackets = 2 if self._text.startswith("[[", start) else 1
        self._at += brackets
        *parents, last = self._scan_key()
        self._at += brackets
        name: Name = ()
        for part in parents:
            name = (*name, part)
            if name in self._last_index:
                name = (*name, self._last_index[name])
        name = (*name, last)
        if brackets == 2:
            self._last_index[name] = self._last_index.get(name, -1) + 1
            name = (*name, self._last_index[name])
        return Block(name, start, braces=False)

    def _scan_entry(self, block: Block) -> None:
        start = self._at
        name = (*block.name, *self._scan_key())
        self._at += 1  # The equals sign or colon.
        is_table = self._peek() == "{"
        value_start = self._at
        self._scan_value(name)
        self.entries[name] = Entry(name, block, start, value_start, self._at, is_table)

    def _scan_key(self) -> list[str]:
        parts = [self._unquote(self._take(_KEY))]
        while self._skip("."):
            parts.append(self._unquote(self._take(_KEY)))
        return parts

    def _scan_value(self, name: Name) -> None:
        if self._skip("{"):
            block = Block(name, self._at - 1, braces=True)
            self.blocks.append(block)
            while not self._skip("}"):
                self._scan_entry(block)
                self._skip(",")
        elif self._peek() == "[":
            self._skip_array()
        else:
            self._take(_SCALAR)

    def _skip_array(self) -> None:
        """Pass over an array, which counts as one value whatever it holds."""
        depth = 0
        while True:
            character = self._peek()
            if character in "\"'":
                self._take(_SCALAR)
                continue
            self._at += 1
            depth += (character == "[") - (character == "]")
            if depth == 0:
                return

    def _unquote(self, key: str) -> str:
        if key[0] not in "\"'":
            return key
        if self._syntax is Syntax.JSON:
            return str(json.loads(key))
        return str(tomllib.loads(f"key = {key}")["key"])

    def _peek(self) -> str:
        """Move past spaces and comments, and return the next character."""
        self._match(_BLANK)
        return self._text[self._at : self._at + 1]

    def _skip(self, character: str) -> bool:
        found = self._peek() == character
        if found:
            self._at += 1
        return found

    def _take(self, token: re.Pattern[str]) -> str:
        self._peek()
        return self._match(token)

    def _match(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self._text, self._at)
        assert match, "the parser accepted this text"
        self._at = match.end()
        return match[0]
