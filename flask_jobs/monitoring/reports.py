"""The answers to an operator's questions, as JSON values.

A page, its JSON and its command all show the same report.
"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from flask_jobs.client.client import Client
from flask_jobs.client.commands import Applied
from flask_jobs.client.queues import Queue, Queues, read_pauses
from flask_jobs.client.run import Run
from flask_jobs.client.runs import Runs
from flask_jobs.client.selection import Selection
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.limits import COUNT_CAP
from flask_jobs.model.pauses import Pauses
from flask_jobs.model.runs import RunSummary, Stage
from flask_jobs.model.settings import Mode
from flask_jobs.model.stats import PERIODS, Figures
from flask_jobs.model.values import codec
from flask_jobs.monitoring import command_results, formatting, gates, stats
from flask_jobs.monitoring.health import read_status
from flask_jobs.monitoring.missing_jobs import refuse_if_gone
from flask_jobs.monitoring.problems import Problem
from flask_jobs.monitoring.safe_values import iso, own, own_fields, plain
from flask_jobs.monitoring.serializers import Presenter, figures_data, series_data
from flask_jobs.schedules.api import Schedules
from flask_jobs.schedules.schedule import Schedule

Report = dict[str, Any]

MESSAGES_SHOWN = 200
_LISTED = 5
_BRIEF_ARGUMENTS = 2000
"""Characters. Longer arguments are not decoded just to show their start in a list."""


def overview(client: Client, period: str) -> Report:
    presenter, status = Presenter(client), read_status(client, COUNT_CAP)
    running = (
        Runs(client).list(state="running", limit=_LISTED) if status.counts[Stage.RUNNING] else []
    )
    soonest = map(presenter.schedule, stats.soonest_schedules(client, _LISTED))
    return {
        "healthy": status.is_healthy,
        "problems": list(map(problem, status.problems)),
        "mode": status.mode,
        "workers": len(status.workers),
        "live_workers": live_workers(client),
        "counts": status.counts,
        "count_cap": COUNT_CAP,
        "period": period,
        "series": series_data(stats.over_time(client, PERIODS[period])),
        "queues": [asdict(queue) for queue in status.queues],
        "paused": (paused := gates.paused(client)),
        "pauses": gates.in_words(paused),
        "running": [presenter.run(run) for run in running],
        "next": [schedule for schedule in soonest if schedule["next_at"]],
    }


def problem(found: Problem) -> Report:
    return asdict(found) | {"text": plain(found.text), "is_outage": found.is_outage}


def live_workers(client: Client) -> list[Report]:
    fields = ("id", "host", "pid", "kind", "activity", "release", "threads", "abandoned")
    return [
        own_fields(worker, *fields)
        | {"busy": busy, "late": is_late, "queues": codec.decode(worker.queues)}
        | {"started_at": iso(worker.started_at), "seen_at": iso(worker.seen_at)}
        for worker, busy, is_late in stats.worker_states(client)
    ]


def modes(client: Client) -> Report:
    switched, configured = client.switched_mode(), client.settings.mode
    return {
        "mode": configured if configured is Mode.OFF else switched or configured,
        "configured_mode": configured,
        "switched_mode": switched,
    }


def runs(selection: Selection, limit: int, *, to_the_end: bool = False) -> Report:
    """A page of runs. The first page of a search also says how many match."""
    presenter = Presenter(selection.client)
    found, before = selection.page(limit, to_the_end=to_the_end)
    matches = None
    if selection.filters.keys() - {"state"} and not selection.where.before:
        # A short page has used up the work that one page may take.
        is_full = before and len(found) == limit
        more, is_all = selection.count_from(before) if before and is_full else (0, not before)
        matches = {"count": len(found) + more, "is_all": is_all}

    def call(run: Run) -> str | None:
        is_hidden = len(run.record.arguments) > _BRIEF_ARGUMENTS or presenter.is_sensitive(run)
        return None if is_hidden else formatting.call(presenter.arguments(run))

    shown = [presenter.run(run) | {"call": call(run)} for run in found]
    return {"runs": shown, "before": before, "matches": matches}


def failures(selection: Selection, limit: int) -> Report:
    presenter, found = Presenter(selection.client), selection.failures(limit)
    groups = [
        {
            "failure": group.failure,
            "count": group.runs,
            "texts_differ": group.has_several_texts,
            "latest": presenter.run(latest),
        }
        for group, latest in found.largest
    ]
    return {"groups": groups, "group_count": found.groups, "among": found.runs}


def run(
    client: Client, found: Run, after: int | None = None, steps_before: int | None = None
) -> Report:
    """One run, with its messages from `after` that id, or else the latest."""
    after = max(0, found.record.message_count - MESSAGES_SHOWN) if after is None else after
    presenter = Presenter(client)
    reason = presenter.waiting(found)
    return {
        "run": presenter.run_in_full(found, steps_before),
        "retry_refused": command_results.why_no_plain_retry(client, found),
        "waiting": reason and {"text": reason.text, "runs": reason.runs},
        "messages": presenter.messages(found, found.messages(after, MESSAGES_SHOWN)),
        "after": after,
    }


def applied(done: Applied) -> Report:
    return {
        "count": done.total,
        "stopping": done.stopping,
        "left": len(done.refused) + done.gone,
        "unfinished": done.unfinished,
        "complete": done.is_complete,
    }


def jobs(client: Client, period: str) -> Report:
    figures, paused = stats.by_job(client, PERIODS[period]), read_pauses(client)
    known = {found.name: found for found in client.catalog.jobs.values()}
    names = {*known, *figures, *paused.jobs.difference(client.catalog.jobs)}
    shown = [
        job(name, known.get(name), paused, figures.get(name, Figures()))
        for name in sorted(names, key=str.casefold)
    ]
    return {"period": period, "jobs": shown, "paused": gates.paused(client)}


def job(name: str, found: JobInfo | None, paused: Pauses, figures: Figures) -> Report:
    return {
        "name": name,
        "parameters": list(found.parameters.signature.parameters) if found else [],
        "queue": found and found.options.queue,
        "consumes": [alias[1:] for alias in found.aliases if alias[0] == "@"] if found else [],
        "paused": bool(paused.of_job(found.names if found else [name])),
        "figures": figures_data(figures),
    }


def queues(client: Client, period: str) -> Report:
    paused, figures = read_pauses(client), stats.by_queue(client, PERIODS[period])
    listed = {queue.name: queue for queue in Queues(client).list()}
    shown = []
    for name in sorted({*listed, *figures}):
        queue = listed.get(name) or Queue(name, 0, 0, paused.everything)
        its = figures.get(name, Figures())
        rate = its.ended.total() / (PERIODS[period].minutes * PERIODS[period].spans)
        shown.append(asdict(queue) | {"per_minute": rate, "figures": figures_data(its)})
    shared = {limit for job in client.catalog.jobs.values() for limit in job.options.limits}
    limits = gates.fullness(client, sorted(shared, key=lambda limit: limit.name))
    return {"period": period, "queues": shown, "paused": gates.paused(client), "limits": limits}


def schedules(client: Client, found: Sequence[Schedule]) -> list[Report]:
    """Each in full, with its recent runs."""
    presenter, recent = Presenter(client), stats.latest_runs(client, found)

    def summary(run: RunSummary) -> Report:
        return own_fields(run, "id", "state", "seconds") | {"finished_at": iso(run.finished_at)}

    return [presenter.schedule(s) | {"recent": list(map(summary, recent[s.name]))} for s in found]


def backfill(client: Client, schedule: Schedule, start: str, end: str) -> Report:
    """What a backfill would make."""
    refuse_if_gone(client, schedule, {})
    slots = own(Schedules(client).preview_backfill(schedule, start, end))
    first, last = (slots[0], slots[-1]) if slots else (None, None)
    return {"count": len(slots), "first": first, "last": last}
