"""The list of schedules, the form for one, and the commands on them."""

from functools import cache
from zoneinfo import available_timezones

from flask import request, url_for
from werkzeug import Response

from flask_jobs.admin import rendering, requests, responses
from flask_jobs.admin.requests import current_client
from flask_jobs.admin.schedule_form import ScheduleForm
from flask_jobs.admin.views import commands
from flask_jobs.model.errors import InvalidArguments, InvalidValue
from flask_jobs.model.runs import new_id
from flask_jobs.model.schedules import SCHEDULE_FIELDS, Fields
from flask_jobs.model.values import validators
from flask_jobs.monitoring import command_results, formatting, reports, stats, unmasking
from flask_jobs.monitoring.missing_jobs import refuse_if_gone
from flask_jobs.monitoring.safe_values import own_fields
from flask_jobs.monitoring.serializers import Presenter
from flask_jobs.schedules.api import Schedules, page
from flask_jobs.schedules.schedule import Schedule

_AFTER_PAUSE = "Runs that it has made go on, and so do their retries. To hold those, pause its job."


def schedules() -> Response:
    given = {name: requests.query(name, validators.name) for name in ("search", "job", "after")}
    found, after = page(
        current_client(), limit=requests.page_size(), **validators.without_none(given)
    )
    client = current_client()
    if requests.wants_json():
        return rendering.as_json({"schedules": reports.schedules(client, found), "after": after})
    data = {"schedules": list(map(Presenter(client).schedule, found)), "after": after}
    return responses.show(
        "schedules.html", data, given=given, recent=stats.latest_runs(client, found)
    )


def schedule(schedule_name: str) -> Response:
    known = _schedules().require(schedule_name)
    return _show_form(_form_of(known), known, known)


def new_schedule() -> Response:
    form = ScheduleForm.blank(current_client().settings.timezone, request.args.get("job", ""))
    return _show_form(form, None, None)


def submit_new_schedule() -> Response:
    form = ScheduleForm.posted(request.form)
    name = form.texts["name"] or form.texts["job"]
    if _schedules().get(name):
        form.refuse(InvalidValue("name", f"there is already a schedule called {name!r}."))
    return _submit(form, name, None, is_preview="preview" in request.form)


def submit_schedule(schedule_name: str) -> Response:
    known = _schedules().require(schedule_name)
    form = ScheduleForm.posted(request.form)
    if command := requests.form_command("pause", "resume", "run"):
        if form.has_changes:
            return _steer_beside_edits(known, command, form)
        return steer_schedule(known.name, command)
    form.merge_stored(_form_of(known))
    return _submit(form, known.name, known, is_preview="preview" in request.form)


def api_save_schedule(schedule_name: str) -> Response:
    known = _schedules().get(schedule_name)
    return _save(schedule_name, _unmasked(requests.body(), known), known)


def steer_schedule(schedule_name: str, command: str) -> Response:
    known = _schedules().require(schedule_name)
    if command != "pause":  # Whatever it has become, that is safe.
        _require_as_seen(known)
    if command == "delete":
        _schedules().delete(known.name)
        return responses.done(f"Deleted the schedule {known.name}.", url_for(".schedules"))
    if command == "run":
        return _run_now(known)
    changed, news, advice = _steer(known, command)
    then = url_for(".schedule", schedule_name=known.name)
    return responses.done(news, then, advice, schedule=_in_full(changed))


def confirm_backfill(schedule_name: str) -> Response:
    known, problem = _schedules().require(schedule_name), None
    data: reports.Report = {"count": None}
    typed = {name: request.args.get(name, "").strip() for name in ("start", "end")}
    try:
        data = reports.backfill(current_client(), known, **typed)
    except InvalidValue as error:
        if requests.wants_json():
            raise
        problem = error if request.args else None
    shown = {"schedule": _in_full(known)} | data
    page = responses.show("backfill.html", shown, typed=typed, problem=problem)
    return responses.refused(page) if problem else page


def backfill(schedule_name: str) -> Response:
    known, given = _schedules().require(schedule_name), request.args.to_dict() | requests.body()
    _require_as_seen(known)
    refuse_if_gone(current_client(), known, {})
    made = _schedules().backfill(known, given.get("start", ""), given.get("end", ""))
    news = f"Queued {formatting.plural(len(made), 'run')} for past slots of {known.name}."
    return responses.done(news, url_for(".runs", schedule=known.name), count=len(made))


def _require_as_seen(known: Schedule) -> None:
    version = Presenter(current_client()).schedule(known)["version"]
    requests.require_version(version, f"The schedule {known.name}")


