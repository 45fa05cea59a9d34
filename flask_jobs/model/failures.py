"""Which errors count as the same failure."""

import re
from http import HTTPStatus
from typing import NamedTuple

_PHRASES = "|".join(re.escape(status.phrase) for status in HTTPStatus)
_PARTS = re.compile(
    rf"""(?P<code>
        ^[\w.]+(?=:\ |$)  # The exception's class.
        | \b(?:http(?:/[\d.]+|[a-z]*) | status(?:_?code)? | code | errno | (?:win)?error | signal
            | sqlstate)[\ :=('"\#]{{1,3}}-?\d\w{{0,4}}\b(?![-.@]\w)
        | \b(?:answered|returned|responded|response|received|got|with)[\ :=\[(]{{1,2}}[45]\d\d\b
        | \b[1-5]\d\d[\ :,]{{1,2}}(?:{_PHRASES}|Client\ Error|Server\ Error)
    )
    | (?<![\w.+'-])[\w.+'-]+@[\w-]+(?:\.[\w-]+)+  # An e-mail address.
    | \b[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}\b  # A UUID.
    | -?\b[^\W\d]*\d\w*(?:[-.,:/+][^\W\d]*\d\w*)*  # A number, an id, a time or an address.
    """,
    re.IGNORECASE | re.VERBOSE,
)


def pattern_of(error: str) -> str:
    """The error without what differs from run to run. A status or error code is kept."""
    return _PARTS.sub(lambda part: part["code"] or "#", error)


class FailureCount(NamedTuple):
    """The failed runs of one job whose errors have the same pattern."""

    failure: str
    """The digest of the job and the pattern."""
    runs: int
    latest: str
    """The id of the newest run."""
    has_several_texts: bool
