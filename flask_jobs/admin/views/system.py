"""The pages about the system as a whole: the overview, the workers and the config files."""

from pathlib import Path

from flask import current_app, url_for
from werkzeug import Response

from flask_jobs.admin import requests, responses
from flask_jobs.model.settings import MODE_CHOICES
from flask_jobs.model.values import validators
from flask_jobs.monitoring import reports
from flask_jobs.secrets import ConfigError, encrypt_loaded_section, loaded_files


def overview() -> Response:
    report = reports.overview(requests.current_client(), requests.period())
    return responses.show("overview.html", report)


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


def config() -> Response:
    files = [file.as_json() for file in loaded_files(current_app)]
    return responses.show("config.html", {"files": files})


def encrypt_section() -> Response:
    body = requests.body()
    path, section = str(body.get("path", "")), str(body.get("section", ""))
    try:
        encryption = encrypt_loaded_section(current_app, path, section)
    except ConfigError as error:
        raise responses.not_done(str(error)) from None
    news = f"{Path(path).name}: {encryption.message}"
    return responses.done(news, url_for(".config"), count=encryption.count)
