"""The live workers, and the switch between timer and request mode."""

from flask import url_for
from werkzeug import Response

from flask_jobs.admin import requests, responses
from flask_jobs.model import validators
from flask_jobs.model.settings import MODE_CHOICES
from flask_jobs.monitoring import reports


def workers() -> Response:
    client = requests.current_client()
    data = {"workers": reports.live_workers(client)} | reports.modes(client)
    return responses.show("workers.html", data)


def switch_mode() -> Response:
    word = validators.parse_value(
        "mode", requests.body().get("mode"), validators.choice(MODE_CHOICES)
    )
    mode = MODE_CHOICES[word]
    requests.current_client().switch_mode(mode)
    news = f"Switched to the {mode} mode." if mode else "Switched back to JOBS_MODE."
    return responses.done(news, url_for(".workers"), **reports.modes(requests.current_client()))
