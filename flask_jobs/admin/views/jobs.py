"""The jobs with their figures, one job, and running one now."""

import re
from collections.abc import Callable
from dataclasses import fields
from datetime import datetime
from typing import Any, cast

from flask import request, url_for
from werkzeug import Response

from flask_jobs.admin import requests, responses
from flask_jobs.admin.requests import current_client
from flask_jobs.admin.run_form import RunForm
from flask_jobs.admin.views import commands, queues
from flask_jobs.client import enqueuing
from flask_jobs.client.queues import job_called, read_pauses
from flask_jobs.client.run_options import RUN_OPTIONS, RunKeywords, RunOptions
from flask_jobs.model.errors import InvalidArguments, InvalidValue, NotFound
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.schedules import SCHEDULE_FIELDS
from flask_jobs.model.stats import PERIODS, Figures
from flask_jobs.model.values import typed_input, validators
from flask_jobs.model.values.annotations import Call
from flask_jobs.monitoring import command_results, gates, reports, stats
from flask_jobs.monitoring.safe_values import own_fields
from flask_jobs.monitoring.serializers import Presenter, series_data
from flask_jobs.registry.definition import Definition
from flask_jobs.schedules.api import page

_SCHEDULES_SHOWN = 10
_ORDERS: dict[str, Callable[[reports.Report], Any]] = {
    "name": lambda job: job["name"].casefold(),
    "queue": lambda job: job["queue"] or "",
    "runs": lambda job: -job["figures"]["runs"],
    "failed": lambda job: -job["figures"]["failed"],
    "duration": lambda job: -(job["figures"]["duration"]["p95"] or 0),
    "wait": lambda job: -(job["figures"]["wait"]["p95"] or 0),
}


def jobs() -> Response:
    report = reports.jobs(current_client(), requests.period())
    given = {name: requests.query(name, validators.name) for name in ("search", "queue")}
    sort = requests.query("sort", validators.choice(_ORDERS), "name")
    known = sorted({job["queue"] for job in report["jobs"]} - {None})
    matching = (
        job
        for job in report["jobs"]
        if (given["search"] or "").casefold() in job["name"].casefold()
        and given["queue"] in (None, job["queue"])
    )
    report["jobs"] = sorted(matching, key=_ORDERS[sort])
    return responses.show("jobs.html", report, given=given, sort=sort, orders=_ORDERS, queues=known)


def job(job_name: str) -> Response:
    found = _find(job_name)
    return _show(job_name, found, RunForm(found, {}) if found else None)


def submit_run(job_name: str) -> Response:
    found = job_called(current_client(), job_name)
    form = RunForm(found, request.form)
    if command := requests.form_command("pause", "resume"):
        news = queues.steer_job(found, command)
        if not any(field.text for field in form.fields):
            return responses.done(news, url_for(".job", job_name=found.name))
        responses.log(news)
        return _show(job_name, found, form, news)
    try:
        if call := form.call():
            return _enqueue(found, call, RunOptions())
    except InvalidArguments as error:
        form.error = str(error)
    return responses.refused(_show(job_name, found, form))


def api_enqueue() -> Response:
    body = requests.body()
    found = job_called(current_client(), body.pop("job", ""))
    given = {"args": body.pop("args", None) or [], "kwargs": body.pop("kwargs", None) or {}}
    args, kwargs = (
        typed_input.from_json(found.parameters.annotations, field, value)
        for field, value in validators.parse_fields(given, SCHEDULE_FIELDS).items()
    )
    if "session" in body:
        raise InvalidValue("session", "only the app's own code can give one.")
    for option in (name for name, known in RUN_OPTIONS.items() if known.takes_moment):
        # Text that starts with a year is a time. Any other is left to the option's own parser.
        if isinstance(text := body.get(option), str) and re.match(r"\s*\d{4}-", text):
            body[option] = validators.parse_value(option, text, _moment)
    return _enqueue(found, (args, kwargs), RunOptions().updated(cast(RunKeywords, body)))


def _moment(text: str) -> datetime:
    if (moment := datetime.fromisoformat(text.strip())).tzinfo is None:
        raise ValueError("give its offset too, as in 2030-01-31T09:00Z.")
    return moment


def _enqueue(found: JobInfo, call: Call, options: RunOptions) -> Response:
    checked = enqueuing.check_call(found, *call)
    [run] = enqueuing.enqueue(current_client(), found, options, [checked], is_from_app=False)
    return commands.changed(run, command_results.enqueued(run), duplicate=run.duplicate)


def _find(name: str) -> JobInfo | None:
    """None for a job that has only its figures, runs or pause left."""
    try:
        return job_called(current_client(), name)
    except NotFound:
        if stats.has_history(current_client(), name):
            return None
        raise


def _show(name: str, found: JobInfo | None, form: RunForm | None, news: str = "") -> Response:
    client, period = current_client(), requests.period()
    name = found.name if found else name
    paused = read_pauses(client)
    figures = stats.by_job(client, PERIODS[period], name).get(name, Figures())
    doc = found.doc if isinstance(found, Definition) else ""
    options = own_fields(found.options, *(f.name for f in fields(found.options))) if found else {}
    if found:
        options["limits"] = [limit.name for limit in found.options.limits] or None
    schedules, _ = page(client, job=name, limit=_SCHEDULES_SHOWN)
    data = {
        "period": period,
        "paused": gates.paused(client),
        "limits": gates.fullness(client, found.limits if found else ()),
        "job": reports.job(name, found, paused, figures) | {"doc": doc, "options": options},
        "series": series_data(stats.over_time(client, PERIODS[period], name)),
        "schedules": list(map(Presenter(client).schedule, schedules)),
    }
    return responses.show("job.html", data, news, form=form)
