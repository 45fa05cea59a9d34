"""`doctor`, which answers "why is my job not running?"."""

from dataclasses import asdict
from typing import Any

import click

from flask_jobs.cli import terminal
from flask_jobs.cli.group import Exit, json_option, pass_client
from flask_jobs.cli.queues import queue_row
from flask_jobs.client.client import Client
from flask_jobs.model import codec, limits
from flask_jobs.model.errors import DatabaseError
from flask_jobs.model.limits import COUNT_CAP
from flask_jobs.model.runs import to_datetime
from flask_jobs.model.workers import WorkerRecord
from flask_jobs.monitoring import formatting, slow_checks
from flask_jobs.monitoring.health import read_status
from flask_jobs.monitoring.safe_values import own, plain
from flask_jobs.schedules.api import Schedules

_NAMES_SHOWN = 20


@click.command()
@json_option
@pass_client
def doctor(client: Client, as_json: bool) -> None:
    """Say why jobs are not running. Exits with 1 if work is not getting done."""
    report: dict[str, Any] = {"database": client.database.label}
    try:
        report |= _examine(client)
    except DatabaseError as error:
        advice = "No run can be stored or executed until this is fixed."
        problem = {"fault": "database", "text": str(error), "advice": advice}
        report |= {"healthy": False, "problems": [problem]}
    report = own(report)
    for problem in report["problems"]:
        problem["text"] = plain(problem["text"])
    if as_json:
        terminal.print_json(report)
    else:
        _print(report)
    if not report["healthy"]:
        raise click.exceptions.Exit(Exit.FAILED)


def _examine(client: Client) -> dict[str, Any]:
    status = read_status(client, COUNT_CAP)
    findings = list(slow_checks.findings(client))
    schedules = Schedules(client).list(limit=limits.PAGE_SIZE)
    return {
        "healthy": status.is_healthy and not any(finding.is_outage for finding in findings),
        "mode": status.mode,
        "switched": status.is_switched,
        "counts": status.counts,
        "workers": [_worker(worker, status.now) for worker in status.workers],
        "queues": list(map(asdict, status.queues)),
        "paused": [s.name for s in schedules if not (s.enabled or s.retired)],
        "pauses": status.pauses.describe(),
        "retired": [s.name for s in schedules if s.retired],
        "aliases": slow_checks.aliases_in_use(client),
        "problems": [*map(_finding, findings), *map(asdict, status.problems)],
    }


def _finding(finding: slow_checks.Finding) -> dict[str, str]:
    return {"fault": finding.fault, "text": finding.text, "advice": finding.advice}


def _worker(worker: WorkerRecord, now: float) -> dict[str, Any]:
    return {
        **{field: getattr(worker, field) for field in ("id", "kind", "activity", "threads")},
        "queues": codec.decode(worker.queues),
        "seen_at": to_datetime(worker.seen_at),
        "late": worker.is_late(now),
    }


def _print(report: dict[str, Any]) -> None:
    counts = report.get("counts", {}).items()
    switched = " (switched at run time)" if report.get("switched") else ""
    terminal.print_fields(
        {
            "Database": report["database"],
            "Mode": report.get("mode", "") + switched,
            "Runs": ", ".join(
                f"{formatting.capped(n, COUNT_CAP)} {stage}" for stage, n in counts if n
            ),
            "Paused": _some(report.get("pauses", []) + report.get("paused", [])),
            "No longer declared": _some(report.get("retired", [])),
            "Aliases in use": _some(report.get("aliases", [])),
        }
    )
    if workers := report.get("workers"):
        terminal.say()
        terminal.print_table(list(map(_worker_row, workers)))
    if queues := report.get("queues"):
        terminal.say()
        terminal.print_table([queue_row(queue) for queue in queues])
    terminal.heading("Problems" if report["problems"] else "No problems found.")
    for problem in report["problems"]:
        terminal.say(f"  - {problem['text']}\n{problem['advice']}")


def _worker_row(worker: dict[str, Any]) -> dict[str, object]:
    return {
        "worker": worker["id"],
        "kind": worker["kind"],
        "activity": "late" if worker["late"] else worker["activity"],
        "threads": worker["threads"],
        "queues": "all" if worker["queues"] is None else ", ".join(worker["queues"]),
        "seen": formatting.relative(worker["seen_at"]),
    }


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


COMMANDS = [doctor]
