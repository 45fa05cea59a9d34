"""`doctor`, which answers "why is my job not running?"."""

from dataclasses import asdict
from typing import Any

import click

from flask_jobs.cli import terminal
from flask_jobs.cli.group import Exit, json_option, pass_client
from flask_jobs.cli.queues import queue_row
from flask_jobs.cli.status import counts_in_words, print_problems, print_tables, worker_row
from flask_jobs.client.client import Client
from flask_jobs.model import limits
from flask_jobs.model.errors import DatabaseError
from flask_jobs.model.limits import COUNT_CAP
from flask_jobs.monitoring import gates, reports, slow_checks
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
        problem = {"fault": "database", "text": str(error), "advice": advice, "is_outage": True}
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
        **reports.modes(client),
        "counts": status.counts,
        "workers": reports.live_workers(client),
        "queues": list(map(asdict, status.queues)),
        "paused_schedules": [s.name for s in schedules if not (s.enabled or s.retired)],
        "paused": (paused := gates.paused(client)),
        "pauses": gates.in_words(paused),
        "retired": [s.name for s in schedules if s.retired],
        "aliases": slow_checks.aliases_in_use(client),
        "problems": [*(f._asdict() for f in findings), *map(reports.problem, status.problems)],
    }


def _print(report: dict[str, Any]) -> None:
    switched = (
        " (switched at run time)" if report.get("switched_mode") == report.get("mode", "") else ""
    )
    terminal.print_fields(
        {
            "Database": report["database"],
            "Mode": report.get("mode", "") + switched,
            "Runs": counts_in_words(report.get("counts", {})),
            "Paused": _some(report.get("pauses", []) + report.get("paused_schedules", [])),
            "No longer declared": _some(report.get("retired", [])),
            "Aliases in use": _some(report.get("aliases", [])),
        }
    )
    print_tables(
        list(map(worker_row, report.get("workers", []))),
        list(map(queue_row, report.get("queues", []))),
    )
    print_problems(report["problems"])


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


COMMANDS = [doctor]
