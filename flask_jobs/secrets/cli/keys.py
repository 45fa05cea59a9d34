"""The commands that make keys and decide what they can read."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from flask_jobs.secrets import editing, key_lists
from flask_jobs.secrets.cli.shared import FILE, KEY_HELP, note, note_exposed, note_if_unreadable
from flask_jobs.secrets.decrypting import decrypt_literal
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.files.document import Document
from flask_jobs.secrets.files.formats import read_document
from flask_jobs.secrets.key_lists import keys_to_add, keys_to_remove
from flask_jobs.secrets.keys import accounts, containers
from flask_jobs.secrets.keys.keyring import Keyring
from flask_jobs.secrets.keys.public_keys import PublicKey, describe
from flask_jobs.secrets.names import spell
from flask_jobs.secrets.sections import Section, Setting, outline


@click.command()
@click.argument("name")
def keygen(name: str) -> None:
    """Make a named key container, and print its public key."""
    path = containers.create(name)
    note(containers.warning_for_new(path))
    click.echo(containers.public_keys_in(path)[0].text)


@click.command("keys")
def list_keys() -> None:
    """List the key containers here, with their public keys."""
    note(f"Keys in {containers.keys_folder()}:")
    for path in containers.key_files():
        try:
            for key in containers.public_keys_in(path):
                click.echo(f"{key.text} {containers.name_of(path)}")
        except ConfigError as error:
            note(str(error))


@click.command()
@click.argument("path", metavar="[FILE]", type=FILE, required=False)
@click.argument("name", metavar="[SECTION]", required=False)
@click.option("--key", "references", metavar="KEY", multiple=True, help=KEY_HELP)
@click.option("--user", metavar="ACCOUNT", help="An account of this machine, such as www-data.")
def grant(
    path: Path | None, name: str | None, references: tuple[str, ...], user: str | None
) -> None:
    """Let another key read a file, or an account read a key.

    \b
    flask secrets grant FILE [SECTION] --key KEY
    flask secrets grant --user ACCOUNT [--key NAME]
    """
    if user is not None and path is None:
        for reference in references or [containers.ACCOUNT]:
            _grant_account(user, reference)
        return
    if user is not None or path is None or not references:
        raise click.UsageError("Give either FILE and --key, or --user and no FILE.")
    document = read_document(path)
    added = keys_to_add(references, outline(document).keys)
    _change_keys(document, _encrypted_sections(document, name), added=added)


@click.command()
@click.argument("path", metavar="FILE", type=FILE)
@click.argument("name", metavar="[SECTION]", required=False)
@click.option("--key", "references", metavar="KEY", multiple=True, required=True, help=KEY_HELP)
def revoke(path: Path, name: str | None, references: tuple[str, ...]) -> None:
    """Stop a key from reading a file from now on."""
    document = read_document(path)
    sections = _encrypted_sections(document, name)
    _change_keys(document, sections, removed=keys_to_remove(references, _keys_of(sections)))


@click.command()
@click.argument("path", metavar="FILE", type=FILE)
@click.argument("name", metavar="[SECTION]", required=False)
@click.option("--key", "references", metavar="KEY", multiple=True, required=True, help=KEY_HELP)
@click.option(
    "--old", metavar="KEY", multiple=True, help="The key to replace, if FILE has several."
)
@click.option("--lost", is_flag=True, help="Go on without the old private key.")
def rotate(
    path: Path, name: str | None, references: tuple[str, ...], old: tuple[str, ...], lost: bool
) -> None:
    """Replace a key with a new one, in one step.

    With --lost, each value that cannot be read here stays as it is until you `set` it again.
    """
    document = read_document(path)
    sections = _encrypted_sections(document, name)
    listed = _keys_of(sections)
    added = keys_to_add(references, outline(document).keys)
    removed = [key for key in (keys_to_remove(old, listed) or listed) if key not in added]
    if not removed:
        click.echo(f"Nothing to replace: the key is already {describe(added)}.")
    elif len(listed) > 1 and not old:
        raise ConfigError(f"Say with --old which key of {path} to replace: {describe(listed)}.")
    else:
        _change_keys(document, sections, added=added, removed=removed, lost=lost)


def _grant_account(account: str, name: str) -> None:
    key_file = containers.find(name)
    if key_file is None:
        raise ConfigError(
            f"There is no key called {name!r} in {containers.keys_folder()}. "
            "Give --key one of the names that `flask secrets keys` lists."
        )
    accounts.let_account_read(key_file, account)
    click.echo(f"{account} can read {key_file}. Run the app with JOBS_KEYS_DIR={key_file.parent}")


def _encrypted_sections(document: Document, name: str | None) -> list[Section]:
    file = outline(document)
    chosen = file.top_and_sections if name is None else [file.section(name)]
    sections = [section for section in chosen if section.encrypted]
    if not sections:
        what = "nothing is encrypted" if name is None else f"{chosen[0].title} is not encrypted"
        raise ConfigError(f"{file.path}: {what}. Run `flask secrets encrypt` first.")
    for section in sections:
        editing.require_key_list(document, section)
    return sections


def _keys_of(sections: Sequence[Section]) -> list[PublicKey]:
    return list(dict.fromkeys(key for section in sections for key in section.keys))


def _change_keys(
    document: Document,
    sections: Sequence[Section],
    added: Sequence[PublicKey] = (),
    removed: Sequence[PublicKey] = (),
    lost: bool = False,
) -> None:
    """Re-encrypt the sections concerned, all in one write, and say what follows from it."""
    new_keys = {
        section: [key for key in dict.fromkeys([*section.keys, *added]) if key not in removed]
        for section in sections
        if not removed or set(removed) & set(section.keys)
    }
    keyring = Keyring()
    encrypted = [setting for section in new_keys for setting in section.encrypted_settings]
    unreadable = [s for s in encrypted if lost and not _is_readable(document, s, keyring)]
    for section, keys in new_keys.items():
        settings = [setting for setting in section.settings if setting not in unreadable]
        document = editing.reencrypt(document, section, settings, keys, keyring)
    was_revoked = key_lists.revoked_keys(document)
    _with_revocations(document, added, removed).save()
    for section, keys in new_keys.items():
        if section.table and section.plain_settings:
            still = "It has plain values: run `flask secrets encrypt`."
            click.echo(f"{section.subject} now lists {describe(keys)}. {still}")
        else:
            click.echo(f"{section.subject} is now encrypted to {describe(keys)}.")
        note_if_unreadable(section, keys)
        rewritten = [setting for setting in section.settings if setting not in unreadable]
        note_exposed(replace(section, keys=(*section.keys, *added)), rewritten)
    if restored := [key for key in was_revoked if key in added]:
        note(f"{describe(restored)} had been revoked, and is let back in.")
    if unreadable:
        _list(
            "No key here reads these values, so they are as they were, and the app will not start "
            "until you `flask secrets set` or delete each of them:",
            unreadable,
        )
    if removed:
        _warn_of_old_commits(list(new_keys), removed, unreadable)


def _warn_of_old_commits(
    sections: Sequence[Section], removed: Sequence[PublicKey], unreadable: Sequence[Setting]
) -> None:
    """A table is encrypted whole, so a value that is plain in it is a secret being edited."""
    secrets = [s for part in sections for s in part.settings if s.encrypted or part.table]
    if exposed := [setting for setting in secrets if setting not in unreadable]:
        _list(
            f"Old commits stay readable with {describe(removed)}. Unless you still trust whoever "
            "has it, change these secrets where they were issued, then `flask secrets set` them:",
            exposed,
        )
    if any(part.plain_settings for part in sections if not part.table):
        note("Also change any top-level secret that is plain now, but encrypted in an old commit.")


def _is_readable(document: Document, setting: Setting, keyring: Keyring) -> bool:
    try:
        decrypt_literal(document, setting.full_name, keyring)
    except ConfigError:
        return False
    return True


def _with_revocations(
    document: Document, added: Sequence[PublicKey], removed: Sequence[PublicKey]
) -> Document:
    """Record each removed key that now reads nothing in the file, and forget any that was added."""
    file = outline(document)
    gone = [key for key in removed if key not in file.keys]
    revoked = [key for key in dict.fromkeys([*file.revoked_keys, *gone]) if key not in added]
    if tuple(revoked) == file.revoked_keys:
        return document
    return key_lists.with_revoked_keys(document, revoked)


def _list(heading: str, settings: Sequence[Setting]) -> None:
    click.echo(heading)
    for setting in settings:
        click.echo(f"  {spell(setting.full_name)}")
