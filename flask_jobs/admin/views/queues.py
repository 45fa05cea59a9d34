"""The queues and jobs, and pausing them."""

from dataclasses import asdict

from flask import url_for
from werkzeug import Response

from flask_jobs.admin import requests, responses
from flask_jobs.client.queues import DEPTH_CAP, Queues, job_called, read_pauses
from flask_jobs.model import validators
from flask_jobs.model.errors import InvalidValue
from flask_jobs.monitoring.serializers import pauses_data


def queues() -> Response:
    client = requests.current_client()
    paused = read_pauses(client)
    known = {job.name: job for job in client.catalog.jobs.values()}
    jobs = [
        {"name": name, "queue": job.options.queue, "paused": not paused.jobs.isdisjoint(job.names)}
        for name, job in known.items()
    ]
    jobs += [
        {"name": n, "queue": None, "paused": True} for n in paused.jobs - client.catalog.jobs.keys()
    ]
    data = {
        "queues": list(map(asdict, Queues(client).list())),
        "jobs": sorted(jobs, key=lambda job: str(job["name"])),
        "paused": pauses_data(paused),
    }
    return responses.show("queues.html", data, depth_cap=DEPTH_CAP)


def steer_queues(command: str) -> Response:
    client, body, pauses = requests.current_client(), requests.body(), command == "pause"
    stored, given = Queues(client), body.keys() & {"queue", "job", "all"}
    if given == {"queue"}:
        name = validators.parse_value("queue", body["queue"], validators.name)
        (stored.pause if pauses else stored.resume)(name)
        subject = f"the queue {name}"
    elif given == {"job"}:
        (stored.pause_job if pauses else stored.resume_job)(job := job_called(client, body["job"]))
        subject = f"the job {job.name}"
    elif given == {"all"} and validators.parse_value("all", body["all"], validators.flag):
        (stored.pause_all if pauses else stored.resume_all)()
        subject = "all queues and jobs"
    else:
        raise InvalidValue("body", 'give one of "queue", "job", or "all": true.')
    news = (
        f"Paused {subject}. Running attempts go on to their end."
        if pauses
        else f"Resumed {subject}."
    )
    return responses.done(news, url_for(".queues"), paused=pauses_data(read_pauses(client)))
