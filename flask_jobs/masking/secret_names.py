"""Whether the name of a parameter, key, header or setting says that its value is a secret."""

import re
from functools import lru_cache

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
"""Splits APIKey, apiKey and api_key alike. The next two patterns see such a name as "api key"."""
_KEYS = "api|private|access|signing|encryption|secret|auth|master|licen[cs]e"
_SECRET = re.compile(
    rf"""(?: passw(?:or)?d | passphrase | pwd | secret | token | credential | authori[sz]ation
            | cookie | (?:{_KEYS})\ ?key | \b(?:otp|jwt|cvc|cvv) )
        (?: s | hash | key | value | string | jar | reset )? \b
    | \b(?:pass|pin|auth)$""",
    re.VERBOSE,
)
_ABOUT_A_SECRET = re.compile(
    r"""^(?:max|min|num|has|is|use)\ | \ (?: count | length | size | limit | ttl | age | type | name
        | at | expiry | lifetime | timeout | used | enabled | required | domain | path | file
        | seconds | minutes | hours | days | ids | in | budget | usage | status | consent | policy
        | endpoint | (?<!secret\ )id | (?<=^token\ )ur[li] )$""",
    re.VERBOSE,
)
"""Names that only describe a secret, such as max_tokens and cookie_count."""

_HINT = re.compile(
    "pass|pwd|secret|token|cred|auth|cookie|key|otp|jwt|cv[cv]|pin|sig|://|bearer|eyj|failing row"
)


def has_hint(text: str) -> bool:
    """A quick first test: without one, a text has nothing for `places.in_text` to find."""
    return bool(_HINT.search(text.lower()))  # Several times as fast as re.IGNORECASE.


def is_secret(name: str, value: object = "") -> bool:
    if value is None or isinstance(value, bool):
        return False
    # Such as input_tokens=500, or the second pass of an import.
    is_count = isinstance(value, int | float) and ("tokens" in name.lower() or name == "pass")
    return not is_count and len(name) < 200 and _says_secret(name)


def is_secret_setting(name: str, value: object) -> bool:
    """A setting such as STRIPE_KEY is one too. A parameter such as `cache_key` is not."""
    return is_secret(name, value) or _words(name).split()[-1:] in (["key"], ["keys"], ["salt"])


@lru_cache(maxsize=4096)
def _says_secret(name: str) -> bool:
    words = _words(name)
    return bool(_SECRET.search(words) and not _ABOUT_A_SECRET.search(words))


def _words(name: str) -> str:
    return " ".join(_WORDS.findall(name)).lower()
