"""Find a time zone by its name."""

import difflib
import io
import struct
from datetime import UTC
from functools import cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from flask_jobs.timing.refusals import Expected

_ZONE = Expected("a time zone", 'an IANA name like "Europe/Berlin" or "UTC"')

# A TZif file (RFC 8536) with no transitions and one local time type, at offset zero.
_UTC_FILE = struct.pack(">4s16x6l lBB 4s", b"TZif", 0, 0, 0, 0, 1, 4, 0, 0, 0, b"UTC")


def parse_zone(value: object) -> ZoneInfo:
    """Read an IANA name in any letter case, a `ZoneInfo`, or `datetime.UTC`."""
    if isinstance(value, ZoneInfo):
        if value.key is None:
            raise _ZONE.refuse(value, "it has no name to be stored under")
        return value
    name = "utc" if value is UTC else _ZONE.text(value).lower().replace(" ", "_")
    if name == "utc":
        return _utc()
    if name not in _names():
        raise _ZONE.refuse(value, _advice(name))
    return ZoneInfo(_names()[name])


@cache
def _utc() -> ZoneInfo:
    try:
        return ZoneInfo("UTC")
    except ZoneInfoNotFoundError:
        # Slim container images have no zone database, and the default zone must work there.
        return ZoneInfo.from_file(io.BytesIO(_UTC_FILE), key="UTC")


@cache
def _names() -> dict[str, str]:
    # Some systems list "localtime", which would mean another zone on each host.
    return {name.lower(): name for name in available_timezones() - {"localtime"}}


def _advice(name: str) -> str:
    if not _names():
        return "this machine has no time zone database (pip install tzdata)"
    if len(name) <= 4 and name.endswith("t"):  # The nearest spelling may be a continent away.
        return "an abbreviation does not say when daylight saving applies"
    cities = {key.rpartition("/")[2]: full_name for key, full_name in sorted(_names().items())}
    known = cities | _names()
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
    return f"did you mean {known[close[0]]!r}?" if close else ""
