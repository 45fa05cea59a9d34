"""The commands about the database as a whole."""

from pathlib import Path

import click

from flask_jobs.cli import terminal
from flask_jobs.cli.group import json_option, pass_client
from flask_jobs.client import operations
from flask_jobs.client.client import Client
from flask_jobs.monitoring import formatting
from flask_jobs.monitoring.safe_values import plain


@click.command()
@pass_client
def upgrade(client: Client) -> None:
    """Make or migrate the tables, whatever JOBS_AUTO_MIGRATE says."""
    operations.upgrade(client)
    terminal.say(plain(f"The jobs database {client.database.label} is up to date."))


@click.command("transfer")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path), required=False)
@json_option
@pass_client
def transfer_file(client: Client, file: Path | None, as_json: bool) -> None:
    """Copy a SQLite jobs database into the app's PostgreSQL one.

    Stop the app and point it at PostgreSQL first. FILE defaults to the one that the app
    used. It keeps its runs and schedules.
    """
    path = (file or operations.former_file(client)).absolute()
    copied = operations.transfer_from(client, path)
    if as_json:
        terminal.print_json({"already_done": copied is None, "copied": copied or {}})
    elif copied is None:
        terminal.say(f"{path} was transferred earlier. Nothing was copied.")
    else:
        what = [formatting.plural(copied[f"{noun}s"], noun) for noun in ("schedule", "run")]
        terminal.say(plain(f"Copied {' and '.join(what)} to {client.database.label}."))
        terminal.say(f"Start no worker on {path} again: it would repeat the waiting runs.")


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@pass_client
def backup(client: Client, file: Path) -> None:
    """Copy a SQLite jobs database to FILE, even while it is in use."""
    operations.back_up(client, file)
    terminal.say(f"Backed up {client.database.label} to {file}.")


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@pass_client
def restore(client: Client, file: Path) -> None:
    """Put the backup FILE in the place of a SQLite jobs database."""
    kept = operations.restore(client, file)
    terminal.say(f"Restored {client.database.label} from {file}.")
    if kept:
        terminal.say("Runs, notifications and edits from after the backup are no longer in it.")
        terminal.say(f"What it held is kept in {kept}. To undo this, restore that file.")


@click.command()
@pass_client
def adopt(client: Client) -> None:
    """Make this app the owner of its jobs database, after a rename."""
    operations.adopt(client)
    terminal.say(plain(f"The jobs database {client.database.label} now belongs to this app."))


COMMANDS = [upgrade, transfer_file, backup, restore, adopt]
