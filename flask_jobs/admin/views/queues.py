"""The queues with their figures, and pausing them or a job."""

from flask import url_for
from werkzeug import Response

from flask_jobs.admin import requests, responses
from flask_jobs.client.queues import (
    Queues,
    job_to_pause_or_resume,
    read_pauses,
)
from flask_jobs.model import validators
from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.limits import COUNT_CAP
from flask_jobs.monitoring import reports, stats
from flask_jobs.monitoring.serializers import pauses_data


def queues() -> Response:
    report = reports.queues(requests.current_client(), requests.period())
    return responses.show("queues.html", report, depth_cap=COUNT_CAP)


def steer_queues(command: str) -> Response:
    client, body, is_pause = requests.current_client(), requests.body(), command == "pause"
    stored, given = Queues(client), body.keys() & {"queue", "job", "all"}
    if given == {"queue"}:
        name = validators.parse_value("queue", body["queue"], validators.name)
        warnings = stats.queue_warnings(client, [name]) if is_pause else []
        (stored.pause if is_pause else stored.resume)(name)
        news = _news(command, f"the queue {name}", *warnings)
    elif given == {"job"}:
        news = steer_job(job_to_pause_or_resume(client, body["job"]), command)
    elif given == {"all"} and validators.parse_value("all", body["all"], validators.flag):
        (stored.pause_all if is_pause else stored.resume_all)()
        news = _news(command, "all queues and jobs")
    else:
        raise InvalidValue("body", 'give one of "queue", "job", or "all": true.')
    return responses.done(news, url_for(".queues"), paused=pauses_data(read_pauses(client)))


def steer_job(job: JobInfo, command: str) -> str:
    """Pause or resume a job, and say so."""
    stored = Queues(requests.current_client())
    (stored.pause_job if command == "pause" else stored.resume_job)(job)
    return _news(command, f"the job {job.name}")


def _news(command: str, subject: str, advice: str = "Running attempts go on to their end.") -> str:
    return f"Paused {subject}. {advice}" if command == "pause" else f"Resumed {subject}."
