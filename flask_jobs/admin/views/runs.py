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
from flask_jobs.model import validators
from flask_jobs.model.errors import InvalidValue, NotFound
from flask_jobs.model.limits import COUNT_CAP
from flask_jobs.monitoring import stats
from flask_jobs.monitoring.serializers import Presenter

_GROUPS_SHOWN = 200
_MESSAGES_SHOWN = 200
_BRIEF_ARGUMENTS = 2000
"""Characters. Longer arguments are not decoded just to show their start in a list."""
_SHORTEST_ID = 8
"""A shorter search, such as "beef" or "2030", is not taken for the start of an id."""
_APPLIES = {command.value: command.stages for command in Command}


def runs() -> Response:
    chosen, presenter = selection(), Presenter(current_client())
    if not requests.wants_json() and (meant := _run_meant_by(chosen.filters.get("search", ""))):
        return redirect(url_for(".run", run_id=meant.id))
    found, before = chosen.page(requests.page_size())
    data = {"runs": [presenter.run(run) for run in found], "before": before}
    brief = (run for run in found if len(run.record.arguments) <= _BRIEF_ARGUMENTS)
    calls = {run.id: presenter.arguments(run) for run in brief if not presenter.is_sensitive(run)}
    is_first = not request.args.get("before")
    return _show_list("runs.html", data, chosen, calls=calls, is_first=is_first)


def failures() -> Response:
    chosen = selection(state="failed")
    return _show_list("failures.html", failures_data(chosen, _GROUPS_SHOWN), chosen)


def failures_data(chosen: Selection, limit: int) -> dict[str, Any]:
    presenter, found = Presenter(current_client()), chosen.failures(limit)
    groups = [
        {
            "failure": group.failure,
            "count": group.runs,
            "texts_differ": bool(group.has_several_texts),
            "latest": presenter.run(latest),
        }
        for group, latest in found.largest
    ]
    return {"groups": groups, "group_count": found.groups, "among": found.runs}


def run(run_id: str) -> Response:
    client, found = current_client(), require(run_id)
    presenter = Presenter(client)
    latest = max(0, found.record.message_count - _MESSAGES_SHOWN)
    after = requests.query("after", validators.whole_number(0), latest)
    reason = presenter.waiting(found)
    data = {
        "run": presenter.run_in_full(found),
        "waiting": reason and {"text": reason.text, "runs": reason.runs},
        "messages": presenter.messages(found, found.messages(after, _MESSAGES_SHOWN)),
    }
    return responses.show(
        "run.html",
        data,
        after=after,
        step=_MESSAGES_SHOWN,
        applies=_APPLIES,
        awaited=presenter.links(reason.runs if reason else []),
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
        return require(search) if len(search) >= _SHORTEST_ID else None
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
