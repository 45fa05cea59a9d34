"""The commands on one run, and on all that match some filters."""

from flask import request, url_for
from werkzeug import Response

from flask_jobs.admin import requests, responses
from flask_jobs.admin.requests import current_client
from flask_jobs.admin.views import runs
from flask_jobs.client import commands
from flask_jobs.client.commands import Command, Counted
from flask_jobs.client.run import Run
from flask_jobs.client.selection import FILTERS
from flask_jobs.model import codec, typed_input, validators
from flask_jobs.model.errors import InvalidArguments, InvalidValue
from flask_jobs.monitoring import command_results, formatting, reports
from flask_jobs.monitoring.command_results import PAST, notified, why_refused
from flask_jobs.monitoring.serializers import Presenter

_GROUPS_NAMED = 5
_APPLY_FOR = 15
"""Seconds after which a command on many runs stops, before the server would time it out."""


def confirm_all(command: str) -> Response:
    selection = runs.selection()
    state = selection.filters.get("state", "failed" if command == Command.RETRY else None)
    is_on_failures = state == "failed" or "failure" in selection.filters
    failures = reports.failures(selection, _GROUPS_NAMED) if is_on_failures else None
    counted = commands.count(selection, Command(command))
    return responses.show(
        "confirm.html",
        {"count": counted.runs, "may_be_more": False, "before": str(counted)},
        command=command,
        filters=selection.filters,
        failures=failures,
        brings_forward=command_results.brings_forward(Command(command), state),
    )


def steer_all(command: str) -> Response:
    _refuse_stray_filters()
    selection, chosen = runs.selection(), Command(command)
    applied = commands.apply(selection, chosen, requests.query("before", _counted), _APPLY_FOR)
    filters = {name: value for name, value in selection.filters.items() if name != "failure"}
    news = command_results.describe(current_client(), chosen, applied, filters)
    then = url_for(".failures") if "failure" in selection.filters else url_for(".runs", **filters)
    return responses.done(news, then, **reports.applied(applied))


def steer_run(run_id: str, command: str) -> Response:
    found, chosen = runs.require(run_id), Command(command)
    brings_forward = command_results.brings_forward(chosen, found.state)
    if not chosen.apply_to(found):
        reason = why_refused(current_client(), chosen, found)
        raise responses.not_done(f"The run cannot be {PAST[chosen]}: {reason}.")
    subject = _subject(found)
    if chosen is Command.DISCARD:
        return responses.done(f"Discarded {subject}.", url_for(".runs"))
    if brings_forward:
        return changed(found, f"Brought {subject} forward.")
    is_stopping = chosen is Command.CANCEL and not found.finished
    news = f"Asked {subject} to stop." if is_stopping else f"{PAST[chosen].title()} {subject}."
    return changed(found, news)


def notify(run_id: str) -> Response:
    found, body = runs.require(run_id), requests.body()
    topic, value = body.get("topic", ""), body.get("value")
    # The page names the wait by its number, since the topic that it shows may be masked.
    if number := requests.query("step", validators.whole_number(1)):
        topic = next((step.name for step in found.steps() if step.number == number), topic)
    if not request.is_json:
        try:
            value = typed_input.json_or_text(value) if value else None
            codec.encode(value, "the value")
        except (ValueError, InvalidArguments) as error:
            # Only a run that is still at that wait has the form on its page.
            if requests.wants_json() or number != found.record.at_step:
                raise InvalidValue("value", str(error)) from None
            page = runs.show_run(found, {"text": body["value"], "problem": str(error)})
            page.status_code = 422
            return page
    is_in_time = found.notify(topic, value)
    if found.refresh().finished and not is_in_time:
        raise responses.not_done(f"The run cannot be notified: its state is now {found.state}.")
    return changed(found, notified(_subject(found), is_in_time=is_in_time))


def end_wait(run_id: str) -> Response:
    found = runs.require(run_id)
    # The page may be old, and the run at a later wait, which the operator has not seen.
    if not found.end_wait(requests.query("step", validators.whole_number(1))):
        raise responses.not_done("The run is not at that wait now.")
    return changed(found, f"Ended the wait of {_subject(found)}.")


def changed(found: Run, news: str, **more: object) -> Response:
    """The answer to a command that has made or changed one run."""
    shown = Presenter(current_client()).run(found)
    return responses.done(news, url_for(".run", run_id=found.id), run=shown, **more)


def _subject(found: Run) -> str:
    return f"run {found.id} of {formatting.job_label(found.job)}"


def _counted(before: str) -> Counted | None:
    """`before` is what `confirm_all` gave, or else just the id of a run."""
    return Counted.parse(before) if "_" in before else None


def _refuse_stray_filters() -> None:
    """A filter that was overlooked would widen a command to runs that were not meant."""
    parsers = dict.fromkeys([*FILTERS, "before"], validators.name)
    validators.parse_fields(request.args.to_dict(), parsers)
    sent = requests.body().keys()
    if stray := set(sent) if request.is_json else sent & parsers.keys():
        raise InvalidValue(min(stray), "filters go in the query string.")
