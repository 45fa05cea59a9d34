"""The commands for one value: `set` and `get`."""

import sys
from datetime import date, datetime, time
from pathlib import Path

import click

from flask_jobs.secrets import disk, editing, env_loading, sections
from flask_jobs.secrets.cli.shared import FILE, KEY_HELP, keys_for, note, note_readers
from flask_jobs.secrets.decrypting import plain_literal
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.files import env_document
from flask_jobs.secrets.files.document import Document
from flask_jobs.secrets.files.env_document import EnvDocument
from flask_jobs.secrets.files.formats import read_document
from flask_jobs.secrets.keys.keyring import Keyring
from flask_jobs.secrets.keys.public_keys import describe
from flask_jobs.secrets.loading import repeated_keys
from flask_jobs.secrets.names import Name, spell
from flask_jobs.secrets.sections import Section, outline


def _at_most_two(_: click.Context, __: click.Parameter, words: tuple[str, ...]) -> tuple[str, ...]:
    if len(words) > 2:
        # Click's own message would repeat the extra word, which is probably the secret.
        raise click.UsageError("Give FILE, a section if it has one, and NAME, but no value.")
    return words


_section_and_name = click.argument(
    "words", metavar="[SECTION] NAME", nargs=-1, required=True, callback=_at_most_two
)


@click.command("set")
@click.argument("path", metavar="FILE", type=FILE)
@_section_and_name
@click.option(
    "--literal",
    is_flag=True,
    help="Read the value as the file would spell it: a number, true, an array, ${NAME} in .env.",
)
@click.option("--string", is_flag=True, help="Store a string, whatever the value looks like.")
@click.option("--key", "references", metavar="KEY", multiple=True, help=KEY_HELP)
def set_value(
    path: Path, words: tuple[str, ...], literal: bool, string: bool, references: tuple[str, ...]
) -> None:
    """Add or replace an encrypted value.

    The value comes from a hidden prompt, or from standard input less its last line ending.
    It keeps the type of the value that it replaces, and a new one is a string.
    No private key is needed.
    """
    if literal and string:
        raise click.UsageError("Give either --literal or --string.")
    document = read_document(path)
    file = outline(document)
    section, spelled = sections.section_and_name(file, words)
    if section.table and not section.encrypted:
        raise ConfigError(
            f"{path}: {section.title} is not encrypted. Run `flask secrets encrypt` on it first."
        )
    name = sections.name_to_set(document, section, spelled)
    # Refuse now, and not after the user has typed the value twice.
    editing.require_encryptable(document, section, [name], section.keys)
    keys = keys_for(file, section, references)
    text = _ask_for(spell(name))
    if literal:
        value = _checked_literal(document, text)
    else:
        value = document.quote(text) if string else _literal_for(document, name, text)
    document = editing.set_value(document, section, name, value, keys)
    document.save()
    kind = _type_of(document, value)
    click.echo(f"Set {spell(name)} to {kind}, encrypted to {describe(keys)}.")
    note_readers(file, section, keys)
    _note_surprises(document, section, name, "" if literal or string else text, kind)


@click.command("get")
@click.argument("path", metavar="FILE", type=FILE)
@_section_and_name
def get_value(path: Path, words: tuple[str, ...]) -> None:
    """Print one value, decrypted.

    A string is printed without quotes, and anything else as the file spells it.
    """
    document = read_document(path)
    file = outline(document)
    name = sections.name_to_get(file, *sections.section_and_name(file, words))
    if isinstance(document, EnvDocument):
        text = env_loading.values_of(document).get(str(name[0]), "")
        if isinstance(text, ConfigError):
            raise text
    else:
        literal = plain_literal(document, name, Keyring())
        value = document.parse_literal(literal)
        text = value if isinstance(value, str) else literal
    # As bytes, because click drops whatever looks like a colour code from text that is piped.
    click.echo(text.encode(errors="backslashreplace"))


def _checked_literal(document: Document, text: str) -> str:
    literal = tidy(text)
    if not literal or _type_of(document, literal) is None:
        raise ConfigError(
            f"That is not one {document.language} value. For a string, leave out --literal."
        )
    return literal


def _note_surprises(
    document: Document, section: Section, name: Name, text: str, kind: str | None
) -> None:
    """Say where the app will see something other than the user may expect from `text`."""
    if isinstance(document, EnvDocument):
        if env_document.references(text):
            note("Its ${...} is kept as text. To refer to a variable, set it with --literal.")
        return
    looks_like = _type_of(document, tidy(text))
    if kind == STRING and looks_like not in (None, kind):
        note(f"If it should be {looks_like}, set it again with --literal.")
    key = section.name if section.name.isupper() else str(name[len(section.table)])
    if not key.isupper():
        note(f"{key} is not upper-case, so it will not be in app.config.")
    elif repetition := repeated_keys(document).get(key):
        note(repetition)


def _ask_for(name: str) -> str:
    if sys.stdin.isatty():
        return str(click.prompt(f"Value of {name}", hide_input=True, confirmation_prompt=True))
    text = disk.read_stream(sys.stdin.buffer, "Standard input").removeprefix(disk.BOM)
    value = text.removesuffix("\n").removesuffix("\r")
    if not value:
        # Most often an unset shell variable, which must not wipe out a secret.
        raise ConfigError('Standard input is empty. For an empty string, give "" with --literal.')
    return value


# Give the text that `set` reads its type, so that a boolean or a number never becomes a string.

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


def _literal_for(document: Document, name: Name, text: str) -> str:
    """Return the literal for a new value, of the same type as the value that it replaces."""
    literal = tidy(text)
    if _type_of(document, literal.lower()) == _BOOLEAN:
        literal = literal.lower()  # As in Python: False.
    given = _type_of(document, literal) or STRING
    try:
        old = _type_of(document, plain_literal(document, name, Keyring()))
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


def _type_of(document: Document, literal: str) -> str | None:
    """Name the type of a literal, or return None if it is not one."""
    try:
        return _TYPES[type(document.parse_literal(literal))]
    except ValueError:
        return None


def tidy(text: str) -> str:
    """Drop the spaces and line endings that typing or a pipe adds to a literal."""
    return text.strip().replace("\r\n", "\n")
