"""The forms in which a known secret can turn up in text."""

import json
import re
from collections.abc import Iterator
from urllib.parse import quote, quote_plus, unquote, unquote_plus

SHORTEST = 6
_SHORTEST_WORD = 9

# A password may hold an unquoted "@", and so may the rest of the URL: both readings are masked.
_URL_PASSWORDS = [re.compile(r"://[^:/\s]*:(\S+)@"), re.compile(r"://[^:/\s]*:([^@\s]+)@")]
_URL_TOKEN = re.compile(r"://([^:/@\s]{16,})@")
_NAMED_PASSWORD = re.compile(
    r"""(?:password|passwd|pwd|secret|token|key|sig|signature) \s*=\s*
        (?: '([^']*)' | "([^"]*)" | \{([^}]*)\} | ([^;&\s]+) )""",
    re.IGNORECASE | re.VERBOSE,
)
# ODBC allows spaces in a password without quotes.
_ODBC_PASSWORD = re.compile(r"(?:password|pwd)\s*=\s*([^;]+)", re.IGNORECASE)


def of_secret(secret: str) -> set[str]:
    """The spellings of a secret, and of the parts of it that libraries print on their own."""
    # The lines of a PEM key are secret one by one; its braces and short words are not.
    lines = [line for line in map(str.strip, secret.splitlines()) if len(line) >= 16]
    token = re.sub("^(Bearer|Basic|Token) ", "", secret.strip())
    parts = {secret, secret.strip(), token, *lines, *_passwords_in(secret)}
    return {text for part in parts if not _is_common(part.strip()) for text in _spell(part)}


def _is_common(text: str) -> bool:
    """Whether it would turn up in unrelated messages, as "null" and "postgres" do."""
    return len(text) < (_SHORTEST_WORD if text.isalpha() else SHORTEST)


def find(spelling: str, text: str) -> Iterator[tuple[int, int]]:
    start = -1
    while (start := text.find(spelling, start + 1)) != -1:
        yield start, start + len(spelling)


def _passwords_in(secret: str) -> Iterator[str]:
    for pattern in (*_URL_PASSWORDS, _URL_TOKEN, _NAMED_PASSWORD, _ODBC_PASSWORD):
        for match in pattern.finditer(secret):
            password = "".join(match.groups(""))
            yield from (password, unquote(password), unquote_plus(password))


def _spell(secret: str) -> set[str]:
    """Return the ways in which URLs, `repr` and JSON write the secret."""
    raw = secret.encode(errors="backslashreplace")
    return {
        secret,
        quote(raw),
        quote(raw, safe=""),
        quote(raw, safe=" +"),  # SQLAlchemy's spelling of a password.
        re.sub("[:@/]", lambda found: quote(found[0], safe=""), secret),  # Early SQLAlchemy 2.0's.
        quote_plus(raw),
        repr(secret)[1:-1],
        repr(secret + '"')[1:-2],  # Inside a longer string that has both kinds of quote.
        repr(raw)[2:-1],
        json.dumps(secret)[1:-1],
        json.dumps(secret, ensure_ascii=False)[1:-1],
    }
