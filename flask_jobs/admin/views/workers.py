"""The live workers, and the switch between timer and request mode."""

from typing import Any

from flask import url_for
from werkzeug import Response

from flask_jobs.admin import incoming, responses
from flask_jobs.client import modes
from flask_jobs.client.presenting import iso, plain
from flask_jobs.model import codec, values
from flask_jobs.model.fleet import WorkerRecord
from flask_jobs.store import browsing
from flask_jobs.store.workers import live


def workers() -> Response:
    client = incoming.current_client()
    busy = client.database.read(browsing.running_by_worker)
    data = {
        "workers": [_worker(w, busy.get(w.id, 0)) for w in client.database.read(live)],
        "configured_mode": client.settings.mode,
        "switched_mode": modes.switched_mode(client),
    }
    return responses.show("workers.html", data)


def switch_mode() -> Response:
    word = values.parse_value("mode", incoming.body().get("mode"), values.choice(modes.CHOICES))
    modes.switch_mode(incoming.current_client(), mode := modes.CHOICES[word])
    news = f"Switched to the {mode} mode." if mode else "Switched back to JOBS_MODE."
    return responses.done(news, url_for(".workers"))


def _worker(worker: WorkerRecord, busy: int) -> dict[str, Any]:
    fields = ("id", "host", "pid", "kind", "activity", "release", "threads", "abandoned")
    return {name: getattr(worker, name) for name in fields} | {
        "busy": busy,
        "queues": plain(codec.decode(worker.queues)),
        "started_at": iso(worker.started_at),
        "seen_at": iso(worker.seen_at),
    }
