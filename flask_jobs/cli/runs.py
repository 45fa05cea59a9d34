"""The commands on stored runs: `runs`, `show`, `retry`, `cancel` and `discard`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

from flask_jobs.cli import terminal
from flask_jobs.cli.follow import follow, timeout_option
from flask_jobs.cli.group import Exit, json_option, pass_client
from flask_jobs.client.client import Client
from flask_jobs.client.run import NameInUse, Run
from flask_jobs.client.runs import Runs
from flask_jobs.model.errors import NotFound
from flask_jobs.model.runs import State
from flask_jobs.monitoring import formatting
from flask_jobs.monitoring.serializers import Presenter, plain
from flask_jobs.monitoring.why_waiting import why_waiting
from flask_jobs.schedules.api import Schedules

_FILTERS = {
    "job": "Only runs of this job.",
    "state": f"Only runs in this state: {', '.join(State)}.",
    "queue": "Only runs on this queue.",
    "schedule": "Only runs of this schedule.",
    "category": "Only runs in this category.",
    "name": "Only runs with this name.",
}


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    for option, text in reversed(_FILTERS.items()):
        command = click.option(f"--{option}", help=text)(command)
    return command


@click.command("runs")
@filter_options
@click.option("--limit", default="20", show_default=True, help="How many to list.")
@click.option("--before", metavar="ID", help="Start after this run, for the next page.")
@json_option
@pass_client
def list_runs(client: Client, as_json: bool, **query: Any) -> None:
    """List runs, newest first."""
    shown = list(map(Presenter(client).run, matching(client, **query)))
    if as_json:
        terminal.print_json(shown)
    elif shown:
        terminal.print_table(list(map(_row, shown)), cut=["detail"])
    else:
        terminal.say("No runs match.")


@click.command()
@click.argument("reference", metavar="RUN")
@click.option("--follow", "follows", is_flag=True, help="Follow it until it has finished.")
@timeout_option
@json_option
@pass_client
def show(client: Client, reference: str, follows: bool, timeout: float, as_json: bool) -> None:
    """Show a run, given its id or name, and say why it waits."""
    run, presenter = find_run(client, reference), Presenter(client)
    if follows:
        follow(client, run, timeout=timeout, as_json=as_json)
    reason = why_waiting(client, run.record)
    shown = presenter.run_in_full(run) | {
        "messages": presenter.messages(run, run.messages()),
        "waiting": reason and plain({"reason": reason.text, "runs": reason.runs}, is_own=True),
    }
    if as_json:
        terminal.print_json(shown)
    else:
        _print_run(shown, client.settings.timezone)


def find_run(client: Client, reference: str) -> Run:
    runs = Runs(client)
    if run := runs.get(reference) or runs.find(reference):
        return run
    is_job = reference in client.catalog.jobs
    hint = f" For the runs of that job, use `flask jobs runs --job {reference}`." if is_job else ""
    raise NotFound(f"There is no run with the id or name {reference!r}.{hint}")


def matching(client: Client, **query: Any) -> list[Run]:
    found = Runs(client).list(**query)
    # History outlives its job and schedule, so a name is a mistake only if it finds nothing.
    if not found and (job := query["job"]) and not Runs(client).list(job=job, limit=1):
        client.catalog.job(job.strip())
    if not found and (name := query["schedule"]) and not Runs(client).list(schedule=name, limit=1):
        Schedules(client).require(name)
    return found


def _row(run: dict[str, Any]) -> dict[str, object]:
    is_running = run["state"] == State.RUNNING
    at = run["finished_at"] or (run["started_at"] if is_running else run["run_at"])
    return {
        **{column: run[column] for column in ("id", "job", "name", "state")},
        "when": formatting.relative(at),
        "took": formatting.span(run["seconds"]),
        "detail": formatting.progress(run["progress"]) if is_running else run["error"],
    }


def _print_run(run: dict[str, Any], zone: str) -> None:
    waiting = run["waiting"] or {}
    terminal.print_fields(
        {
            "Run": run["id"],
            "Job": run["job"],
            "State": run["state"] + ", and asked to stop" * run["cancel_requested"],
            "Waiting": "\n".join([waiting.get("reason", ""), *waiting.get("runs", ())]),
            "Progress": formatting.progress(run["progress"]),
            **{
                name.title(): run[name] for name in ("name", "schedule", "queue", "category", "key")
            },
            "Priority": run["priority"] or None,
            "Arguments": formatting.call(run),
            "Meta": run["meta"] and formatting.one_line(run["meta"]),
            "Slot": formatting.exact(run["scheduled_for"], zone),
            "Missed": formatting.plural(run["missed"], "earlier slot") if run["missed"] else None,
            "Enqueued": formatting.exact(run["enqueued_at"], zone),
            "Started": formatting.exact(run["started_at"], zone),
            "Finished": formatting.exact(run["finished_at"], zone),
            "Result": None if run["result"] is None else formatting.one_line(run["result"]),
            "Error": run["error"],
        }
    )
    for attempt in run["history"]:
        ending = attempt["ending"] or "running"
        took = "" if attempt["seconds"] is None else f" after {formatting.span(attempt['seconds'])}"
        terminal.heading(f"Attempt {attempt['number']}: {ending}{took}")
        where = f" on {attempt['worker']}" if attempt["worker"] else ""
        terminal.say(f"    Started {formatting.exact(attempt['started_at'], zone)}{where}")
        if problem := attempt["traceback"] or attempt["error"]:
            terminal.say(f"    {problem}")
    if run["messages"]:
        terminal.heading("Messages")
    for message in run["messages"]:
        terminal.say(formatting.message(message, zone))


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
            terminal.say(f"{action.done.title()} {formatting.plural(count, 'run')}.")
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


COMMANDS = [list_runs, show]
COMMANDS += [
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
