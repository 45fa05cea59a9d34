"""Lists of runs, their failures, and one run."""

from contextlib import suppress
from typing import Any

from flask import request, url_for
from werkzeug import Response
from werkzeug.utils import redirect

from flask_jobs.admin import requests, responses
from flask_jobs.admin.requests import current_client
from flask_jobs.client.commands import Command
from flask_jobs.client.run import Run
from flask_jobs.client.runs import Runs, run_starting_with, typed_selection
from flask_jobs.client.selection import FILTERS, Selection
from flask_jobs.model.errors import InvalidValue, NotFound
from flask_jobs.model.limits import COUNT_CAP
from flask_jobs.model.matching import SHORTEST_ID
from flask_jobs.model.values import validators
from flask_jobs.monitoring import reports, stats
from flask_jobs.monitoring.serializers import STEPS_SHOWN, Presenter

_GROUPS_SHOWN = 200
_APPLIES = {command.value: command.stages for command in Command}


def runs() -> Response:
    chosen, limit = selection(), requests.page_size()
    if not requests.wants_json() and (meant := _run_meant_by(chosen.filters.get("search", ""))):
        return redirect(url_for(".run", run_id=meant.id))
    report, is_first = reports.runs(chosen, limit), not chosen.where.before
    has_stopped = bool(report["before"]) and len(report["runs"]) < limit
    return _show_list("runs.html", report, chosen, is_first=is_first, has_stopped=has_stopped)


def failures() -> Response:
    chosen = selection(state="failed")
    return _show_list("failures.html", reports.failures(chosen, _GROUPS_SHOWN), chosen)


def run(run_id: str) -> Response:
    return show_run(require(run_id))


def show_run(found: Run, refused: dict[str, str] | None = None) -> Response:
    """`refused` is the `text` that was typed for a notification, and the `problem` with it."""
    presenter = Presenter(current_client())
    after = requests.query("after", validators.whole_number(0))
    steps_before = requests.query("steps_before", validators.whole_number(2))
    report = reports.run(current_client(), found, after, steps_before)
    subject = report["run"]["subject"]
    return responses.show(
        "run.html",
        report,
        refused=refused,
        step=reports.MESSAGES_SHOWN,
        steps_shown=STEPS_SHOWN,
        subjects=presenter.links([subject] if subject else []),
        applies=_APPLIES,
        awaited=presenter.links(report["waiting"]["runs"] if report["waiting"] else []),
        parents=presenter.links([found.record.parent] if found.record.parent else []),
    )


def require(run_id: str) -> Run:
    client = current_client()
    if found := Runs(client).get(run_id) or run_starting_with(client, run_id):
        return found
    raise NotFound("There is no such run. It may have been pruned or discarded.")


def selection(**fixed: str) -> Selection:
    """The runs that the query string asks for."""
    filters: dict[str, Any] = {}
    for name in FILTERS:
        if given := [text for text in request.args.getlist(name) if text.strip()]:
            if len(given) > 1 and name != "meta":
                raise InvalidValue(name, "it is given twice.")
            filters[name] = given if name == "meta" else given[0].strip()
    return typed_selection(current_client(), filters | fixed, request.args.get("before"))


def _run_meant_by(search: str) -> Run | None:
    with suppress(NotFound, InvalidValue):
        return require(search) if len(search) >= SHORTEST_ID else None
    return None


def _show_list(template: str, data: dict[str, Any], chosen: Selection, **more: Any) -> Response:
    client = current_client()
    narrowing = {name: value for name, value in chosen.filters.items() if name != "state"}
    jobs = client.catalog.jobs.values()
    return responses.show(
        template,
        data,
        **more,
        filters=chosen.filters,
        narrowing=narrowing,
        counts=None if narrowing else stats.runs_by_stage(client, COUNT_CAP),
        count_cap=COUNT_CAP,
        applies=_APPLIES,
        choices={
            "job": sorted({job.name for job in jobs}),
            "queue": sorted({job.options.queue for job in jobs}),
        },
    )
