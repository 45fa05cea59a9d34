"""The commands on one run, and on all that match some filters."""

from typing import Any

from flask import request, url_for
from werkzeug import Response

from flask_jobs.admin import requests, responses
from flask_jobs.admin.requests import current_client
from flask_jobs.admin.views import runs
from flask_jobs.client import commands
from flask_jobs.client.commands import Command, Counted
from flask_jobs.client.details import Step
from flask_jobs.client.run import Run
from flask_jobs.client.selection import FILTERS, Selection
from flask_jobs.model.errors import InvalidArguments, InvalidValue
from flask_jobs.model.values import codec, typed_input, validators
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


def confirm_notify_all(refused: dict[str, str] | None = None) -> Response:
    selection = _waiting()
    counted = commands.count(selection, Command.CANCEL)
    data = {"count": counted.runs, "before": str(counted)}
    return responses.show("notify_all.html", data, filters=selection.filters, refused=refused)


def notify_all() -> Response:
    _refuse_stray_filters("value")
    selection, counted = _waiting(), requests.query("before", _counted)
    try:
        value = _value()
    except InvalidValue as error:
        if requests.wants_json():
            raise
        return responses.refused(confirm_notify_all(_as_typed(error)))
    topic = selection.filters["waiting_for"]
    applied = commands.notify(selection, topic, value, counted, _APPLY_FOR)
    news, then = command_results.describe_notified(applied), url_for(".runs", **selection.filters)
    return responses.done(news, then, **reports.applied(applied))


def confirm_retry_from(run_id: str) -> Response:
    found, presenter = _as_seen(run_id), Presenter(current_client())
    if not (repeated := _repeated(found)):
        raise InvalidValue("from_step", "give the name of a step.")
    data = {"run": presenter.run(found), "repeats": presenter.steps_in_brief(found, repeated)}
    return responses.show("retry_from.html", data)


def steer_run(run_id: str, command: str) -> Response:
    found, chosen = _as_seen(run_id), Command(command)
    if chosen is Command.RETRY and (repeated := _repeated(found)):
        return _retry_from(found, repeated)
    brings_forward = command_results.brings_forward(chosen, found.state)
    applied = commands.apply_to_runs(current_client(), chosen, [found.id], requests.version())
    if not applied.total:
        raise _refusal(chosen, _as_seen(run_id))
    subject = _subject(found)
    if chosen is Command.DISCARD:
        return responses.done(f"Discarded {subject}.", url_for(".runs"))
    found.refresh()
    if brings_forward:
        return changed(found, f"Brought {subject} forward.")
    done = f"{PAST[chosen].title()} {subject}."
    return changed(found, f"Asked {subject} to stop." if applied.stopping else done)


def notify(run_id: str) -> Response:
    found, body = _as_seen(run_id), requests.body()
    topic = body.get("topic", "")
    # The page names the wait by its number, since the topic that it shows may be masked.
    if number := requests.query("step", validators.whole_number(1)):
        topic = next((step.name for step in found.steps() if step.number == number), topic)
    try:
        value = _value()
    except InvalidValue as error:
        # Only a run that is still at that wait has the form on its page.
        if requests.wants_json() or number != found.record.at_step:
            raise
        return responses.refused(runs.show_run(found, _as_typed(error)))
    is_in_time = found.notify(topic, value, once=body.get("once"))
    if found.refresh().finished and not is_in_time:
        raise responses.not_done(f"The run cannot be notified: its state is now {found.state}.")
    return changed(found, notified(_subject(found), is_in_time=is_in_time))


def end_wait(run_id: str) -> Response:
    found = _as_seen(run_id)
    if not found.end_wait(requests.query("step", validators.whole_number(1))):
        raise responses.not_done("The run is not at that wait now.")
    return changed(found, f"Ended the wait of {_subject(found)}.")


def changed(found: Run, news: str, **more: object) -> Response:
    """The answer to a command that has made or changed one run."""
    shown = Presenter(current_client()).run(found)
    return responses.done(news, url_for(".run", run_id=found.id), run=shown, **more)


def _as_seen(run_id: str) -> Run:
    """Every command on one run gets it from here, and so acts only on what its page showed."""
    found = runs.require(run_id)
    # This comes ahead of any other refusal. The handle checks again, under the run's lock.
    requests.require_version(found.version, f"The run (its state is {found.state})")
    return found.as_seen(requests.version())


def _refusal(command: Command, found: Run) -> Exception:
    reason = why_refused(current_client(), command, found)
    return responses.not_done(f"The run cannot be {PAST[command]}: {reason}.")


def _repeated(found: Run) -> list[Step]:
    """Empty if no step is asked for. A page gives its number, since its name may be masked."""
    step = requests.query("step", validators.whole_number(1))
    if (name := requests.body().get("from_step", request.args.get("from_step"))) is not None:
        step = validators.parse_value("from_step", name, validators.name)
    return command_results.repeated_from(current_client(), found, step) if step else []


def _retry_from(found: Run, repeated: list[Step]) -> Response:
    repeats = Presenter(current_client()).steps_in_brief(found, repeated)
    if not found.retry(from_step=repeated[0]):
        raise _refusal(Command.RETRY, found)
    news = f"Retried {_subject(found)} from the step {repeats[0]['name']!r}."
    return changed(found, news, repeats=repeats)


def _waiting() -> Selection:
    if "waiting_for" not in (selection := runs.selection()).filters:
        raise InvalidValue("waiting_for", "give the topic that the runs wait for.")
    return selection


def _value() -> Any:
    """That of a notification. In a form it is JSON, or else text."""
    given = requests.body().get("value")
    try:
        value = given if request.is_json else typed_input.json_or_text(given) if given else None
        codec.encode(value, "the value")
    except (ValueError, InvalidArguments) as error:
        raise InvalidValue("value", str(error)) from None
    return value


def _as_typed(error: InvalidValue) -> dict[str, str]:
    return {"text": requests.body()["value"], "problem": error.problem}


def _subject(found: Run) -> str:
    return f"run {found.id} of {formatting.job_label(found.job)}"


def _counted(before: str) -> Counted | None:
    """`before` is what `confirm_all` gave, or else just the id of a run."""
    return Counted.parse(before) if "_" in before else None


def _refuse_stray_filters(*fields: str) -> None:
    """A filter that was overlooked would widen a command to runs that were not meant."""
    parsers = dict.fromkeys([*FILTERS, "before"], validators.name)
    validators.parse_fields(request.args.to_dict(), parsers)
    sent = requests.body().keys() - fields
    if stray := set(sent) if request.is_json else sent & parsers.keys():
        raise InvalidValue(min(stray), "filters go in the query string.")
