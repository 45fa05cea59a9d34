"""What is open to the holder of a token: a run's status, health, metrics and the tick."""

from importlib.util import find_spec

from flask import current_app, request
from werkzeug import Response

from flask_jobs.admin import rendering, requests
from flask_jobs.admin.errors import RequestError
from flask_jobs.admin.requests import current_client
from flask_jobs.client import nonces, status_links
from flask_jobs.client.details import LOG
from flask_jobs.client.runs import Runs
from flask_jobs.hosts import standalone
from flask_jobs.model.values import validators
from flask_jobs.monitoring import gates, reports
from flask_jobs.monitoring.health import read_status
from flask_jobs.monitoring.serializers import Presenter

TICK_EVERY = 5
"""Seconds from one tick by URL to the next that is accepted."""
_TICK_CLAIMS_FOR = 20
_MESSAGES_READ = 1000


def run_status(token: str) -> Response:
    client = current_client()
    if (run_id := status_links.run_id_in(current_app, token)) is None:
        raise RequestError(403, "No way in", "This status link is not valid, or has expired.")
    if (run := Runs(client).get(run_id)) is None:
        raise RequestError(404, "Not found", "There is no such run. It may have been pruned.")
    presenter = Presenter(client)
    after = requests.query("after", validators.whole_number(0), 0)
    messages = presenter.messages(run, run.messages(after, _MESSAGES_READ))
    last = messages[-1]["id"] if messages else after
    return rendering.as_json(
        {
            "state": run.state,
            "finished": run.finished,
            "progress": presenter.run(run)["progress"],
            "children": presenter.children(run),
            "messages": [
                {name: message[name] for name in ("id", "at", "kind", "data", "attempt", "step")}
                for message in messages
                if message["kind"] != LOG
            ],
            "after": last,
            "more": bool(messages) and last < run.record.message_count,
        }
    )


def health() -> Response:
    status = read_status(current_client())
    response = rendering.as_json(
        {
            "status": "ok" if status.is_healthy else "down",
            "workers": len(status.workers),
            "paused": gates.paused(current_client()),
            "problems": list(map(reports.problem, status.problems)),
        }
    )
    response.status_code = 200 if status.is_healthy else 503
    return response


def metrics() -> Response:
    if find_spec("prometheus_client") is None:
        text = 'Metrics need an extra. In a clone of Flask-Jobs, run: pip install ".[metrics]"'
        raise RequestError(501, "No metrics", text)
    from flask_jobs.admin.metrics import exposition

    return exposition(current_client())


def tick() -> Response:
    client = current_client()
    if request.method == "HEAD":
        return rendering.as_json({})
    if not nonces.use_once(client, "tick by URL", TICK_EVERY):
        response = rendering.as_json({"error": f"The last tick began under {TICK_EVERY} s ago."})
        response.status_code = 429
        response.headers["Retry-After"] = str(TICK_EVERY)
        return response
    standalone.tick(client, claim_for=_TICK_CLAIMS_FOR)
    return rendering.as_json({"status": "ok"})
