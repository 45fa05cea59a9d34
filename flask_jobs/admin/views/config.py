"""The config files that the app has loaded: names and keys, and never a value."""

from pathlib import Path

from flask import current_app, url_for
from werkzeug import Response

from flask_jobs.admin import requests, responses
from flask_jobs.secrets import ConfigError, encrypt_loaded_section, loaded_files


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
