"""The `JOBS_*` settings, checked."""

import os
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from enum import StrEnum
from typing import Any, Self

from flask_jobs.model import limits
from flask_jobs.model.errors import InvalidValue, did_you_mean
from flask_jobs.model.options import JOB_OPTIONS
from flask_jobs.model.schedules import Fields, parse_layer
from flask_jobs.model.values import validators
from flask_jobs.timing import parse_duration, parse_zone


class Mode(StrEnum):
    """Where the runs of a web process execute."""

    TIMER = "timer"
    REQUEST = "request"
    OFF = "off"

    @classmethod
    def stored(cls, word: str | None) -> Self | None:
        """An operator's choice as it is stored."""
        return cls(word) if word else None


MODE_CHOICES = {"timer": Mode.TIMER, "request": Mode.REQUEST, "config": None}
"""The words with which an operator switches the mode, and what each means to `switch_mode`."""


def _lease(value: object) -> timedelta:
    if (lease := parse_duration(value)) < timedelta(seconds=1):
        raise ValueError(f"{value!r} is too short for a heartbeat. Give at least '1s'.")
    return lease


def _namespace(value: object) -> str:
    """It becomes part of the names of a file, a schema and tables."""
    word = str(value).strip().lower().replace("-", "_")
    if not re.fullmatch("[a-z0-9_]{1,40}", word):
        raise ValueError(f"{value!r} is not up to 40 letters, digits, - and _, such as 'blog'.")
    return word


def _queue_threads(value: object) -> dict[str, int]:
    count = validators.whole_number(0, limits.ASYNC_RUNS)
    given = validators.mapping(value).items()
    return {
        validators.name(queue): validators.parse_value(queue, most, count) for queue, most in given
    }


def _host_name(value: object) -> str:
    if len(names := validators.hosts(value if isinstance(value, list) else str(value))) > 1:
        raise ValueError(f"{value!r} is several names. A worker has one.")
    return names[0]


def _defaults(value: object) -> Fields:
    return validators.without_none(validators.parse_fields(validators.mapping(value), JOB_OPTIONS))


def _schedules(value: object) -> dict[str, Fields]:
    return {
        validators.name(name): validators.parse_value(
            name, fields, lambda f: parse_layer(validators.mapping(f))
        )
        for name, fields in validators.mapping(value).items()
    }


_PARSERS: dict[str, validators.Parser] = {
    "mode": lambda value: Mode(validators.choice(Mode)(value)),
    "threads": validators.whole_number(1, limits.THREADS),
    "async_runs": validators.whole_number(1, limits.ASYNC_RUNS),
    "timezone": lambda value: parse_zone(value).key,
    "schedules": _schedules,
    "defaults": _defaults,
    "queues": lambda value: validators.names(value) or None,
    "queue_threads": _queue_threads,
    "host_name": _host_name,
    "base_url": validators.base_url,
    "lease": _lease,
    "shutdown_timeout": parse_duration,
    "max_poll_interval": validators.positive_duration,
    "max_wait": validators.positive_duration,
    "auto_migrate": validators.flag,
    "app": validators.name,
    "namespace": _namespace,
}


@dataclass(frozen=True, slots=True)
class Settings:
    """Each field is the config key of the same name: `threads` is `JOBS_THREADS`."""

    mode: Mode = Mode.TIMER
    threads: int = 4
    async_runs: int | None = None
    timezone: str = "UTC"
    schedules: dict[str, Fields] = field(default_factory=dict)
    defaults: Fields = field(default_factory=dict)
    queues: tuple[str, ...] | None = None
    queue_threads: dict[str, int] = field(default_factory=dict)
    host_name: str = field(default_factory=lambda: socket.gethostname().lower())
    base_url: str | None = None
    lease: timedelta = timedelta(seconds=60)
    shutdown_timeout: timedelta = timedelta(seconds=25)
    max_poll_interval: timedelta | None = None
    max_wait: timedelta = timedelta(minutes=5)
    auto_migrate: bool = True
    app: str | None = None
    namespace: str | None = None

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> Self:
        _refuse_misspelt(config)
        found: dict[str, Any] = {}
        # Lambda freezes a process after each response, with whatever runs it holds.
        if os.environ.get("AWS_LAMBDA_FUNCTION_NAME"):
            found["mode"] = Mode.OFF
        for name, parser in _PARSERS.items():
            key = f"JOBS_{name.upper()}"
            if (value := read_setting(config, key)) is not None:
                found[name] = validators.parse_value(key, value, parser)
        return cls(**found)


def _refuse_misspelt(config: Mapping[str, Any]) -> None:
    """Only a near miss is refused, since the app may have a `JOBS_PER_PAGE` of its own."""
    known = [
        *map(str.upper, _PARSERS),
        "DATABASE_URL",
        "TEST_DATABASE_URL",
        "KEYS_DIR",
        "CONFIG_KEY",
    ]
    for key in config:
        name = str(key).removeprefix("JOBS_")
        if name != key and name not in known and (hint := did_you_mean(name, known, 0.85)):
            raise InvalidValue(key, "there is no such setting." + hint.replace("'", "'JOBS_", 1))


def read_setting(config: Mapping[str, Any], key: str) -> Any:
    """A config value, with an empty environment variable read as no value."""
    value = config.get(key)
    return (value.strip() or None) if isinstance(value, str) else value
