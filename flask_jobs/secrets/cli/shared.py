"""The arguments and remarks that several commands have in common."""

from collections.abc import Sequence
from pathlib import Path

import click

from flask_jobs.secrets.keyring import Keyring
from flask_jobs.secrets.public_keys import PublicKey

FILE = click.Path(dir_okay=False, readable=False, path_type=Path)
KEY_HELP = "A container's name, a public key, a .pub file or a label in FILE. May be repeated."


def note(text: str) -> None:
    """Tell the user something, apart from output that a script might capture."""
    click.echo(text, err=True)


def note_if_unreadable(section: str, keys: Sequence[PublicKey]) -> None:
    if not Keyring().can_read(keys):
        note(f"No private key here can read section {section}, so the app will not start here.")


def count_values(count: int) -> str:
    return "1 value" if count == 1 else f"{count} values"
