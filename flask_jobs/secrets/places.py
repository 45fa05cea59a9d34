"""Finds the secrets that their place gives away: in a URL, or after a secret's name."""

import re
from collections.abc import Iterator, Sequence

from flask_jobs.secrets.secret_names import HINT, is_secret

Span = tuple[int, int]

# A password may hold an unquoted "@" or "/", but a port with a path after it is no password.
_URL_PASSWORD = re.compile(r"://[^/\s:\[]*:([^/\s]+|(?!\d+\b|/)[^\s@]{1,200})@")
_NAME = re.compile(
    r"""(?<![\w-])([\w-]{1,64})(?:\]?=|\\?['"]?\]?\ ?[:=]\ ?|\\?['"],\ ?(?=\\?b?['"]))"""
)
_QUOTED = re.compile(
    r"""b?(\\?['"])(?:(?:Bearer|Basic|Token)\ )?(?P<value>[^\n]{1,4000}?)(?<!\\)\1"""
)
_IN_QUERY = re.compile(r"""(?P<value>[^\s&;#'"<>]+)""")
_UNQUOTED = re.compile(
    r"""(?:Bearer|Basic|Token)\ (?P<value>[^\s'",;]+)
    | (?P<credential>(?=[^\s,;(\[]*\d)[^\s,;'"()\[\]{}]{6,}) (?![^\s,;)])  # Not words, nor code.
    | (?<==) (?P<word>[^\s,;'"()\[\]{}=]+) (?!\S)""",
    re.VERBOSE,
)
_SIGNED = ("key", "sig", "signature", "x-amz-signature", "x-goog-signature")
_SHORTEST_SIGNATURE = 16


def in_text(text: str) -> Iterator[Span]:
    if not HINT.search(text):
        return
    yield from (found.span(1) for found in _URL_PASSWORD.finditer(text))
    for named in _NAME.finditer(text):
        name, is_in_query = (
            named[1],
            text[named.start() - 1 : named.start()] in ("?", "&", ";", "#"),
        )
        is_signed = is_in_query and name.lower() in _SIGNED
        if not (is_secret(name) or is_signed) or _is_in_a_list(text, named):
            continue
        pattern = _IN_QUERY if is_in_query else _UNQUOTED
        if found := _QUOTED.match(text, named.end()) or pattern.match(text, named.end()):
            start, end = found.span(found.lastgroup or 0)
            if is_secret(name, _as_value(text[start:end])) or end - start >= _SHORTEST_SIGNATURE:
                yield start, end


def names_in(items: Sequence[object]) -> list[str]:
    """The name that each item of a list goes by, as in a header's pair or a command line."""
    labels = [item if isinstance(item, str) and " " not in item else "" for item in items[:-1]]
    return ["", *(label if len(items) == 2 or label.startswith("--") else "" for label in labels)][
        : len(items)
    ]


def _is_in_a_list(text: str, named: re.Match[str]) -> bool:
    """A comma makes a name of only the first of a pair, such as ('Cookie', '...')."""
    return "," in named[0] and not text[max(0, named.start() - 5) : named.start()].rstrip(
        "\\'\"b"
    ).endswith(("(", "["))


def _as_value(text: str) -> object:
    return (
        None if text.lower() in ("none", "null", "true", "false") else 0 if text.isdigit() else text
    )
