"""Add and remove entries in the text of a config file, leaving every other character alone."""

import re

from flask_jobs.secrets.layout import Block, Entry, Layout
from flask_jobs.secrets.names import Name, is_inside, quote, spell
from flask_jobs.secrets.syntax import Syntax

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
