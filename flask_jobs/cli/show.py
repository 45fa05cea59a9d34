"""The command `show`, and finding the run that a command names."""

from typing import Any

import click

from flask_jobs.cli import terminal
from flask_jobs.cli.follow import follow, timeout_option
from flask_jobs.cli.group import json_option, pass_client
from flask_jobs.client.client import Client
from flask_jobs.client.run import Run
from flask_jobs.client.runs import Runs, run_starting_with
from flask_jobs.model.errors import NotFound
from flask_jobs.monitoring import formatting
from flask_jobs.monitoring.serializers import Presenter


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
    reason = presenter.waiting(run)
    shown = presenter.run_in_full(run) | {
        "messages": presenter.messages(run, run.messages()),
        "waiting": reason and {"reason": reason.text, "runs": reason.runs},
    }
    if as_json:
        terminal.print_json(shown)
    else:
        _print_run(shown, client.settings.timezone)


def find_run(client: Client, reference: str) -> Run:
    runs = Runs(client)
    if run := runs.get(reference) or runs.find(reference) or run_starting_with(client, reference):
        return run
    is_job = reference in client.catalog.jobs
    hint = f" For the runs of that job, use `flask jobs runs --job {reference}`." if is_job else ""
    raise NotFound(f"There is no run with the id or name {reference!r}.{hint}")


def _print_run(run: dict[str, Any], zone: str) -> None:
    waiting = run["waiting"] or {}
    stopping = ", and asked to stop" if run["cancel_requested"] else ""
    terminal.print_fields(
        {
            "Run": run["id"],
            "Job": run["job"],
            "State": run["state"] + stopping,
            "Waiting": "\n".join([waiting.get("reason", ""), *waiting.get("runs", ())]),
            "Progress": formatting.progress(run["progress"]),
            **{
                name.title(): run[name]
                for name in ("name", "parent", "schedule", "queue", "category", "key")
            },
            "Host": ", ".join(run["host"]),
            "Expires": formatting.exact(run["expires"], zone),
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
    _print_steps(run, zone)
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


def _print_steps(run: dict[str, Any], zone: str) -> None:
    if run["steps"] or run["notifications"]:
        terminal.heading("Steps")
    for step in run["steps"]:
        took = "" if step["seconds"] is None else f" after {formatting.span(step['seconds'])}"
        until = (
            f" until {formatting.exact(step['until'], zone)}" if step["until"] and not took else ""
        )
        began = formatting.clock(step["started_at"], zone, "%Y-%m-%d %H:%M:%S")
        terminal.say(f"{began}  {formatting.step_label(step)}: {step['state']}{took}{until}")
        if counts := step["children"]:
            only_failed = " --state failed" if counts["failed"] else ""
            listing = f"flask jobs runs --parent {run['id']}{only_failed}"
            terminal.say(f"    {formatting.children(counts)}. See `{listing}`.")
        if step["error"] or step["result"] is not None:
            terminal.say(f"    {step['error'] or formatting.one_line(step['result'])}")
    for unread in run["notifications"]:
        value = "" if unread["value"] is None else f" {formatting.one_line(unread['value'])}"
        terminal.say(f"Unread notification: {unread['topic']}{value}")
