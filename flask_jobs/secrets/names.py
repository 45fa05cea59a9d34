"""The full name of a value in a config file, such as `mail.servers[0].password`."""

import json
import re
from typing import TypeAlias

Name: TypeAlias = tuple[str | int, ...]

_BARE = r"[A-Za-z0-9_-]+"
_PART = rf'(?:{_BARE}|"(?:[^"\\]|\\.)*")'
SPELLED_NAME = rf"{_PART}(?:\.{_PART}|\[\d+\])*"

KEY_LIST = "_encrypted_to"
# A merge can bring in a section that was encrypted before a key was revoked. This list, at the top
# of the file, is how that is noticed.
REVOKED_LIST = "_revoked_keys"


def spell(name: Name) -> str:
    """Write a name as a dotted TOML key, with positions in arrays in square brackets."""
    return "".join(_spell_part(part) for part in name).removeprefix(".")


def quote(text: str) -> str:
    """Write text as a string that TOML and JSON read alike."""
    # TOML forbids a raw DEL, and UTF-8 cannot hold the lone surrogate that JSON can.
    return re.sub(
        "[\x7f\ud800-\udfff]",
        lambda match: f"\\u{ord(match[0]):04x}",
        json.dumps(text, ensure_ascii=False),
    )


def is_inside(name: Name, table: Name) -> bool:
    """Tell whether the name is in the table, at any depth."""
    return len(name) > len(table) and name[: len(table)] == table


def _spell_part(part: str | int) -> str:
    if isinstance(part, int):
        return f"[{part}]"
    return "." + (part if re.fullmatch(_BARE, part) else quote(part))
