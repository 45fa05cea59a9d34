"""The queues with their figures, and pausing them or a job."""

from flask import request, url_for
from werkzeug import Response

from flask_jobs.admin import requests, responses
from flask_jobs.client.queues import Queues, Until, job_to_pause_or_resume
from flask_jobs.masking import mask
from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.limits import COUNT_CAP
from flask_jobs.model.values import validators
from flask_jobs.monitoring import gates, reports, stats


def queues() -> Response:
    report = reports.queues(requests.current_client(), requests.period())
    return responses.show("queues.html", report, depth_cap=COUNT_CAP)


def steer_queues(command: str) -> Response:
    client, body, is_pause = requests.current_client(), requests.body(), command == "pause"
    if not request.is_json:  # A form's blank field is left out.
        body = {name: text for name, text in body.items() if text.strip()}
    stored, given = Queues(client), body.keys() & {"queue", "job", "key", "all"}
    if (until := gates.end_of_pause(client, body.get("until"))) and not is_pause:
        raise InvalidValue("until", "it goes only with a pause.")
    requests.require_version(gates.paused(client)["version"], "What is paused")
    if given == {"queue"}:
        name = validators.parse_value("queue", body["queue"], validators.name)
        warnings = stats.queue_warnings(client, [name]) if is_pause else []
        is_changed = stored.pause(name, until=until) if is_pause else stored.resume(name)
        news = " ".join([_news(command, f"the queue {name}", is_changed), *warnings])
    elif given in ({"job"}, {"job", "key"}):
        key = validators.parse_value("key", body["key"], validators.key) if "key" in given else ""
        news = steer_job(job_to_pause_or_resume(client, body["job"]), command, key, until)
    elif given == {"all"} and validators.parse_value("all", body["all"], validators.flag):
        is_changed = stored.pause_all(until=until) if is_pause else stored.resume_all()
        news = _news(command, "all queues and jobs", is_changed)
    else:
        raise InvalidValue("body", 'give one of "queue", "job" with any "key", or "all": true.')
    return responses.done(news, url_for(".queues"), paused=gates.paused(client))


def steer_job(job: JobInfo, command: str, key: str = "", until: Until = None) -> str:
    """Pause or resume a job or one key of it, and say so."""
    stored, is_pause = Queues(requests.current_client()), command == "pause"
    is_changed = stored.pause_job(job, key, until) if is_pause else stored.resume_job(job, key)
    part = f"the key {mask(key)} of " if key else ""
    return _news(command, f"{part}the job {job.name}", is_changed)


def _news(command: str, subject: str, is_changed: bool) -> str:
    if command == "resume":
        return f"Resumed {subject}." if is_changed else f"There was no pause of {subject}."
    if not is_changed:
        return f"There is already a pause of {subject}, which lasts at least as long."
    return f"Paused {subject}. Running attempts go on to their end."
