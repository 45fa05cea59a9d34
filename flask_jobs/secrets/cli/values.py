"""The commands that change values: `encrypt`, `decrypt` and `set`."""

import shlex
import sys
from pathlib import Path

import click

from flask_jobs.secrets import containers, editing, reading
from flask_jobs.secrets.cli.shared import FILE, KEY_HELP, count_values, note, note_if_unreadable
from flask_jobs.secrets.document import Document
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.key_lookup import keys_to_add
from flask_jobs.secrets.keyring import Keyring
from flask_jobs.secrets.names import quote, spell
from flask_jobs.secrets.public_keys import PublicKey, describe
from flask_jobs.secrets.sections import ConfigFile, Section, outline


@click.command()
@click.argument("path", metavar="FILE", type=FILE)
@click.argument("name", metavar="SECTION")
@click.option("--key", "references", metavar="KEY", multiple=True, help=KEY_HELP)
def encrypt(path: Path, name: str, references: tuple[str, ...]) -> None:
    """Encrypt the plain values of a section, in place.

    A section that is already encrypted keeps its keys. Otherwise, without --key, this account's
    own key is used, and made if need be.
    """
    document = Document.read(path)
    file = outline(document)
    section = file.section(name)
    editing.require_key_list(document, section)
    keys = _keys_for(file, section, references)
    editing.encrypt(document, section, keys).save()
    if section.keys and not section.plain_settings:
        click.echo(f"Section {name} is already encrypted.")
        return
    count = count_values(len(section.plain_settings))
    click.echo(f"Encrypted {count} in section {name} to {describe(keys)}.")
    if not section.keys:
        note_if_unreadable(name, keys)
        if others := [key for key in file.keys if key not in keys]:
            note(f"These keys read other sections of the file, but not this: {describe(others)}.")


@click.command()
@click.argument("path", metavar="FILE", type=FILE)
@click.argument("name", metavar="SECTION")
def decrypt(path: Path, name: str) -> None:
    """Make a section plain again, in place."""
    document = Document.read(path)
    section = outline(document).section(name)
    if not section.encrypted:
        click.echo(f"Section {name} is already plain.")
        return
    editing.decrypt(document, section, Keyring()).save()
    click.echo(f"Decrypted {count_values(len(section.encrypted_settings))} in section {name}.")
    if section.keys:
        options = [word for key in section.keys for word in ("--key", str(key))]
        command = shlex.join(["flask", "secrets", "encrypt", str(path), name, *options])
        note(f"To encrypt it to the same keys again:\n  {command}")


@click.command("set")
@click.argument("path", metavar="FILE", type=FILE)
@click.argument("section_name", metavar="SECTION")
@click.argument("spelled", metavar="NAME")
@click.option(
    "--literal",
    is_flag=True,
    help="Read the value as the file would spell it: a number, true, an array. Default: a string.",
)
def set_value(path: Path, section_name: str, spelled: str, literal: bool) -> None:
    """Add or replace a value in an encrypted section.

    The value comes from a hidden prompt, or from standard input less its last line ending.
    No private key is needed.
    """
    document = Document.read(path)
    section = outline(document).section(section_name)
    name = editing.name_to_set(document, section, spelled)
    value = _ask_for(spell(name))
    if literal:
        value = value.strip().replace("\r\n", "\n")
        try:
            document.syntax.parse_literal(value)
        except ValueError:
            raise ConfigError(
                f"That is not one {document.syntax.name} value. For a string, leave out --literal."
            ) from None
    editing.set_value(document, section, name, value if literal else quote(value)).save()
    click.echo(f"Set {spell(name)}, encrypted to {describe(section.keys)}.")
    if not (section.name.isupper() or str(name[1]).isupper()):
        note(f"{name[1]} is not upper-case, so it will not be in app.config.")


def _keys_for(
    file: ConfigFile, section: Section, references: tuple[str, ...]
) -> tuple[PublicKey, ...]:
    given = keys_to_add(references, file.keys)
    if section.keys and not set(given) <= set(section.keys):
        raise ConfigError(
            f"{file.path}: section {section.name} is already encrypted to "
            f"{describe(section.keys)}. Leave out --key to keep to that, "
            "or change its keys with `flask secrets grant` or `flask secrets rotate`."
        )
    if section.keys or given:
        return section.keys or given
    keys, new_key_file = containers.account_keys()
    if new_key_file:
        note(f"Made a key for this account. {containers.warning_for_new(new_key_file)}")
    return keys


def _ask_for(name: str) -> str:
    if sys.stdin.isatty():
        return str(click.prompt(f"Value of {name}", hide_input=True, confirmation_prompt=True))
    text = reading.read_stream(sys.stdin.buffer, "Standard input").removeprefix(reading.BOM)
    value = text.removesuffix("\n").removesuffix("\r")
    if not value:
        # Most often an unset shell variable, which must not wipe out a secret.
        raise ConfigError('Standard input is empty. For an empty string, give "" with --literal.')
    return value
