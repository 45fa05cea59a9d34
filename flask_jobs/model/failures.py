"""Which errors count as the same failure."""

import re
from http import HTTPStatus
from typing import NamedTuple

_PHRASES = "|".join(re.escape(status.phrase) for status in HTTPStatus)
_STATUSES = "|".join(str(status.value) for status in HTTPStatus if status >= 400)
_IDS = re.compile(
    r"""(?<![\w.+'-])[\w.+'-]+@[\w-]+(?:\.[\w-]+)+  # An e-mail address.
    | [0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}  # A UUID.
    | (?<=[/\\]tmp)\w{8}\b  # A temporary file.
    """,
    re.VERBOSE,
)
_LONG_WORD = re.compile(r"(?<![\w-])(?:[a-z]{1,8}_)?(?P<rest>[\w-]{12,})")
_NUMBERS = re.compile(
    rf"""(?P<code>
        ^[\w.]+(?::\ [(\[]?[45]\d\d\b | (?=:\ |$))  # The exception's class, and a code after it.
        | \b(?:http(?:/[\d.]+|[a-z]*) | status | \w*code | errno | (?:win)?error | signal | sqlstate
            | ora(?=-))[\ :=('"\#-]{{1,3}}\d\w{{0,4}}\b(?![-.@]\w)
        | \b(?:[a-z]+ed | said | says | gave | sent | got | with | returns | reply | response)
            [\ :=\[(]{{1,2}}(?:{_STATUSES})\b
        | \b[1-5]\d\d[\ :,]{{1,2}}(?:{_PHRASES}|Client\ Error|Server\ Error|from\b)
        | :\ (?:{_STATUSES})\.?$
        | \b(?-i:E(?:RR)?)[-_]?\d{{2,5}}\b(?!-\w)  # Such as E1001.
    )
    | -?\b[^\W\d]*\d\w*(?:[-.,:/+][^\W\d]*\d\w*)*  # A number, an id, a time or an address.
    """,
    re.IGNORECASE | re.VERBOSE,
)


def pattern_of(error: str) -> str:
    """The error without what differs from run to run. A status or error code is kept."""
    kind, colon, text = error.partition(": ")
    text = _LONG_WORD.sub(_unless_random, _IDS.sub("0", text if colon else kind))
    return _NUMBERS.sub(lambda part: part["code"] or "#", f"{kind}: {text}" if colon else text)


def _unless_random(word: re.Match[str]) -> str:
    """A random token may have no digit, but it has fewer small letters than a name in CamelCase."""
    rest = word["rest"]
    is_mixed = not (rest.isupper() or rest.islower())
    return "0" if is_mixed and sum(map(str.islower, rest)) < 0.7 * len(rest) else word[0]


class FailureCount(NamedTuple):
    """The failed runs of one job whose errors have the same pattern."""

    failure: str
    """The digest of the job and the pattern."""
    runs: int
    latest: str
    """The id of the newest run."""
    has_several_texts: bool
