"""The config files that the app has loaded: names and keys, and never a value."""

from pathlib import Path
from typing import Any

from flask import current_app, url_for
from werkzeug import Response

from flask_jobs.admin import requests, responses
from flask_jobs.secrets import (
    ConfigError,
    ConfigFile,
    PublicKey,
    Setting,
    encrypt_loaded_section,
    loaded_files,
)


def config() -> Response:
    return responses.show("config.html", {"files": list(map(_file, loaded_files(current_app)))})


def encrypt_section() -> Response:
    body = requests.body()
    path, section = str(body.get("path", "")), str(body.get("section", ""))
    try:
        encryption = encrypt_loaded_section(current_app, path, section)
    except ConfigError as error:
        raise responses.not_done(str(error)) from None
    news = f"{Path(path).name}: {encryption.message}"
    return responses.done(news, url_for(".config"), count=encryption.count)


def _file(file: ConfigFile) -> dict[str, Any]:
    return {
        "path": str(file.path),
        "name": file.path.name,
        "problems": list(file.problems),
        "settings": _settings(file.settings),
        "keys": _keys(file.top.keys),
        "state": file.top.state,
        "sections": [
            {
                "name": section.name,
                "encrypted": section.encrypted,
                "state": section.state,
                "keys": _keys(section.keys),
                "settings": _settings(section.settings),
            }
            for section in file.sections
        ],
    }


def _keys(keys: tuple[PublicKey, ...]) -> list[dict[str, str]]:
    return [{"key": key.text, "label": key.label} for key in keys]


def _settings(settings: tuple[Setting, ...]) -> list[dict[str, Any]]:
    return [{"name": setting.name, "encrypted": setting.encrypted} for setting in settings]
