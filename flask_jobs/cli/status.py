"""`status`, which shows what the admin's Overview does."""

from typing import Any

import click

from flask_jobs.cli import terminal
from flask_jobs.cli.group import json_option, pass_client, period_option
from flask_jobs.cli.queues import queue_row
from flask_jobs.client.client import Client
from flask_jobs.model.limits import COUNT_CAP
from flask_jobs.monitoring import formatting, reports


@click.command()
@period_option
@json_option
@pass_client
def status(client: Client, period: str, as_json: bool) -> None:
    """Show problems, counts, workers, queues, and what runs now and next."""
    report = reports.overview(client, period)
    if as_json:
        terminal.print_json(report)
        return
    ended = {end: sum(span[end] for span in report["series"]) for end in ("succeeded", "failed")}
    terminal.print_fields(
        {
            "Status": formatting.verdict(report["healthy"], report["paused"]),
            "Mode": report["mode"],
            "Workers": formatting.workers(report["live_workers"]),
            "Runs": counts_in_words(report["counts"]) or "none",
            f"Last {period}": ", ".join(f"{count:,} {end}" for end, count in ended.items()),
            "Paused": ", ".join(report["pauses"]),
        }
    )
    if report["problems"]:
        print_problems(report["problems"])
    print_tables(
        list(map(worker_row, report["live_workers"])),
        list(map(queue_row, report["queues"])),
        list(map(_running_row, report["running"])),
        list(map(_next_row, report["next"])),
    )


def counts_in_words(counts: dict[str, int]) -> str:
    return ", ".join(f"{formatting.capped(n, COUNT_CAP)} {s}" for s, n in counts.items() if n)


def print_problems(problems: list[dict[str, Any]]) -> None:
    terminal.heading("Problems" if problems else "No problems found.")
    for problem in problems:
        terminal.say(f"  - {problem['text']}\n{problem['advice']}")


def print_tables(*tables: list[dict[str, object]]) -> None:
    for rows in filter(None, tables):
        terminal.say()
        terminal.print_table(rows)


def worker_row(worker: dict[str, Any]) -> dict[str, object]:
    return {
        "worker": worker["id"],
        "kind": worker["kind"],
        "activity": "late" if worker["late"] else worker["activity"],
        "threads": f"{worker['busy']} of {worker['threads']}",
        "queues": "all" if worker["queues"] is None else ", ".join(worker["queues"]),
        "seen": formatting.relative(worker["seen_at"]),
    }


def _running_row(run: dict[str, Any]) -> dict[str, object]:
    return {
        "running now": run["id"],
        "job": run["job"],
        "name": run["name"],
        "started": formatting.relative(run["started_at"]),
        "progress": formatting.progress(run["progress"]),
    }


def _next_row(schedule: dict[str, Any]) -> dict[str, object]:
    next_at = formatting.relative(schedule["next_at"])
    return {"up next": schedule["name"], "when": schedule["when"], "next": next_at}


COMMANDS = [status]
