"""The commands that change a schedule: `pause`, `resume` and `schedule`."""

from collections.abc import Callable
from typing import Any

import click

from flask_jobs.admin.masked import with_real_arguments
from flask_jobs.cli import terminal
from flask_jobs.cli.arguments import read_call
from flask_jobs.cli.group import json_option, pass_client
from flask_jobs.cli.schedules import report
from flask_jobs.cli.starting import words_argument
from flask_jobs.client.client import Client
from flask_jobs.client.schedules import Schedules
from flask_jobs.model.errors import NotFound

_FIELDS = {
    "job": "The job that it runs.",
    "every": "An interval, such as 90s or '2 hours'.",
    "starting_at": "The time of day at which the interval starts, such as 02:30.",
    "delay": "How long to wait before the interval's first slot.",
    "cron": "Five cron fields, or six with seconds first.",
    "on": "An event that makes a run.",
    "title": "What the admin pages call it.",
    "args": "Positional arguments, as a JSON list.",
    "kwargs": "Keyword arguments, as a JSON object.",
    "timezone": "A zone, such as Asia/Tokyo.",
    "enabled": "true or false.",
    "run_on_start": "true to run at each start of the app too.",
    "keep_last": "How many runs to keep.",
    "catch_up": "once, all or skip.",
    "catch_up_limit": "How many missed slots 'all' makes up for.",
    "grace": "How late a slot may be under 'skip'.",
    "overlap": "skip, queue or allow.",
    "attempts": "How many attempts each run gets.",
    "retry_in": "The waits between attempts, such as '10s, 5m'.",
}


@click.command()
@click.argument("name")
@json_option
@pass_client
def pause(client: Client, name: str, as_json: bool) -> None:
    """Stop a schedule from making runs."""
    report(client, Schedules(client).pause(name), as_json)


@click.command()
@click.argument("name")
@json_option
@pass_client
def resume(client: Client, name: str, as_json: bool) -> None:
    """Let a paused schedule go on from its next slot."""
    report(client, Schedules(client).resume(name), as_json)


def _field_options(command: Callable[..., None]) -> Callable[..., None]:
    for field, text in reversed(_FIELDS.items()):
        command = click.option(f"--{field.replace('_', '-')}", help=text)(command)
    return command


@click.command()
@click.argument("name")
@words_argument
@_field_options
@click.option("--dry-run", is_flag=True, help="Show what would be saved, and change nothing.")
@click.option("--reset", is_flag=True, help="Drop all edits, and go back to code and config.")
@click.option("--delete", is_flag=True, help="Delete a schedule that was added at run time.")
@json_option
@pass_client
def schedule(
    client: Client,
    name: str,
    words: tuple[str, ...],
    dry_run: bool,
    reset: bool,
    delete: bool,
    as_json: bool,
    **options: str | None,
) -> None:
    """Add, change, reset or delete a schedule.

    Only the given fields change, and an empty value clears one. Values after NAME are the job's
    arguments.
    """
    schedules = Schedules(client)
    fields: dict[str, Any] = {k: v.strip() or None for k, v in options.items() if v is not None}
    if reset + delete + bool(fields or words or dry_run) > 1:
        raise click.UsageError("--reset and --delete go alone.")
    if delete:
        schedules.delete(name)
        if as_json:
            terminal.print_json({"deleted": name})
        else:
            terminal.say(f"Deleted {name}.")
        return
    if not fields.get("job"):
        try:
            known = schedules.require(name)
        except NotFound as error:
            raise NotFound(f"{error}{' To add one, give --job.' * bool(fields)}") from None
    if words:
        if fields.keys() & {"args", "kwargs"}:
            raise click.UsageError("Give arguments either as values, or by --args and --kwargs.")
        job = client.catalog.job(fields.get("job") or known.job)
        fields["args"], fields["kwargs"] = read_call(job, words)
    if fields:
        fields = with_real_arguments(client, fields, schedules.get(name))
        known = (schedules.preview if dry_run else schedules.save)(name, **fields)
    report(client, schedules.reset(name) if reset else known, as_json)
    if dry_run:
        terminal.note("Nothing was saved.")


COMMANDS = [pause, resume, schedule]
