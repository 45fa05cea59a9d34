"""The commands `queues`, `pause` and `resume`. The last two take a schedule too."""

from typing import Any

import click

from flask_jobs.cli import schedules, terminal
from flask_jobs.cli.group import json_option, pass_client, period_option
from flask_jobs.client.client import Client
from flask_jobs.client.queues import Queues, Until, job_to_pause_or_resume
from flask_jobs.model.errors import NotFound
from flask_jobs.model.limits import COUNT_CAP
from flask_jobs.model.values import validators
from flask_jobs.monitoring import formatting, gates, reports, stats
from flask_jobs.monitoring.missing_jobs import refuse_if_gone
from flask_jobs.schedules.api import Schedules


@click.command("queues")
@period_option
@json_option
@pass_client
def list_queues(client: Client, period: str, as_json: bool) -> None:
    """List the queues, with their ready runs, and the shared limits and pauses."""
    report = reports.queues(client, period)
    if as_json:
        terminal.print_json(report)
        return
    if report["queues"]:
        column = f"ended in the last {period}"
        rows = [queue_row(q) | {column: f"{q['figures']['runs']:,}"} for q in report["queues"]]
        terminal.print_table(rows)
    for limit in report["limits"]:
        terminal.say(f"Limit {limit['name']}: {formatting.fullness(limit)}.")
    _print_pauses(client)


def queue_row(queue: dict[str, Any]) -> dict[str, object]:
    return {
        "queue": queue["name"],
        "state": "paused" if queue["paused"] else None,
        "ready": formatting.capped(queue["depth"], COUNT_CAP),
        "for": formatting.span(queue["waiting"] or None),
    }


def _command(verb: str, text: str) -> click.Command:
    @click.command(verb, help=text)
    @click.argument("name", metavar="[SCHEDULE]", required=False)
    @click.option(
        "--queue", "queues", multiple=True, help="A queue. It may be given several times."
    )
    @click.option("--job", "jobs", multiple=True, help="A job. It may be given several times.")
    @click.option("--key", help="Only this key of each --job.")
    @click.option("--all", "is_all", is_flag=True, help="Every queue and job.")
    @json_option
    @pass_client
    def command(
        client: Client,
        name: str | None,
        queues: tuple[str, ...],
        jobs: tuple[str, ...],
        key: str | None,
        is_all: bool,
        as_json: bool,
        until: str | None = None,
    ) -> None:
        if bool(name) + bool(queues or jobs) + is_all != 1:
            raise click.UsageError("Give a schedule, or --queue and --job, or --all.")
        if key is not None and (queues or not jobs):
            raise click.UsageError("--key goes with --job alone.")
        if name and until is not None:
            raise click.UsageError("--until is not for a schedule. Pause its job, with --job.")
        if name:
            _change_schedule(client, verb, name, as_json)
        else:
            key = "" if key is None else validators.parse_value("key", key, validators.key)
            end = gates.end_of_pause(client, until)
            _change_queues(client, verb == "pause", queues, jobs, key, end)
            if as_json:
                terminal.print_json({"paused": gates.paused(client)})
            else:
                _print_pauses(client)

    if verb == "pause":
        ends = "End it by itself, after a duration such as 10m or at a time such as 09:00."
        command.params.append(click.Option(["--until"], help=ends))
    return command


def _change_schedule(client: Client, verb: str, name: str, as_json: bool) -> None:
    stored = Schedules(client)
    refuse_if_gone(client, stored.get(name), {"enabled": verb == "resume"})
    try:
        changed = stored.pause(name) if verb == "pause" else stored.resume(name)
    except NotFound as error:
        raise NotFound(f"{error} For a queue or a job, give --queue or --job.") from None
    schedules.report(client, changed, as_json)


def _change_queues(
    client: Client,
    is_pause: bool,
    queues: tuple[str, ...],
    jobs: tuple[str, ...],
    key: str,
    until: Until,
) -> None:
    """Pause or resume these queues and jobs or, if none are given, all of them."""
    stored = Queues(client)
    found = [job_to_pause_or_resume(client, name) for name in jobs]  # A typo changes nothing.
    for job in found:
        stored.pause_job(job, key, until) if is_pause else stored.resume_job(job, key)
    warnings = stats.queue_warnings(client, [queue.strip() for queue in queues]) if is_pause else []
    for queue in queues:
        stored.pause(queue, until=until) if is_pause else stored.resume(queue)
    for warning in warnings:
        terminal.note(warning)
    if not (queues or jobs):
        stored.pause_all(until=until) if is_pause else stored.resume_all()


def _print_pauses(client: Client) -> None:
    paused = gates.in_words(gates.paused(client))
    terminal.say(f"Paused: {', '.join(paused)}." if paused else "No queue or job is paused.")


COMMANDS = [
    list_queues,
    _command("pause", "Keep a schedule from making runs, or a queue or a job from starting them."),
    _command("resume", "End a pause. A schedule goes on from its next slot."),
]
