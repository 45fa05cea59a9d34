"""The commands on schedules: `list`, `next`, `schedule` and `backfill`."""

from collections.abc import Callable
from typing import Any

import click

from flask_jobs.cli import terminal
from flask_jobs.cli.arguments import read_call
from flask_jobs.cli.enqueue import words_argument
from flask_jobs.cli.group import json_option, pass_client, yes_option
from flask_jobs.client.client import Client
from flask_jobs.model import limits
from flask_jobs.model.errors import NotFound
from flask_jobs.model.schedules import SCHEDULE_FIELDS
from flask_jobs.monitoring import formatting, reports
from flask_jobs.monitoring.missing_jobs import refuse_if_gone
from flask_jobs.monitoring.safe_values import own
from flask_jobs.monitoring.serializers import Presenter
from flask_jobs.monitoring.unmasking import with_real_arguments
from flask_jobs.schedules.api import Schedules
from flask_jobs.schedules.schedule import Schedule

_OPTIONS_SHOWN = (
    *("catch_up", "overlap", "keep_last", "expect_within"),
    *("attempts", "retry_in", "queue", "priority", "host", "key", "of"),
)


@click.command("list")
@click.argument("search", default="")
@click.option("--limit", type=click.IntRange(1, limits.PAGE_SIZE - 1), default=200)
@json_option
@pass_client
def list_all(client: Client, search: str, limit: int, as_json: bool) -> None:
    """List schedules and jobs, or those that match SEARCH."""
    found = Schedules(client).list(search=search, limit=limit + 1)
    schedules = reports.schedules(client, found[:limit])
    jobs = [
        job
        for job in reports.jobs(client, "hour")["jobs"]
        if job["queue"] and search.strip().casefold() in job["name"].casefold()
    ]
    if as_json:
        terminal.print_json({"schedules": schedules, "jobs": jobs})
    else:
        _print_list(schedules, jobs)
    if len(found) > limit:
        terminal.note(f"There are more than {limit:,} schedules. Search, or raise --limit.")


@click.command("next")
@click.argument("name", required=False)
@click.option("--count", "-n", type=click.IntRange(1, 1000), default=5, help="How many slots.")
@json_option
@pass_client
def next_slots(client: Client, name: str | None, count: int, as_json: bool) -> None:
    """Explain a schedule and list its coming slots, or the soonest slots of all."""
    if name is not None:
        report(client, Schedules(client).require(name), as_json, count)
        return
    is_gone, found = Presenter(client).is_gone, Schedules(client).list(limit=limits.PAGE_SIZE)
    timed = [schedule for schedule in found if schedule.next_at and not is_gone(schedule.job)]
    soonest = sorted(timed, key=lambda schedule: schedule.record.next_at or 0)[:count]
    slots = sorted((at, s.name) for s in soonest for at in s.upcoming(count))[:count]
    shown = [own({"schedule": schedule, "at": at}) for at, schedule in slots]
    zone = client.settings.timezone
    if as_json:
        terminal.print_json(shown)
    elif shown:
        terminal.print_table([slot | {"at": formatting.exact(slot["at"], zone)} for slot in shown])
    else:
        terminal.say("No schedule has a coming slot.")


def _status(schedule: dict[str, Any]) -> str:
    if schedule["retired"]:
        return "retired"
    if schedule["job_is_gone"]:
        return "its job is gone"
    return "enabled" if schedule["enabled"] else "paused"


def _print_list(schedules: list[dict[str, Any]], jobs: list[dict[str, Any]]) -> None:
    if schedules:
        terminal.print_table(list(map(_row, schedules)))
        terminal.say()
    if jobs:
        terminal.print_table(
            [
                {
                    "job": f"{job['name']}({', '.join(job['parameters'])})",
                    "queue": job["queue"],
                    "consumes": ", ".join(job["consumes"]),
                }
                for job in jobs
            ]
        )
    if not (schedules or jobs):
        terminal.say("No schedules or jobs match.")


