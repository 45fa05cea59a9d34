"""Name the mistake behind a syntax error, where the parser gives only its line and column."""

import re
import unicodedata
from pathlib import Path

from flask_jobs.secrets.errors import ConfigError

# Both parsers put the place in their message, and tomllib has it nowhere else before Python 3.14.
_PLACE = re.compile(r"line (\d+),? column (\d+)")
# Spaces, invisible marks and curly quotes. Any other character may be part of a secret.
_LOOKALIKES = ("Zs", "Cf", "Pi", "Pf")
_CONFLICT_MARKER = re.compile(r"<{7}( |$)|>{7}( |$)|\|{7}( |$)|={7}$")


def refuse_conflict(path: Path, text: str) -> None:
    """Raise `ConfigError` if text that could not be read has the markers of a merge conflict."""
    for number, line in enumerate(text.split("\n"), 1):
        if _CONFLICT_MARKER.match(line.rstrip()):
            raise ConfigError(
                f"{path} has a merge conflict marker on line {number}. Resolve the conflict, "
                "keeping each value whole, then run `flask secrets status` on the config file."
            ) from None


def advice(text: str, error: ValueError) -> str:
    """Return a sentence to append to the parser's message, or nothing."""
    if not text.strip():
        return " The file is empty."
    if not (place := _PLACE.search(str(error))):
        return ""
    lines_before = text.split("\n")[: int(place[1]) - 1]
    position = sum(len(line) + 1 for line in lines_before) + int(place[2]) - 1
    before, found = text[:position].rstrip(), text[position : position + 1]
    if found == "\0":
        return " It has a NUL there, as text in UTF-16 does. Save it as UTF-8."
    if text.startswith(("//", "/*"), position):
        return " Only TOML has comments, and they start with #."
    if found in ("}", "]") and before.endswith(","):
        return " Remove the comma before that bracket."
    if not found.isascii() and unicodedata.category(found) in _LOOKALIKES:
        return f" The character there is a {unicodedata.name(found)}. Retype or remove it."
    return ""
