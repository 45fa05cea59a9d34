"""Where each table and value stands in the text of a config file, and edits by position.

The standard library's parsers give no positions. They have already accepted the text, so this
only has to tell tokens apart, and a JSON object is scanned as the inline table that it resembles.
"""

import json
import re
import tomllib
from dataclasses import dataclass

from flask_jobs.secrets.files.syntax import Syntax
from flask_jobs.secrets.names import Name, is_inside, quote, spell

# Find where each table and value stands in the text of a config file.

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


# Add and remove entries in the text of a config file, leaving every other character alone.

# Tells a header that we added, and may take away again, from one that the user wrote.
_ADDED_HEADER = "[{}]  # added by flask secrets"
_NEWLINE = re.compile(r"\r\n|\n|\r")


def newline_of(text: str, position: int = 0) -> str:
    """Return the ending of the line at a position or, if that has none, of the first line."""
    match = _NEWLINE.search(text, position) or _NEWLINE.search(text)
    return match[0] if match else "\n"


def indent_at(text: str, position: int) -> str | None:
    """Return the spaces before a position, or None if it is not the first thing on its line."""
    before = text[_line_start(text, position) : position]
    return None if before.strip() else before


def add_entry(
    text: str, syntax: Syntax, layout: Layout, name: Name, literal: str, *, first: bool
) -> str:
    """Add an entry at the start or the end of a table that exists."""
    table = name[:-1]
    # Dotted keys can define a table from a block further out.
    siblings = [
        entry
        for entry in layout.entries.values()
        if is_inside(entry.name, table) and len(entry.block.name) <= len(table)
    ]
    own_block = next((block for block in layout.blocks if block.name == table), None)
    block = siblings[0].block if siblings else own_block
    if block is None and not table:
        return f"{spell(name)} = {literal}{newline_of(text)}{text}"
    if block is None:
        return _add_with_header(text, layout, name, literal)
    if syntax is Syntax.JSON:
        entry = f"{quote(str(name[-1]))}: {literal}"
    else:
        entry = f"{spell(name[len(block.name) :])} = {literal}"
    if block.braces:
        return _add_in_braces(text, block, siblings, entry, first=first)
    indent = indent_at(text, siblings[0].start if siblings else block.start)
    under_header = own_block is not None and (first or not siblings)
    return _add_line(text, block.start if under_header else siblings[-1].end, f"{indent}{entry}")


def remove_entry(text: str, layout: Layout, entry: Entry) -> str:
    """Undo `add_entry`."""
    block = entry.block
    siblings = [other for other in layout.entries.values() if other.block == block]
    if block.braces:
        start, end = entry.start, entry.end
        if entry != siblings[-1]:
            end = siblings[siblings.index(entry) + 1].start
        elif len(siblings) > 1:
            start = siblings[-2].end
        return text[:start] + text[end:]
    header_is_spare = (
        len(siblings) == 1
        and text.startswith(_ADDED_HEADER.format(spell(block.name)), block.start)
        and any(is_inside(other.name, block.name) for other in layout.blocks)
    )
    start = _line_start(text, block.start if header_is_spare else entry.start)
    end = text.find("\n", entry.end) + 1
    if end == 0:
        return text[:start].removesuffix("\n").removesuffix("\r")
    return text[:start] + text[end:]


def _add_in_braces(
    text: str, block: Block, siblings: list[Entry], entry: str, *, first: bool
) -> str:
    if not siblings:
        return _insert(text, block.start + 1, entry)
    indent = indent_at(text, siblings[0].start)
    comma = ", " if indent is None else f",{newline_of(text)}{indent}"
    if first:
        return _insert(text, siblings[0].start, entry + comma)
    return _insert(text, siblings[-1].end, comma + entry)


def _add_with_header(text: str, layout: Layout, name: Name, literal: str) -> str:
    """Add to a table that only the headers of its subtables define."""
    table = name[:-1]
    subtable = next(block for block in layout.blocks if is_inside(block.name, table))
    start = _line_start(text, subtable.start)
    lines = [_ADDED_HEADER.format(spell(table)), f"{spell(name[-1:])} = {literal}", ""]
    return _insert(text, start, newline_of(text).join(lines))


def _add_line(text: str, after: int, line: str) -> str:
    end = text.find("\n", after) + 1
    if end == 0:
        return text + newline_of(text) + line
    return _insert(text, end, line + newline_of(text))


def _line_start(text: str, position: int) -> int:
    return max(text.rfind("\n", 0, position), text.rfind("\r", 0, position)) + 1


def _insert(text: str, position: int, addition: str) -> str:
    return text[:position] + addition + text[position:]
