"""Signed, expiring links to the status of one run."""

from datetime import timedelta
from typing import Any

from flask import Flask, url_for
from itsdangerous import BadData, URLSafeSerializer

from flask_jobs import clock
from flask_jobs.model.errors import JobsError

_SALT = "flask-jobs.run-status"
_VIEW = "run_status"


def signer(app: Flask, salt: str) -> URLSafeSerializer:
    """Signs one kind of token, with the app's key. Its former keys are still accepted."""
    if not app.secret_key:
        raise JobsError("Signed links need the app's SECRET_KEY, which is not set.")
    keys: list[Any] = [*(app.config.get("SECRET_KEY_FALLBACKS") or ()), app.secret_key]
    return URLSafeSerializer(keys, salt=salt)


def url(app: Flask, run_id: str, expires_in: timedelta, external: bool) -> str:
    # The endpoint's prefix depends on the name and nesting that the blueprint was given.
    views = app.view_functions.items()
    ours = (name for name, view in views if view.__module__.startswith("flask_jobs."))
    if (endpoint := next((name for name in ours if name.endswith(f".{_VIEW}")), None)) is None:
        raise JobsError("status_url() needs app.register_blueprint(jobs.blueprint).")
    token = signer(app, _SALT).dumps([run_id, clock.now() + expires_in.total_seconds()])
    return url_for(endpoint, token=token, _external=external or None)


def run_id_in(app: Flask, token: str) -> str | None:
    """The run that a token stands for, or None if it is forged or has expired."""
    try:
        run_id, expires_at = signer(app, _SALT).loads(token)
    except (BadData, JobsError):
        return None
    return str(run_id) if clock.now() < expires_at else None
