"""The `status` command."""

from collections.abc import Iterable
from pathlib import Path

import click

from flask_jobs.secrets.cli.shared import FILE, note
from flask_jobs.secrets.document import Document
from flask_jobs.secrets.errors import ConfigError
from flask_jobs.secrets.loading import config_keys
from flask_jobs.secrets.sections import ConfigFile, Setting, outline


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
    metavar="SECTION",
    multiple=True,
    help="Check, and also fail if this section was left decrypted. May be repeated.",
)
def status(paths: tuple[Path, ...], check: bool, required: tuple[str, ...]) -> None:
    """Show what is encrypted, and to which keys.

    No value is shown, and no private key is needed.
    """
    problems = []
    for path in paths:
        document = Document.read(path)
        file = outline(document)
        _show(file)
        problems += [f"{path}: {problem}" for problem in file.problems]
        problems += [
            f"{path}: section {name} is not encrypted. Run `flask secrets encrypt`."
            for name in required
            if not file.section(name).encrypted
        ]
        try:
            config_keys(document)
        except ConfigError as error:
            problems.append(str(error))
    for problem in problems:
        note(problem)
    if problems and (check or required):
        raise click.exceptions.Exit(1)


def _show(file: ConfigFile) -> None:
    click.echo(file.path)
    _show_settings(file.settings, indent="  ")
    for section in file.sections:
        click.echo(f"  [{section.name}] {'encrypted' if section.encrypted else 'plain'}")
        for key in section.keys:
            click.echo(f"    key        {key}")
        _show_settings(section.settings, indent="    ")


def _show_settings(settings: Iterable[Setting], indent: str) -> None:
    for setting in settings:
        click.echo(f"{indent}{'encrypted' if setting.encrypted else 'plain':11}{setting.name}")
