"""Whether the name of a parameter, key, header or setting says that its value is a secret."""

import re
from functools import lru_cache

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_KEYS = "api|private|access|signing|encryption|secret|auth|master|licen[cs]e"
_SECRET = re.compile(
    rf"""(?: passw(?:or)?d | passphrase | pwd | secret | token | credential | authori[sz]ation
        | cookie | (?:{_KEYS})\ ?key | \b(?:otp|jwt|cvc|cvv) ) (?:s|hash|key)? \b
    | \b(?:pass|pin|auth)$""",
    re.VERBOSE,
)
_ABOUT_ONE = re.compile(
    r"""^(?:max|min|num|has|is|use)\ | \ (?: count | length | size | limit | ttl | age | type | name
        | id | at | expiry | lifetime | timeout | used | enabled | required | domain | path | file
        | seconds | minutes | hours | days | ids | in | budget | usage | status | consent | policy
        | endpoint | (?<=^token\ )ur[li] )$""",
    re.VERBOSE,
)
"""Such as max_tokens and cookie_count."""

HINT = re.compile(
    r"pass|pwd|secret|token|cred|auth|cookie|key|otp|jwt|cv[cv]|pin|sig|://|bearer|eyJ", re.I
)
"""Text without this has no secret that is known by its name or its place in a URL."""


def is_secret(name: str, value: object = "") -> bool:
    if value is None or isinstance(value, bool):
        return False
    is_count = isinstance(value, int | float) and ("tokens" in name.lower() or name == "pass")
    return not is_count and len(name) < 200 and _says_secret(name)


def is_secret_setting(name: str, value: object) -> bool:
    """A setting such as STRIPE_KEY is one too. A parameter such as `cache_key` is not."""
    return is_secret(name, value) or _words(name).split()[-1:] in (["key"], ["keys"], ["salt"])


@lru_cache(maxsize=4096)
def _says_secret(name: str) -> bool:
    return bool(_SECRET.search(words := _words(name)) and not _ABOUT_ONE.search(words))


def _words(name: str) -> str:
    return " ".join(_WORDS.findall(name)).lower()