def _row(schedule: dict[str, Any]) -> dict[str, object]:
    last = schedule["recent"][-1] if schedule["recent"] else {}
    return {
        "schedule": schedule["name"],
        "job": schedule["job"] if schedule["job"] != schedule["name"] else None,
        "when": schedule["when"],
        "next": formatting.relative(schedule["next_at"])
        if _status(schedule) == "enabled"
        else _status(schedule),
        "last run": last.get("state"),
        "ended": formatting.relative(last.get("finished_at")),
    }


def _option(name: str, value: object) -> str:
    return f"{name}={','.join(map(str, value)) if isinstance(value, list) else value}"


def report(client: Client, schedule: Schedule, as_json: bool, count: int = 5) -> None:
    [shown] = reports.schedules(client, [schedule])
    upcoming = Presenter(client).upcoming(schedule, count)
    if as_json:
        terminal.print_json({"schedule": shown, "upcoming": upcoming})
        return
    options = [_option(name, shown[name]) for name in _OPTIONS_SHOWN if shown[name] is not None]
    terminal.print_fields(
        {
            "Schedule": shown["name"],
            "Title": shown["title"] if shown["title"] != shown["name"] else None,
            "Job": f"{shown['job']}({formatting.call(shown)})",
            "When": shown["when"],
            "Status": _status(shown),
            "Options": ", ".join(options),
            "Meta": formatting.one_line(shown["meta"]) if shown["meta"] else None,
            "Edited": ", ".join(shown["edited"]),
            "Next": "\n".join(formatting.exact(at, schedule.timezone) for at in upcoming),
        }
    )


def _field_options(command: Callable[..., None]) -> Callable[..., None]:
    for name, option in reversed(SCHEDULE_FIELDS.items()):
        words = option.choices and f"[{'|'.join(option.choices)}]"
        add = click.option(f"--{name.replace('_', '-')}", help=option.help, metavar=words)
        command = add(command)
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
            hint = " To add one, give --job." if fields else ""
            raise NotFound(f"{error}{hint}") from None
    if words:
        if fields.keys() & {"args", "kwargs"}:
            raise click.UsageError("Give arguments either as values, or by --args and --kwargs.")
        job = client.catalog.job(fields.get("job") or known.job)
        fields["args"], fields["kwargs"] = read_call(job, words, keep_masks=True)
    if fields:
        stored = schedules.get(name)
        refuse_if_gone(client, stored, fields)
        fields = with_real_arguments(client, fields, stored)
        known = (schedules.preview if dry_run else schedules.save)(name, **fields)
    report(client, schedules.reset(name) if reset else known, as_json)
    if dry_run:
        terminal.note("Nothing was saved.")


@click.command()
@click.argument("name")
@click.argument("start")
@click.argument("end")
@click.option("--dry-run", is_flag=True, help="Only say how many runs that makes.")
@yes_option
@json_option
@pass_client
def backfill(
    client: Client, name: str, start: str, end: str, dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Make a run for each past slot from START up to and not including END.

    They are dates or times, such as 2030-01-31 or '2030-01-31 09:00', in the schedule's zone.
    """
    known = Schedules(client).require(name)
    report = reports.backfill(client, known, start, end)
    first, last = (formatting.exact(report[at], known.timezone) for at in ("first", "last"))
    runs = formatting.plural(report["count"], "run")
    terminal.note(f"That makes {runs}" + (f", from {first} to {last}." if first else "."))
    if report["count"] and not (dry_run or yes):
        terminal.confirm("Queue them?")
    if not dry_run:
        report = {"count": len(Schedules(client).backfill(known, start, end))}
    if as_json:
        terminal.print_json(report)
    elif not dry_run:
        terminal.say(f"Queued {formatting.plural(report['count'], 'run')}.")


COMMANDS = [list_all, next_slots, schedule, backfill]
