"""Lists of runs, one run, and the commands on them."""

from dataclasses import asdict
from typing import Any

from flask import request, url_for
from werkzeug import Response

from flask_jobs.admin import requests, responses
from flask_jobs.admin.requests import current_client
from flask_jobs.client.run import Run
from flask_jobs.client.runs import Runs, run_starting_with
from flask_jobs.client.selection import FAILURES_GROUPED, FILTERS, Command, Selection
from flask_jobs.model import typed_input, validators
from flask_jobs.model.errors import InvalidValue, NotFound
from flask_jobs.model.runs import new_id
from flask_jobs.monitoring import formatting, stats
from flask_jobs.monitoring.health import COUNT_CAP
from flask_jobs.monitoring.safe_values import plain
from flask_jobs.monitoring.serializers import Presenter
from flask_jobs.monitoring.why_waiting import why_refused, why_waiting

_GROUPS_SHOWN = 50
_MESSAGES_SHOWN = 200
_BRIEF_ARGUMENTS = 2000
"""Characters. Longer arguments are not decoded just to show their start in a list."""
_STEERS_FOR = 15
"""Seconds, which keeps a command on very many runs inside a server's time limit."""
_PAST = {Command.RETRY: "Retried", Command.CANCEL: "Cancelled", Command.DISCARD: "Discarded"}


def runs() -> Response:
    selection, presenter = _selection(), Presenter(current_client())
    found, before = selection.page(requests.page_size())
    data = {"runs": [presenter.run(run) for run in found], "before": before}
    brief = (run for run in found if len(run.record.arguments) <= _BRIEF_ARGUMENTS)
    calls = {run.id: presenter.arguments(run) for run in brief if not presenter.is_sensitive(run)}
    is_first = not request.args.get("before")
    return _show_list("runs.html", data, selection, calls=calls, is_first=is_first)


def failures() -> Response:
    selection, presenter = _selection(state="failed"), Presenter(current_client())
    groups = [
        {"failure": group.failure, "count": group.count, "latest": presenter.run(group.latest)}
        for group in selection.failure_groups(_GROUPS_SHOWN)
    ]
    return _show_list("failures.html", {"groups": groups, "among": FAILURES_GROUPED}, selection)


def confirm_all(command: str) -> Response:
    # What is enqueued while the operator reads the question is no part of the answer.
    before, selection = new_id(), _selection()
    count, may_be_more = selection.count(Command(command), COUNT_CAP)
    data = {"count": count, "may_be_more": may_be_more, "before": before}
    return responses.show("confirm.html", data, command=command, filters=selection.filters)


def steer_all(command: str) -> Response:
    _refuse_stray_filters()
    selection = _selection()
    count, is_complete = selection.apply(Command(command), _STEERS_FOR)
    filters = {name: value for name, value in selection.filters.items() if name != "failure"}
    scope = ", ".join(f"{name} {value}" for name, value in filters.items())
    news = f"{_PAST[Command(command)]} {formatting.plural(count, 'run')}{scope and f' ({scope})'}."
    if not is_complete:
        news += " More remain: repeat it to go on."
    then = url_for(".failures") if "failure" in selection.filters else url_for(".runs", **filters)
    return responses.done(news, then, count=count, complete=is_complete)


def run(run_id: str) -> Response:
    client, found = current_client(), _require(run_id)
    presenter = Presenter(client)
    latest = max(0, found.record.message_count - _MESSAGES_SHOWN)
    after = requests.query("after", validators.whole_number(0), latest)
    reason = why_waiting(client, found.record)
    data = {
        "run": presenter.run_in_full(found),
        "waiting": reason and plain(asdict(reason), is_own=True),
        "messages": presenter.messages(found, found.messages(after, _MESSAGES_SHOWN)),
    }
    return responses.show("run.html", data, after=after, step=_MESSAGES_SHOWN, applies=_applies())


def steer_run(run_id: str, command: str) -> Response:
    found, chosen = _require(run_id), Command(command)
    act = {Command.RETRY: found.retry, Command.CANCEL: found.cancel, Command.DISCARD: found.discard}
    if not act[chosen]():
        past = _PAST[chosen].lower()
        raise responses.not_done(f"The run cannot be {past}: {why_refused(chosen, found)}.")
    subject = _subject(found)
    if chosen is Command.DISCARD:
        return responses.done(f"Discarded {subject}.", url_for(".runs"))
    is_stopping = chosen is Command.CANCEL and not found.finished
    news = f"Asked {subject} to stop." if is_stopping else f"{_PAST[chosen]} {subject}."
    return _changed(found, news)


def notify(run_id: str) -> Response:
    found, body = _require(run_id), requests.body()
    topic, value = body.get("topic", ""), body.get("value")
    if not request.is_json:
        value = validators.parse_value("value", value, typed_input.json_or_text) if value else None
    if not found.notify(topic, value):
        raise responses.not_done(
            f"The run cannot be notified: its state is now {found.refresh().state}."
        )
    return _changed(found.refresh(), f"Sent {plain(topic.strip())!r} to {_subject(found)}.")


def end_wait(run_id: str) -> Response:
    found = _require(run_id)
    # The page may be old, and the run at a later wait, which the operator has not seen.
    if not found.end_wait(requests.query("step", validators.whole_number(1))):
        raise responses.not_done("The run is not at that wait now.")
    return _changed(found, f"Ended the wait of {_subject(found)}.")


def _changed(found: Run, news: str) -> Response:
    shown = Presenter(current_client()).run(found)
    return responses.done(news, url_for(".run", run_id=found.id), run=shown)


def _subject(found: Run) -> str:
    return f"run {found.id} of {formatting.job_label(found.job)}"


def _require(run_id: str) -> Run:
    client = current_client()
    if found := Runs(client).get(run_id) or run_starting_with(client, run_id):
        return found
    raise NotFound("There is no such run. It may have been pruned or discarded.")


def _selection(**fixed: str) -> Selection:
    filters = {name: request.args.get(name, "").strip() or None for name in FILTERS}
    return Selection(current_client(), filters | fixed, request.args.get("before"))


def _refuse_stray_filters() -> None:
    """A filter that was overlooked would widen a command to runs that were not meant."""
    parsers = FILTERS | {"before": validators.name}
    validators.parse_fields(request.args.to_dict(), parsers)
    sent = requests.body().keys()
    if stray := set(sent) if request.is_json else sent & parsers.keys():
        raise InvalidValue(min(stray), "filters go in the query string.")


def _applies() -> dict[str, tuple[str, ...]]:
    return {command.value: command.stages for command in Command}


def _show_list(template: str, data: dict[str, Any], selection: Selection, **more: Any) -> Response:
    client = current_client()
    narrowing = {name: value for name, value in selection.filters.items() if name != "state"}
    jobs = client.catalog.jobs.values()
    return responses.show(
        template,
        data,
        **more,
        filters=selection.filters,
        narrowing=narrowing,
        counts=None if narrowing else stats.runs_by_stage(client, COUNT_CAP),
        count_cap=COUNT_CAP,
        applies=_applies(),
        suggestions={
            "job": sorted({job.name for job in jobs}),
            "queue": sorted({job.options.queue for job in jobs}),
            "category": sorted({job.options.category for job in jobs if job.options.category}),
            "name": [],
        },
    )
