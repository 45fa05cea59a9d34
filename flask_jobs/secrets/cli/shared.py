"""The arguments and remarks that several commands have in common."""

from collections.abc import Sequence
from pathlib import Path

import click

from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.key_lists import keys_to_add
from flask_jobs.secrets.keys import containers
from flask_jobs.secrets.keys.keyring import Keyring
from flask_jobs.secrets.keys.public_keys import PublicKey, describe
from flask_jobs.secrets.sections import ConfigFile, Section, Setting, unlisted_reader

FILE = click.Path(dir_okay=False, readable=False, path_type=Path)
KEY_HELP = "A container's name, a public key, a .pub file or a label in FILE. May be repeated."


def note(text: str) -> None:
    """Tell the user something, apart from output that a script might capture."""
    click.echo(text, err=True)


def keys_for(
    file: ConfigFile, section: Section, references: Sequence[str]
) -> tuple[PublicKey, ...]:
    """Choose the keys for a new value. Only a section with nothing encrypted may change them."""
    given = keys_to_add(references, file.keys)
    if section.encrypted_settings and not set(given) <= set(section.keys):
        raise ConfigError(
            f"{file.path}: {section.title} is already encrypted to "
            f"{describe(section.keys)}. Leave out --key to keep to that, "
            "or change its keys with `flask secrets grant` or `flask secrets rotate`."
        )
    if section.encrypted_settings:
        return section.keys
    if given or section.keys:
        return given or section.keys
    keys, new_key_file = containers.account_keys()
    if new_key_file:
        note(f"Made a key for this account. {containers.warning_for_new(new_key_file)}")
    return keys


def note_readers(file: ConfigFile, section: Section, keys: Sequence[PublicKey]) -> None:
    """Say where the keys of a value that was just encrypted differ from the rest of the file's."""
    if dropped := [key for key in section.keys if key not in keys]:
        note(f"These keys can no longer read {section.title}: {describe(dropped)}.")
    if set(keys) != set(section.keys):
        note_if_unreadable(section, keys)
    others = [key for part in file.top_and_sections if part != section for key in part.keys]
    if left_out := [key for key in dict.fromkeys(others) if key not in (*keys, *dropped)]:
        note(f"These keys read other sections of the file, but not this: {describe(left_out)}.")
    if others and (only_here := [key for key in keys if key not in others]):
        note(f"These keys read {section.title}, but no other part: {describe(only_here)}.")


def note_exposed(section: Section, settings: Sequence[Setting]) -> None:
    """For values that have just been rewritten, so that `status` can no longer say it."""
    for setting in settings:
        if exposure := unlisted_reader(section, setting):
            note(exposure)


def note_if_unreadable(section: Section, keys: Sequence[PublicKey]) -> None:
    if not Keyring().can_read(keys):
        note(
            f"No private key here can read {section.title}, "
            "so an app that loads it will not start here."
        )


def count_values(count: int) -> str:
    return "1 value" if count == 1 else f"{count} values"
