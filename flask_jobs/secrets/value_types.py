"""Give the text that `set` reads its type, so that a boolean or a number never becomes a string."""

from datetime import date, datetime, time

from flask_jobs.secrets.decrypting import plain_literal
from flask_jobs.secrets.document import Document
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.keyring import Keyring
from flask_jobs.secrets.names import Name, spell

STRING = "a string"
_BOOLEAN = "a boolean"
_NULL = "null"
_TYPES: dict[type, str] = {
    str: STRING,
    bool: _BOOLEAN,
    int: "a number",
    float: "a number",
    list: "an array",
    dict: "a table",
    date: "a date",
    datetime: "a date and time",
    time: "a time",
    type(None): _NULL,
}


def literal_for(document: Document, name: Name, text: str) -> str:
    """Return the literal for a new value, of the same type as the value that it replaces."""
    literal = tidy(text)
    if type_of(document, literal.lower()) == _BOOLEAN:
        literal = literal.lower()  # As in Python: False.
    given = type_of(document, literal) or STRING
    try:
        old = type_of(document, plain_literal(document, name, Keyring()))
    except KeyError:
        old = _NULL
    except ConfigError:
        old = None
    if old == STRING:
        return document.quote(text)
    if old not in (None, _NULL):
        if given != old:
            raise ConfigError(
                f"{spell(name)} is {old}, and the new value is not. "
                "To change its type, give --string or --literal."
            )
        return literal
    # A new setting is a string, since many secrets look like numbers. But "false" would be true.
    if given == _BOOLEAN or (given != STRING and old is None):
        unknown = "its old value cannot be read here" if old is None else "it has no value yet"
        raise ConfigError(
            f"{spell(name)} could be {given} or a string, and {unknown}. "
            f"Give --literal for {given}, or --string."
        )
    return document.quote(text)


def type_of(document: Document, literal: str) -> str | None:
    """Name the type of a literal, or return None if it is not one."""
    try:
        return _TYPES[type(document.parse_literal(literal))]
    except ValueError:
        return None


def tidy(text: str) -> str:
    """Drop the spaces and line endings that typing or a pipe adds to a literal."""
    return text.strip().replace("\r\n", "\n")
