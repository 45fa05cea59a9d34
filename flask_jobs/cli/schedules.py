"""The commands that look at schedules: `list` and `next`."""

from typing import Any

import click

from flask_jobs.cli import terminal
from flask_jobs.cli.group import json_option, pass_client
from flask_jobs.client import wording
from flask_jobs.client.client import Client
from flask_jobs.client.presenting import Presenter, plain
from flask_jobs.client.run import Run
from flask_jobs.client.runs import Runs
from flask_jobs.client.schedule import Schedule
from flask_jobs.client.schedules import Schedules
from flask_jobs.model import limits

_OPTIONS_SHOWN = ("catch_up", "overlap", "keep_last", "attempts")


@click.command("list")
@click.argument("search", default="")
@click.option("--limit", type=click.IntRange(1, limits.PAGE_SIZE - 1), default=200)
@json_option
@pass_client
def list_all(client: Client, search: str, limit: int, as_json: bool) -> None:
    """List schedules and jobs, or those that match SEARCH."""
    presenter = Presenter(client)
    found = Schedules(client).list(search=search, limit=limit + 1)
    schedules = [
        presenter.schedule(schedule)
        | {"last_run": next(map(presenter.run, _latest(client, schedule)), None)}
        for schedule in found[:limit]
    ]
    jobs = [
        {
            "name": name,
            "parameters": list(job.parameters.signature.parameters),
            "queue": job.options.queue,
            "consumes": list(job.definition.consumes),
        }
        for name, job in sorted(client.catalog.jobs.items())
        if name == job.name and search.strip().casefold() in name.casefold()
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
    timed = [s for s in Schedules(client).list(limit=limits.PAGE_SIZE) if s.next_at]
    soonest = sorted(timed, key=lambda schedule: schedule.record.next_at or 0)[:count]
    slots = sorted((at, s.name) for s in soonest for at in s.upcoming(count))[:count]
    shown = [plain({"schedule": schedule, "at": at}, is_own=True) for at, schedule in slots]
    zone = client.settings.timezone
    if as_json:
        terminal.print_json(shown)
    elif shown:
        terminal.print_table([slot | {"at": wording.exact(slot["at"], zone)} for slot in shown])
    else:
        terminal.say("No schedule has a coming slot.")


def _latest(client: Client, schedule: Schedule) -> list[Run]:
    return Runs(client).list(schedule=schedule.name, limit=1)


def _status(schedule: dict[str, Any]) -> str:
    return "retired" if schedule["retired"] else "enabled" if schedule["enabled"] else "paused"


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
    last = schedule["last_run"] or {}
    return {
        "schedule": schedule["name"],
        "job": schedule["job"] if schedule["job"] != schedule["name"] else None,
        "when": schedule["when"],
        "next": wording.relative(schedule["next_at"]) if schedule["enabled"] else _status(schedule),
        "last run": last.get("state"),
        "ended": wording.relative(last.get("finished_at")),
    }


def report(client: Client, schedule: Schedule, as_json: bool, count: int = 5) -> None:
    shown = Presenter(client).schedule(schedule) | {"upcoming": plain(schedule.upcoming(count))}
    if as_json:
        terminal.print_json(shown)
        return
    options = [f"{name}={shown[name]}" for name in _OPTIONS_SHOWN if shown[name] is not None]
    terminal.print_fields(
        {
            "Schedule": shown["name"],
            "Title": shown["title"] if shown["title"] != shown["name"] else None,
            "Job": f"{shown['job']}({wording.call(shown)})",
            "When": shown["when"],
            "Status": _status(shown),
            "Options": ", ".join(options),
            "Edited": ", ".join(shown["edited"]),
            "Next": "\n".join(wording.exact(at, schedule.timezone) for at in shown["upcoming"]),
        }
    )


COMMANDS = [list_all, next_slots]
