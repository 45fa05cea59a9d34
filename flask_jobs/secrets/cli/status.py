"""The `status` command."""

import json
from dataclasses import replace
from pathlib import Path

import click

from flask_jobs.secrets import sections
from flask_jobs.secrets.cli.shared import FILE, note
from flask_jobs.secrets.files.formats import read_document
from flask_jobs.secrets.keys.public_keys import PublicKey
from flask_jobs.secrets.loading import repeated_keys
from flask_jobs.secrets.names import spell
from flask_jobs.secrets.sections import ConfigFile, Section, outline


@click.command()
@click.argument("paths", metavar="FILE...", type=FILE, nargs=-1, required=True)
@click.option(
    "--check",
    is_flag=True,
    help="Fail if an encrypted section has a plain value, or anything else is wrong.",
)
@click.option(
    "--require",
    "required",
    metavar="NAME",
    multiple=True,
    help="Check, and also fail if this section or setting is plain. May be repeated.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON: a list, with each file.")
def status(paths: tuple[Path, ...], check: bool, required: tuple[str, ...], as_json: bool) -> None:
    """Show what is encrypted, and who can read it.

    No value is shown, and no private key is needed.
    """
    files = []
    for path in paths:
        document = read_document(path)
        file = outline(document)
        if not as_json:
            _show(file)
        for repetition in repeated_keys(document).values():
            note(f"{path}: {repetition}")
        plain = _plain_among(file, required)
        missing = [f"{what} is not encrypted. Run `flask secrets encrypt`." for what in plain]
        files.append(replace(file, problems=(*file.problems, *missing)))
    if as_json:
        click.echo(json.dumps([file.as_json() for file in files], indent=2))
    for file in files:
        for problem in file.problems:
            note(f"{file.path}: {problem}")
    if (check or required) and any(file.problems for file in files):
        raise click.exceptions.Exit(1)


def _plain_among(file: ConfigFile, names: tuple[str, ...]) -> list[str]:
    plain = []
    for section, settings in sections.choose_settings(file, names).items():
        if not section.table:
            plain += [setting.name for setting in settings if not setting.encrypted]
        elif section.state != "encrypted":
            plain.append(section.title)
    return plain


def _show(file: ConfigFile) -> None:
    click.echo(file.path)
    _show_section(file.top, indent="  ")
    for section in file.sections:
        click.echo(f"  [{section.name}] {section.state}")
        _show_section(section, indent="    ")
    if file.keys:
        click.echo("  Who can read what")
    for key in dict.fromkeys([*file.keys, *file.revoked_keys]):
        readable = [name for part in file.top_and_sections for name in _readable(part, key)]
        revoked = ", revoked" if key in file.revoked_keys else ""
        click.echo(f"    {key.short}{revoked}: {', '.join(readable) or 'nothing'}")


def _readable(section: Section, key: PublicKey) -> list[str]:
    readable = [setting for setting in section.settings if key in setting.readers]
    if section.table and key in section.keys and len(readable) == len(section.encrypted_settings):
        return [f"[{section.name}]"]
    return [spell(setting.full_name) for setting in readable]


def _show_section(section: Section, indent: str) -> None:
    for key in section.keys:
        click.echo(f"{indent}{'key':11}{key}")
    for setting in section.settings:
        click.echo(f"{indent}{'encrypted' if setting.encrypted else 'plain':11}{setting.name}")
