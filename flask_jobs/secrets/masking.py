"""Hide the secrets that this process has decrypted from text that is stored or shown."""

import json
import re
from collections.abc import Iterator
from urllib.parse import quote, quote_plus, unquote, unquote_plus

MASK = "********"

# A whole section is encrypted, so values such as "on", "5" and "utc" are too. Masking those would
# shred every message and give them away by context.
_SHORTEST = 4
# A word or number shorter than this is masked only on its own: "prod", but not "product".
_SHORTEST_INSIDE_A_WORD = 8
# Ports, sizes and time limits are shorter than this; PINs and account numbers are not.
_FEWEST_DIGITS = 6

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

# Only ever added to, by single calls, so that it needs no lock that a fork could inherit.
_spellings: set[str] = set()


def mask(text: str) -> str:
    """Return the text with every secret that this process has decrypted replaced by asterisks."""
    if not _spellings:
        return text
    spans = sorted(span for spelling in _spellings.copy() for span in _find(spelling, text))
    pieces: list[str] = []
    done = 0
    for start, end in spans:
        # Secrets that overlap share one mask, so that no end of either is left showing.
        if start >= done:
            pieces += [text[done:start], MASK]
        done = max(done, end)
    return "".join(pieces) + text[done:]


def remember(value: object) -> None:
    """Have `mask` hide a decrypted value, or each value inside a decrypted table or array."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            remember(item)
    elif isinstance(value, str):
        for part in _parts(value):
            if len(part.strip()) >= _SHORTEST:
                _spellings.update(_spell(part))
    elif isinstance(value, int) and len(str(abs(value))) >= _FEWEST_DIGITS:
        _spellings.add(str(value))


def _parts(secret: str) -> Iterator[str]:
    """Yield the secret and those pieces of it that libraries print on their own."""
    yield secret
    yield secret.strip()
    # The lines of a PEM key are secret one by one; its braces and short words are not.
    yield from (line for line in map(str.strip, secret.splitlines()) if len(line) >= 16)
    for pattern in (*_URL_PASSWORDS, _URL_TOKEN, _NAMED_PASSWORD, _ODBC_PASSWORD):
        for match in pattern.finditer(secret):
            password = "".join(match.groups(""))
            yield from (password, unquote(password), unquote_plus(password))
            if pattern in _URL_PASSWORDS and len(password) < _SHORTEST:
                yield f":{password}@"


def _spell(secret: str) -> set[str]:
    """Return the ways in which URLs, `repr` and JSON write the secret."""
    raw = secret.encode(errors="backslashreplace")
    return {
        secret,
        quote(raw),
        quote(raw, safe=""),
        quote(raw, safe=" +"),  # SQLAlchemy's spelling of a password.
        re.sub("[:@/]", lambda found: quote(found[0], safe=""), secret),  # That of its early 2.0.
        quote_plus(raw),
        repr(secret)[1:-1],
        repr(secret + '"')[1:-2],  # Inside a longer string that has both kinds of quote.
        repr(raw)[2:-1],
        json.dumps(secret)[1:-1],
        json.dumps(secret, ensure_ascii=False)[1:-1],
    }


def _find(spelling: str, text: str) -> Iterator[tuple[int, int]]:
    ordinary = len(spelling) < _SHORTEST_INSIDE_A_WORD and (
        spelling.isalpha() or spelling.isdigit()
    )
    start = text.find(spelling)
    while start != -1:
        end = start + len(spelling)
        inside_a_word = text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()
        if not (ordinary and inside_a_word):
            yield start, end
        start = text.find(spelling, start + 1)
