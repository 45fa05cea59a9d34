"""A form that is sent twice, as by a double click, takes effect once. Both get the same answer."""

import hashlib
import json
import secrets

from flask import request

from flask_jobs import clock
from flask_jobs.admin.requests import current_client
from flask_jobs.client import nonces

FIELD = "_once"

_SECONDS = 20
"""How long a form counts as a repeat. It is also how long a repeat waits for the first answer."""
_OWNED = "flask_jobs.once"


def form_fields() -> dict[str, str]:
    """A new value for each page, or the same command from a later page would count as a repeat."""
    return {FIELD: secrets.token_urlsafe(9)}


def earlier_answer() -> list[str] | None:
    """What was passed to `keep_answer`, if this very form has just been carried out."""
    if request.method != "POST" or FIELD not in request.form or "preview" in request.form:
        return None
    sent = json.dumps([request.full_path, request.form.to_dict()])
    client, name = current_client(), f"form {hashlib.sha256(sent.encode()).hexdigest()}"
    while not nonces.use_once(client, name, _SECONDS):
        if answer := nonces.get(client, name):
            return list(json.loads(answer))
        clock.sleep(0.05)
    request.environ[_OWNED] = name
    return None


def keep_answer(*answer: str) -> None:
    if name := request.environ.pop(_OWNED, None):
        nonces.put(current_client(), name, json.dumps(answer), _SECONDS)


def release() -> None:
    """Forget a form that got no `keep_answer`, so that a refused one can be sent again at once."""
    if name := request.environ.pop(_OWNED, None):
        nonces.remove(current_client(), name)