def _steer(known: Schedule, command: str) -> tuple[Schedule, str, str]:
    """Returns the schedule as it is now, what was done, and advice."""
    stored, name = _schedules(), known.name
    if known.retired:
        raise responses.not_done(f"{name} is no longer declared. Edit it to keep it, or delete it.")
    if command == "resume":
        refuse_if_gone(current_client(), known, {})
    past, act, advice = {
        "pause": ("Paused", stored.pause, _AFTER_PAUSE),
        "resume": ("Resumed", stored.resume, ""),
        "reset": ("Reset", stored.reset, ""),
    }[command]
    return act(name), f"{past} the schedule {name}.", advice


def _steer_beside_edits(known: Schedule, command: str, form: ScheduleForm) -> Response:
    """The edits stay in the form, unsaved."""
    if command == "run":
        news = "Nothing was run, because your changes below are not saved. Save them first."
    else:
        known, news, _ = _steer(known, command)
        responses.log(news)
        form.set_enabled(known.enabled)
        news += " Your changes below are not saved yet." if form.has_changes else ""
    return _submit(form, known.name, known, is_preview=True, news=news)


def _run_now(known: Schedule) -> Response:
    refuse_if_gone(current_client(), known, {})
    try:
        run = _schedules().run_now(known.name)
    except InvalidArguments as error:
        if requests.wants_json() or not known.on:
            raise
        return responses.redirect_with_notice(str(error), url_for(".job", job_name=known.job))
    return commands.changed(run, command_results.ran_now(run))


def _form_of(known: Schedule) -> ScheduleForm:
    client = current_client()
    job = client.catalog.jobs.get(known.job)
    given = own_fields(job.options, *job.given.keys() & SCHEDULE_FIELDS.keys()) if job else {}
    shown = Presenter(client).schedule(known)
    return ScheduleForm.of(shown, given, has_custom_trigger=_has_custom_trigger(known))


def _submit(
    form: ScheduleForm, name: str, known: Schedule | None, *, is_preview: bool, news: str = ""
) -> Response:
    changes, preview = form.changes(), None
    if known and known.retired:  # It is shown as off, whatever its fields say.
        changes["enabled"] = bool(form.texts["enabled"])
    try:
        # The slots can be previewed while the name is still wrong.
        if not form.errors.keys() - {"name"}:
            changes = _unmasked(changes, known)
            if not (is_preview or form.errors):
                return _save(name, changes, known)
            # Previewed under a free name, a new schedule takes nothing over from an existing one.
            subject = known.name if known else new_id()
            changes["enabled"] = True
            preview = _schedules().preview(subject, **changes)
    except InvalidValue as error:
        form.refuse(error)
    response = _show_form(form, known, preview, news)
    response.status_code = 200 if is_preview else 422
    return response


def _save(name: str, changes: Fields, known: Schedule | None) -> Response:
    refuse_if_gone(current_client(), known, changes)
    stored, given = _schedules(), list(changes)
    # Resuming drops the edit that paused it, where saving would leave one that says "enabled".
    resumes = known and not known.retired and changes.get("enabled") is True
    if resumes:
        changes = {field: value for field, value in changes.items() if field != "enabled"}
    saved = stored.save(name, **changes)
    if resumes:
        saved = stored.resume(name)
    news = f"Added the schedule {saved.name}."
    if known:
        changed = [f for f in given if repr(getattr(saved, f)) != repr(getattr(known, f))]
        news = f"Saved the schedule {saved.name} ({', '.join(changed) or 'no change'})."
    then = url_for(".schedule", schedule_name=saved.name)
    return responses.done(news, then, schedule=_in_full(saved))


def _unmasked(changes: Fields, known: Schedule | None) -> Fields:
    return unmasking.with_real_arguments(current_client(), changes, known)


def _show_form(
    form: ScheduleForm, known: Schedule | None, preview: Schedule | None, news: str = ""
) -> Response:
    jobs = {job.name: job for job in current_client().catalog.jobs.values()}
    recent = stats.latest_runs(current_client(), [known])[known.name] if known else []
    data = {
        "schedule": known and _in_full(known),
        "upcoming": Presenter(current_client()).upcoming(preview) if preview else [],
    }
    return responses.show(
        "schedule.html",
        data,
        news,
        form=form,
        version=request.form.get("version"),
        is_edited=request.method == "POST",
        recent=recent,
        preview=preview and {"when": preview.describe(), "timezone": preview.timezone},
        has_custom_trigger=_has_custom_trigger(known),
        signatures={n: ", ".join(jobs[n].parameters.signature.parameters) for n in sorted(jobs)},
        zones=_zones(),
    )


def _has_custom_trigger(known: Schedule | None) -> bool:
    return bool(known and known.record.rule().custom)


def _in_full(known: Schedule) -> reports.Report:
    return reports.schedules(current_client(), [known])[0]


def _schedules() -> Schedules:
    return Schedules(current_client())


@cache
def _zones() -> list[str]:
    return ["UTC", *sorted(zone for zone in available_timezones() if "/" in zone)]
