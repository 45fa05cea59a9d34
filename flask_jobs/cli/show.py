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
from flask_jobs.monitoring import formatting, reports


@click.command()
@click.argument("reference", metavar="RUN")
@click.option("--follow", "follows", is_flag=True, help="Follow it until it has finished.")
@click.option("--after", type=click.IntRange(0, 2**31), help="Show the messages after this many.")
@click.option("--steps-before", type=click.IntRange(2, 2**31), help="Show steps below this number.")
@timeout_option
@json_option
@pass_client
def show(
    client: Client,
    reference: str,
    follows: bool,
    after: int | None,
    steps_before: int | None,
    timeout: float,
    as_json: bool,
) -> None:
    """Show a run, given its id or name, and say why it waits."""
    run = find_run(client, reference)
    if follows:
        follow(client, run, timeout=timeout, as_json=as_json)
    report = reports.run(client, run, after, steps_before)
    if as_json:
        terminal.print_json(report)
    else:
        _print_run(report, client.settings.timezone)


def find_run(client: Client, reference: str) -> Run:
    runs = Runs(client)
    if run := runs.get(reference) or runs.find(reference) or run_starting_with(client, reference):
        return run
    is_job = reference in client.catalog.jobs
    hint = f" For the runs of that job, use `flask jobs runs --job {reference}`." if is_job else ""
    raise NotFound(f"There is no run with the id or name {reference!r}.{hint}")


def _print_run(report: reports.Report, zone: str) -> None:
    run, waiting, messages = report["run"], report["waiting"] or {}, report["messages"]
    stopping = ", and asked to stop" if run["cancel_requested"] else ""
    terminal.print_fields(
        {
            "Run": run["id"],
            "Job": run["job"],
            "State": run["state"] + stopping,
            "Waiting": "\n".join([waiting.get("text", ""), *waiting.get("runs", ())]),
            "Progress": formatting.progress(run["progress"]),
            **{
                name.title(): run[name]
                for name in (
                    "name",
                    "parent",
                    "subject",
                    "schedule",
                    "queue",
                    "category",
                    "key",
                    "once",
                )
            },
            "Host": ", ".join(run["host"]),
            "Expires": formatting.exact(run["expires"], zone),
            "Deadline": formatting.exact(run["deadline"], zone),
            "Keep failed": run["keep_failed"],
            "Priority": run["priority"] or None,
            "Arguments": formatting.call(run),
            "Meta": run["meta"] and formatting.one_line(run["meta"]),
            "Slot": formatting.exact(run["scheduled_for"], zone) + ", backfill" * run["backfill"],
            "Missed": formatting.plural(run["missed"], "earlier slot") if run["missed"] else None,
            "Enqueued": formatting.exact(run["enqueued_at"], zone),
            "Started": formatting.exact(run["started_at"], zone),
            "Finished": formatting.exact(run["finished_at"], zone),
            "Worked": formatting.span(run["seconds"]) if run["last_step"] else None,
            "Result": None if run["result"] is None else formatting.one_line(run["result"]),
            "Error": run["error"],
            "No retry": report["retry_refused"],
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
    if messages:
        terminal.heading("Messages")
    for message in messages:
        terminal.say(formatting.message(message, zone))
    if messages and len(messages) < run["message_count"]:
        shown = f"{messages[0]['id']:,} to {messages[-1]['id']:,} of {run['message_count']:,}"
        terminal.note(f"These are messages {shown}. For others, give --after.")


def _print_steps(run: dict[str, Any], zone: str) -> None:
    if run["steps"] or run["notifications"]:
        terminal.heading("Steps")
    for step in run["steps"]:
        took = "" if step["seconds"] is None else f" after {formatting.span(step['seconds'])}"
        until = (
            f" until {formatting.exact(step['until'], zone)}" if step["until"] and not took else ""
        )
        tries = f", failed {formatting.plural(step['failed_tries'], 'time')}" * bool(
            step["failed_tries"]
        )
        began = formatting.clock(step["started_at"], zone, "%Y-%m-%d %H:%M:%S")
        terminal.say(f"{began}  {formatting.step_label(step)}: {step['state']}{took}{until}{tries}")
        if counts := step["children"]:
            only_failed = " --state failed" if counts["failed"] else ""
            listing = (
                f"flask jobs runs --parent {run['id']} --parent-step {step['number']}{only_failed}"
            )
            terminal.say(f"    {formatting.children(counts)}. See `{listing}`.")
        if step["error"] or step["result"] is not None:
            terminal.say(f"    {step['error'] or formatting.one_line(step['result'])}")
    if run["steps"] and (first := run["steps"][0]["number"]) > 1:
        terminal.note(f"For earlier steps, add --steps-before {first}")
    for unread in run["notifications"]:
        value = "" if unread["value"] is None else f" {formatting.one_line(unread['value'])}"
        terminal.say(f"Unread notification: {unread['topic']}{value}")
