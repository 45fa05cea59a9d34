"""The queues with their figures, and pausing them or a job."""

from dataclasses import asdict

from flask import url_for
from werkzeug import Response

from flask_jobs.admin import requests, responses
from flask_jobs.client.queues import (
    Queue,
    Queues,
    job_to_pause_or_resume,
    read_pauses,
    warnings_about,
)
from flask_jobs.model import validators
from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.limits import COUNT_CAP
from flask_jobs.model.stats import PERIODS, Figures
from flask_jobs.monitoring import stats
from flask_jobs.monitoring.serializers import figures_data, pauses_data


def queues() -> Response:
    client, period = requests.current_client(), requests.period()
    paused, figures = read_pauses(client), stats.by_queue(client, PERIODS[period])
    listed = {queue.name: queue for queue in Queues(client).list()}
    shown = []
    for name in sorted({*listed, *figures}):
        queue = listed.get(name) or Queue(name, 0, 0, paused.everything)
        its = figures.get(name, Figures())
        rate = its.ended.total() / (PERIODS[period].minutes * PERIODS[period].spans)
        shown.append(asdict(queue) | {"per_minute": rate, "figures": figures_data(its)})
    data = {"period": period, "queues": shown, "paused": pauses_data(paused)}
    return responses.show("queues.html", data, depth_cap=COUNT_CAP)


def steer_queues(command: str) -> Response:
    client, body, is_pause = requests.current_client(), requests.body(), command == "pause"
    stored, given = Queues(client), body.keys() & {"queue", "job", "all"}
    warnings = []
    if given == {"queue"}:
        name = validators.parse_value("queue", body["queue"], validators.name)
        warnings = warnings_about(client, [name]) if is_pause else []
        (stored.pause if is_pause else stored.resume)(name)
        subject = f"the queue {name}"
    elif given == {"job"}:
        job = job_to_pause_or_resume(client, body["job"])
        (stored.pause_job if is_pause else stored.resume_job)(job)
        subject = f"the job {job.name}"
    elif given == {"all"} and validators.parse_value("all", body["all"], validators.flag):
        (stored.pause_all if is_pause else stored.resume_all)()
        subject = "all queues and jobs"
    else:
        raise InvalidValue("body", 'give one of "queue", "job", or "all": true.')
    if is_pause:
        news = f"Paused {subject}. {' '.join(warnings) or 'Running attempts go on to their end.'}"
    else:
        news = f"Resumed {subject}."
    return responses.done(news, url_for(".queues"), paused=pauses_data(read_pauses(client)))
