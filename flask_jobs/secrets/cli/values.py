"""The commands for one value: `set` and `get`."""

import sys
from pathlib import Path

import click

from flask_jobs.secrets import editing, env_syntax, env_values, reading, setting_lookup, value_types
from flask_jobs.secrets.cli.shared import FILE, KEY_HELP, keys_for, note, note_readers
from flask_jobs.secrets.decrypting import plain_literal
from flask_jobs.secrets.document import Document
from flask_jobs.secrets.env_document import EnvDocument
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.formats import read_document
from flask_jobs.secrets.keyring import Keyring
from flask_jobs.secrets.loading import repeated_keys
from flask_jobs.secrets.names import Name, spell
from flask_jobs.secrets.public_keys import describe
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
    section, spelled = setting_lookup.section_and_name(file, words)
    if section.table and not section.encrypted:
        raise ConfigError(
            f"{path}: {section.title} is not encrypted. Run `flask secrets encrypt` on it first."
        )
    name = setting_lookup.name_to_set(document, section, spelled)
    # Refuse now, and not after the user has typed the value twice.
    editing.require_encryptable(document, section, [name], section.keys)
    keys = keys_for(file, section, references)
    text = _ask_for(spell(name))
    if literal:
        value = _checked_literal(document, text)
    else:
        value = document.quote(text) if string else value_types.literal_for(document, name, text)
    document = editing.set_value(document, section, name, value, keys)
    document.save()
    kind = value_types.type_of(document, value)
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
    name = setting_lookup.name_to_get(file, *setting_lookup.section_and_name(file, words))
    if isinstance(document, EnvDocument):
        text = env_values.values_of(document).get(str(name[0]), "")
        if isinstance(text, ConfigError):
            raise text
    else:
        literal = plain_literal(document, name, Keyring())
        value = document.parse_literal(literal)
        text = value if isinstance(value, str) else literal
    # As bytes, because click drops whatever looks like a colour code from text that is piped.
    click.echo(text.encode(errors="backslashreplace"))


def _checked_literal(document: Document, text: str) -> str:
    literal = value_types.tidy(text)
    if not literal or value_types.type_of(document, literal) is None:
        raise ConfigError(
            f"That is not one {document.language} value. For a string, leave out --literal."
        )
    return literal


def _note_surprises(
    document: Document, section: Section, name: Name, text: str, kind: str | None
) -> None:
    """Say where the app will see something other than the user may expect from `text`."""
    if isinstance(document, EnvDocument):
        if env_syntax.references(text):
            note("Its ${...} is kept as text. To refer to a variable, set it with --literal.")
        return
    looks_like = value_types.type_of(document, value_types.tidy(text))
    if kind == value_types.STRING and looks_like not in (None, kind):
        note(f"If it should be {looks_like}, set it again with --literal.")
    key = section.name if section.name.isupper() else str(name[len(section.table)])
    if not key.isupper():
        note(f"{key} is not upper-case, so it will not be in app.config.")
    elif repetition := repeated_keys(document).get(key):
        note(repetition)


def _ask_for(name: str) -> str:
    if sys.stdin.isatty():
        return str(click.prompt(f"Value of {name}", hide_input=True, confirmation_prompt=True))
    text = reading.read_stream(sys.stdin.buffer, "Standard input").removeprefix(reading.BOM)
    value = text.removesuffix("\n").removesuffix("\r")
    if not value:
        # Most often an unset shell variable, which must not wipe out a secret.
        raise ConfigError('Standard input is empty. For an empty string, give "" with --literal.')
    return value
