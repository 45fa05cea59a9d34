"""The commands that look at runs: `runs` and `show`."""

from collections.abc import Callable
from typing import Any

import click

from flask_jobs.cli import terminal
from flask_jobs.cli.following import follow, timeout_option
from flask_jobs.cli.group import json_option, pass_client
from flask_jobs.client import wording
from flask_jobs.client.client import Client
from flask_jobs.client.presenting import Presenter, plain
from flask_jobs.client.run import Run
from flask_jobs.client.runs import Runs
from flask_jobs.client.schedules import Schedules
from flask_jobs.client.waiting import why_waiting
from flask_jobs.model.errors import NotFound
from flask_jobs.model.runs import State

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
        "when": wording.relative(at),
        "took": wording.span(run["seconds"]),
        "detail": wording.progress(run["progress"]) if is_running else run["error"],
    }


def _print_run(run: dict[str, Any], zone: str) -> None:
    waiting = run["waiting"] or {}
    terminal.print_fields(
        {
            "Run": run["id"],
            "Job": run["job"],
            "State": run["state"] + ", and asked to stop" * run["cancel_requested"],
            "Waiting": "\n".join([waiting.get("reason", ""), *waiting.get("runs", ())]),
            "Progress": wording.progress(run["progress"]),
            **{
                name.title(): run[name] for name in ("name", "schedule", "queue", "category", "key")
            },
            "Priority": run["priority"] or None,
            "Arguments": wording.call(run),
            "Meta": run["meta"] and wording.one_line(run["meta"]),
            "Slot": wording.exact(run["scheduled_for"], zone),
            "Missed": wording.plural(run["missed"], "earlier slot") if run["missed"] else None,
            "Enqueued": wording.exact(run["enqueued_at"], zone),
            "Started": wording.exact(run["started_at"], zone),
            "Finished": wording.exact(run["finished_at"], zone),
            "Result": None if run["result"] is None else wording.one_line(run["result"]),
            "Error": run["error"],
        }
    )
    for attempt in run["history"]:
        ending = attempt["ending"] or "running"
        took = "" if attempt["seconds"] is None else f" after {wording.span(attempt['seconds'])}"
        terminal.heading(f"Attempt {attempt['number']}: {ending}{took}")
        where = f" on {attempt['worker']}" if attempt["worker"] else ""
        terminal.say(f"    Started {wording.exact(attempt['started_at'], zone)}{where}")
        if problem := attempt["traceback"] or attempt["error"]:
            terminal.say(f"    {problem}")
    if run["messages"]:
        terminal.heading("Messages")
    for message in run["messages"]:
        terminal.say(wording.message(message, zone))


COMMANDS = [list_runs, show]
