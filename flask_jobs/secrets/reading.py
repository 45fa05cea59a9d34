"""Read config files, key files and standard input as text."""

from pathlib import Path
from typing import BinaryIO

from flask_jobs.secrets.errors import ConfigError

BOM = "\ufeff"
MAX_BYTES = 5_000_000
LIMIT = f"{MAX_BYTES // 1_000_000} MB"


def read_text(path: Path) -> str:
    """Return a file's text exactly, with its BOM and line endings."""
    try:
        with path.open("rb") as file:
            return read_stream(file, str(path))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None


def read_stream(stream: BinaryIO, source: str) -> str:
    """Return the text of a stream, which errors call `source`."""
    raw = stream.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise ConfigError(f"{source} is larger than the limit of {LIMIT}.")
    try:
        return raw.decode()
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
    # Raised out here, so that it does not carry the decoder's error, which holds the whole text.
    raise ConfigError(
        f"{source} is not encoded as UTF-8 (see line {line}). "
        "Save it as UTF-8, not as UTF-16 or in a Windows code page."
    )
