"""The `status` command."""

from pathlib import Path

import click

from flask_jobs.secrets import setting_lookup
from flask_jobs.secrets.cli.shared import FILE, note
from flask_jobs.secrets.formats import read_document
from flask_jobs.secrets.loading import repeated_keys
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
def status(paths: tuple[Path, ...], check: bool, required: tuple[str, ...]) -> None:
    """Show what is encrypted, and who can read it.

    No value is shown, and no private key is needed.
    """
    problems = []
    for path in paths:
        document = read_document(path)
        file = outline(document)
        _show(file)
        for repetition in repeated_keys(document).values():
            note(f"{path}: {repetition}")
        problems += [f"{path}: {problem}" for problem in file.problems]
        problems += [
            f"{path}: {what} is not encrypted. Run `flask secrets encrypt`."
            for what in _plain_among(file, required)
        ]
    for problem in problems:
        note(problem)
    if problems and (check or required):
        raise click.exceptions.Exit(1)


def _plain_among(file: ConfigFile, names: tuple[str, ...]) -> list[str]:
    plain = []
    for section, settings in setting_lookup.choose(file, names).items():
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
        readable = [
            name
            for section in file.top_and_sections
            if key in section.keys
            for name in _encrypted_names(section)
        ]
        revoked = ", revoked" if key in file.revoked_keys else ""
        click.echo(f"    {key.short}{revoked}: {', '.join(readable) or 'nothing'}")


def _encrypted_names(section: Section) -> list[str]:
    if section.table:
        return [f"[{section.name}]"]
    return [setting.name for setting in section.encrypted_settings]


def _show_section(section: Section, indent: str) -> None:
    for key in section.keys:
        click.echo(f"{indent}{'key':11}{key}")
    for setting in section.settings:
        click.echo(f"{indent}{'encrypted' if setting.encrypted else 'plain':11}{setting.name}")
