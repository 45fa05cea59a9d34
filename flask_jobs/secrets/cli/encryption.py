"""The commands that change a file's values in place: `encrypt` and `decrypt`."""

import shlex
from pathlib import Path

import click

from flask_jobs.secrets import editing, key_lists, sections
from flask_jobs.secrets.cli.shared import (
    FILE,
    KEY_HELP,
    count_values,
    keys_for,
    note,
    note_exposed,
    note_readers,
)
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.files.formats import read_document
from flask_jobs.secrets.keys.keyring import Keyring
from flask_jobs.secrets.keys.public_keys import describe
from flask_jobs.secrets.sections import Section, Setting, outline


@click.command()
@click.argument("path", metavar="FILE", type=FILE)
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option("--key", "references", metavar="KEY", multiple=True, help=KEY_HELP)
def encrypt(path: Path, names: tuple[str, ...], references: tuple[str, ...]) -> None:
    """Encrypt values in place.

    NAME is a variable of a .env file, or a section or top-level setting of a TOML or JSON file.

    The keys that the file lists for it are used. If there are none and no --key is given, this
    account's own key is used, and made if need be.
    """
    document = read_document(path)
    file = outline(document)
    chosen = sections.choose_settings(file, names)
    keys = {}
    for section, settings in chosen.items():
        # Refuse before a key is made for nothing.
        editing.require_encryptable(document, section, [s.full_name for s in settings], ())
        keys[section] = keys_for(file, section, references)
        document = editing.encrypt(document, section, settings, keys[section])
    document.save()
    for section, settings in chosen.items():
        plain = [setting for setting in settings if not setting.encrypted]
        if plain or keys[section] != section.keys:
            click.echo(f"Encrypted {_describe(section, plain)} to {describe(keys[section])}.")
            note_readers(file, section, keys[section])
        elif section.table:
            click.echo(f"{section.subject} is already encrypted.")
        else:
            click.echo(f"Already encrypted: {_describe(section, settings)}.")


@click.command()
@click.argument("path", metavar="FILE", type=FILE)
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option("--forget-keys", is_flag=True, help="Also remove the list of keys that can read it.")
def decrypt(path: Path, names: tuple[str, ...], forget_keys: bool) -> None:
    """Make values plain again, in place.

    The list of keys stays in the file, so that `encrypt` uses the same keys again.
    """
    document = read_document(path)
    chosen = sections.choose_settings(outline(document), names)
    keyring = Keyring()
    for section, settings in chosen.items():
        document = editing.decrypt(document, settings, keyring)
        if forget_keys:
            if others := [s.name for s in section.encrypted_settings if s not in settings]:
                raise ConfigError(f"{path}: the keys are still needed for {', '.join(others)}.")
            document = key_lists.with_listed_keys(document, section.table, ())
    document.save()
    for section, settings in chosen.items():
        if encrypted := [setting for setting in settings if setting.encrypted]:
            click.echo(f"Decrypted {_describe(section, encrypted)}.")
            note_exposed(section, encrypted)
        elif section.table:
            click.echo(f"{section.subject} is already plain.")
        else:
            click.echo(f"Already plain: {_describe(section, settings)}.")
        if forget_keys and section.keys:
            note(f"{section.subject} no longer lists {describe(section.keys)}.")
    if not forget_keys and (again := _names_to_encrypt(chosen)):
        command = shlex.join(["flask", "secrets", "encrypt", str(path), *again])
        note(f"Before you commit, encrypt it again. The same keys will read it:\n  {command}")


def _describe(section: Section, settings: list[Setting]) -> str:
    if section.table:
        return f"{count_values(len(settings))} in {section.title}"
    return ", ".join(setting.name for setting in settings) or count_values(0)


def _names_to_encrypt(chosen: dict[Section, list[Setting]]) -> list[str]:
    decrypted = [
        setting
        for section, settings in chosen.items()
        for setting in settings
        if section.keys and setting.encrypted
    ]
    return list(dict.fromkeys(str(setting.full_name[0]) for setting in decrypted))
