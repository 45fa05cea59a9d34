"""The command group, which loads its commands on demand and turns errors into messages."""

import functools
from collections.abc import Callable
from enum import IntEnum
from importlib import import_module
from typing import Any

import click
from flask import current_app
from flask.cli import with_appcontext

from flask_jobs.cli.terminal import note
from flask_jobs.masking import mask
from flask_jobs.model.errors import InvalidArguments, InvalidValue, JobsError, did_you_mean
from flask_jobs.model.stats import PERIODS

_MODULES = (
    *("schedules", "enqueue", "runs", "queues", "workers"),
    *("status", "doctor", "database", "tokens"),
)


class Exit(IntEnum):
    """The exit codes other than 0."""

    FAILED = 1
    BAD_INPUT = 2
    UNFINISHED = 3
    INTERRUPTED = 130


class JobsGroup(click.Group):
    """Every app imports this and few run a command, so the commands are imported only then."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(self._loaded())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        known = self._loaded()
        if cmd_name not in known and not ctx.resilient_parsing:
            ctx.fail(f"No such command {cmd_name!r}.{did_you_mean(cmd_name, known)}")
        return known.get(cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except JobsError as error:
            note(f"Error: {mask(str(error))}")
            is_bad_input = isinstance(error, InvalidValue | InvalidArguments)
            ctx.exit(Exit.BAD_INPUT if is_bad_input else Exit.FAILED)

    def _loaded(self) -> dict[str, click.Command]:
        for module in _MODULES:
            for command in import_module(f"flask_jobs.cli.{module}").COMMANDS:
                self.add_command(command)
        return dict(self.commands)


def pass_client(command: Callable[..., None]) -> Callable[..., None]:
    """Call a command in an app context, with the app's `Client` as its first argument."""

    @functools.wraps(command)
    def with_client(**parameters: Any) -> None:
        command(current_app.extensions["jobs"], **parameters)

    return with_appcontext(with_client)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
period_option = click.option(
    "--period",
    type=click.Choice(list(PERIODS), case_sensitive=False),
    default="hour",
    help="The figures are for the last hour, day or week.",
)
