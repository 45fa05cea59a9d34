"""The live workers, and the switch between timer and request mode."""

from typing import Any

from flask import url_for
from werkzeug import Response

from flask_jobs.admin import requests, responses
from flask_jobs.model import codec, validators
from flask_jobs.model.settings import MODE_CHOICES
from flask_jobs.monitoring import stats
from flask_jobs.monitoring.safe_values import iso


def workers() -> Response:
    client = requests.current_client()
    data = {
        "workers": list(map(_worker, stats.worker_states(client))),
        "configured_mode": client.settings.mode,
        "switched_mode": client.switched_mode(),
    }
    return responses.show("workers.html", data)


def switch_mode() -> Response:
    word = validators.parse_value(
        "mode", requests.body().get("mode"), validators.choice(MODE_CHOICES)
    )
    mode = MODE_CHOICES[word]
    requests.current_client().switch_mode(mode)
    news = f"Switched to the {mode} mode." if mode else "Switched back to JOBS_MODE."
    return responses.done(news, url_for(".workers"))


def _worker(state: stats.WorkerState) -> dict[str, Any]:
    worker = state.record
    fields = ("id", "host", "pid", "kind", "activity", "release", "threads", "abandoned")
    return {name: getattr(worker, name) for name in fields} | {
        "busy": state.busy,
        "late": state.is_late,
        "queues": codec.decode(worker.queues),
        "started_at": iso(worker.started_at),
        "seen_at": iso(worker.seen_at),
    }
