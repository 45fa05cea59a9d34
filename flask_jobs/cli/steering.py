"""The commands that change runs: `retry`, `cancel` and `discard`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

from flask_jobs.cli import terminal
from flask_jobs.cli.group import Exit, json_option, pass_client
from flask_jobs.cli.runs import filter_options, find_run, matching
from flask_jobs.client import wording
from flask_jobs.client.client import Client
from flask_jobs.client.presenting import plain
from flask_jobs.client.run import NameInUse, Run
from flask_jobs.client.runs import Runs
from flask_jobs.model.runs import State


@dataclass(frozen=True, slots=True)
class _Action:
    name: str
    done: str
    help: str
    applies_to: str
    """Which runs it changes when no state is given."""
    on_one: Callable[[Run], bool]
    on_all: Callable[..., int]


def _command(action: _Action) -> click.Command:
    @click.command(action.name, help=f"{action.help}\n\nGive their ids or names, or filters.")
    @click.argument("references", metavar="[RUN]...", nargs=-1)
    @filter_options
    @click.option("--all", "is_all", is_flag=True, help=f"Every {action.applies_to} run.")
    @click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
    @json_option
    @pass_client
    def command(
        client: Client,
        references: tuple[str, ...],
        is_all: bool,
        yes: bool,
        as_json: bool,
        **filters: Any,
    ) -> None:
        if bool(references) == (is_all or any(value is not None for value in filters.values())):
            raise click.UsageError("Give either runs, or filters such as --job, or --all.")
        if references:
            # All are looked up first, so that a typing mistake changes nothing.
            runs = dict.fromkeys(find_run(client, reference) for reference in references)
            count = sum(_apply(action, run) for run in runs)
        else:
            count = _apply_to_matching(client, action, filters, is_confirmed=yes)
        if as_json:
            terminal.print_json({action.done: count})
        else:
            terminal.say(f"{action.done.title()} {wording.plural(count, 'run')}.")
        if references and count < len(runs):
            raise click.exceptions.Exit(Exit.FAILED)

    return command


def _apply(action: _Action, run: Run) -> bool:
    try:
        is_done = action.on_one(run)
    except NameInUse as error:
        terminal.note(plain(f"Run {run.id} cannot be {action.done}. {error}"))
        return False
    if not is_done:
        terminal.note(f"Run {run.id} cannot be {action.done}: its state is {run.state}.")
    elif run.state == State.RUNNING:
        terminal.note(f"Run {run.id} stops at its next current_run call or await.")
    return is_done


def _apply_to_matching(
    client: Client, action: _Action, filters: dict[str, Any], *, is_confirmed: bool
) -> int:
    if not matching(client, limit=1, **filters):
        return 0
    if not is_confirmed:
        given = [
            f"{name} {value!r}" for name, value in filters.items() if value and name != "state"
        ]
        which = f"{filters['state'] or action.applies_to} run{' with ' * bool(given)}"
        question = f"{action.name.title()} every {which}{' and '.join(given)}?"
        click.confirm(terminal.printable(question), abort=True, err=True)
    return action.on_all(Runs(client), **filters)


COMMANDS = [
    _command(_Action(*fields))
    for fields in (
        ("retry", "retried", "Queue runs again.", "failed", Run.retry, Runs.retry_all),
        ("cancel", "cancelled", "Cancel runs.", "unfinished", Run.cancel, Runs.cancel_all),
        (
            "discard",
            "discarded",
            "Delete finished runs.",
            "finished",
            Run.discard,
            Runs.discard_all,
        ),
    )
]
