"""Finds secrets by where they stand in a text: in a URL, or after a secret's name."""

import re
from collections.abc import Iterator, Sequence

from flask_jobs.masking.secret_names import has_hint, is_secret

Span = tuple[int, int]

_UNNAMED = re.compile(
    r"""# A password may hold an unquoted "@" or "/", but "host:8080/a@b" has no password.
    ://[^/\s:\["',?\#]*:(?!\d+[?\#"',])(?P<password>[^/\s"]+|(?!\d+\b|/)[^\s@"]{1,200})@
    | ://(?P<user_that_is_a_token>(?=[a-z_]*[A-Z\d])[\w-]{20,})@
    | \b[Bb]earer\ (?P<bearer>(?=[^\W\d]*\d)[\w.~+/=-]{8,})
    | Failing\ row\ contains\ \((?P<row_with_unknown_columns>[\s\S]+?)(?:\)\.(?=\n|\\n|\Z)|\Z)
    | \b(?P<web_token>eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})""",
    re.VERBOSE,
)
_NAME = re.compile(r"(?<![\w-])[\w-]{1,64}(?=[:=%\]'\"\\ ])")
"""A word that may be a secret's name. Each pattern below is matched right after such a name."""
_SCHEME = "(?:(?:Bearer|Basic|Token|ApiKey|Digest) )?"
_QUOTED = rf"""b?(?P<quote>\\?['"]){_SCHEME}(?P<value>[^\n]{{0,4000}}?)(?<!\\)(?P=quote)"""
_END_OF_NAME = r"""\\?['"]?\]?"""

_IN_QUERY = re.compile(r"""(?:\]|%5D)?(?:=|%3D)(?P<value>[^\s&;#'"<>]+)""")
"""?token=abc"""
_WITH_QUOTES = re.compile(rf"{_END_OF_NAME} ?[:=] ?{_QUOTED}")
"""'token': 'abc', or token="abc"."""
_NUMBER = re.compile(r"""\\?['"]: ?(?P<value>\d+)""")
"""'pin': 1234"""
_ASSIGNED = re.compile(r"""=(?P<value>[^\s,;'"=][^\s,;'"]*?)\)*(?![^\s,;'"])""")
"""password=abc"""
_AFTER_COLON = re.compile(
    r": (?P<value>(?=[^\W\d]{0,64}\d)[\w.~+/=!@#$%^&*-]{8,}|[\w-]{24,})(?!\()"
)
"""Invalid token: ab12cd34, but not an ordinary word in that place."""
_HEADER = re.compile(rf""": {_SCHEME}(?P<value>[^\s'"]+(?:; [^\s'"]+)*)""", re.I)
"""Authorization: Bearer abc, or Cookie: a=1; b=2."""
_PAIR = re.compile(rf"""\\?['"], ?{_QUOTED}""")
"""('Cookie', 'abc'), or '--password', 'abc'."""
_OPTION = re.compile(r" (?P<value>[^\s-]\S*)")
"""--password abc"""
_SQL_COLUMNS = re.compile(r"\[SQL: (?:(?!\[SQL: )[\s\S])*?\]$|DETAIL: +Key \([^\n=]{1,400}", re.M)
"""Where a database error names columns. Its values may have no names, so these decide for all."""
_SQL_VALUES = re.compile(
    r"""\[parameters:\ (?P<parameters>.*)\] | \)=\((?P<key>.*)\)
    | ^[ |]*LINE\ \d+:\ (?P<statement>.*) | :\ "(?P<invalid_input>.{1,4000})"$""",
    re.VERBOSE | re.MULTILINE,
)
"""SQLAlchemy's parameters, and the keys, statements and values that PostgreSQL quotes."""
_HEADER_NAME = re.compile(r"Authorization|Cookie|[A-Z]\w*(-[A-Z]\w*)+")
_SIGNED = ("key", "sig", "signature", "x-amz-signature", "x-goog-signature")
"""Names that mean a secret only in a query string, and only with a long value."""
_SHORTEST, _SHORTEST_SIGNATURE = 3, 16


def in_text(text: str) -> Iterator[Span]:
    """The start and end of each secret. They may overlap, and are not sorted."""
    if not has_hint(text):
        return
    yield from (found.span(found.lastgroup or 0) for found in _UNNAMED.finditer(text))
    if any(map(is_secret, re.findall(r"\w+", " ".join(_SQL_COLUMNS.findall(text))))):
        yield from (found.span(found.lastgroup or 0) for found in _SQL_VALUES.finditer(text))
    done = 0
    for named in _NAME.finditer(text):
        name = named[0]
        if named.start() < done or not (is_secret(name) or name.lower() in _SIGNED):
            continue
        for form in _forms_after(name, text, named.start()):
            if found := form.match(text, named.end()):
                if _is_worth_hiding(name, found["value"]):
                    done = found.end()
                    yield found.span("value")
                break


def names_in(items: Sequence[object]) -> list[str]:
    """The name that each item goes by: the first of a pair, or the option before it."""
    names = [""] * len(items)
    for place, item in enumerate(items[:-1], start=1):
        is_a_name = isinstance(item, str) and re.fullmatch(r"[\w-]+", item)
        if is_a_name and (len(items) == 2 or str(item).startswith("--")):
            names[place] = str(item)
    return names


def _forms_after(name: str, text: str, start: int) -> list[re.Pattern[str]]:
    before = text[max(0, start - 200) : start]
    if before.endswith(("?", "&", ";", "#", "%")):
        return [_WITH_QUOTES, _IN_QUERY]
    if name.lower() in _SIGNED:
        return []
    if name.startswith("--"):
        return [_WITH_QUOTES, _ASSIGNED, _PAIR, _OPTION]
    if _HEADER_NAME.fullmatch(name):
        return [_WITH_QUOTES, _HEADER, _PAIR]
    # A traceback indents its lines of code, where login(password=password) hides nothing.
    is_code = before.rpartition("\n")[2].startswith("    ")
    forms = [_WITH_QUOTES, _NUMBER, _AFTER_COLON]
    return forms if is_code else [*forms, _ASSIGNED]


def _is_worth_hiding(name: str, value: str) -> bool:
    if name.lower() in _SIGNED:
        return len(value) >= _SHORTEST_SIGNATURE
    is_blank = len(value) < _SHORTEST or value.lower() in ("none", "null", "true", "false")
    # Digits are passed as a number, so that a count such as "tokens=500" is not hidden.
    return not is_blank and is_secret(name, 0 if value.isdigit() else value)
