"""Full URLs into the admin blueprint, made outside any request."""

from urllib.parse import urlsplit

from flask import Flask
from werkzeug.exceptions import BadHost

from flask_jobs.admin import tokens
from flask_jobs.admin.blueprint import AdminBlueprint
from flask_jobs.admin.tokens import Scope
from flask_jobs.model.errors import InvalidValue, JobsError
from flask_jobs.model.values import validators

_VIEWS = {Scope.TICK: ["tick"], Scope.MONITOR: ["health", "metrics"], Scope.API: ["api_overview"]}


def admin_link(app: Flask, base_url: str | None = None) -> str:
    """A link into the admin pages of an app with no guard, for one use within five minutes."""
    if app.extensions["jobs"].catalog.guards:
        raise JobsError(
            "This app's admin_guard decides who gets in, and no link bypasses it. "
            f"Sign in to the app, then open {_url(app, 'overview', base_url)}"
        )
    return _url(app, "enter", base_url, token=tokens.new_link(app))


def opened_by(app: Flask, scope: Scope, base_url: str | None = None) -> list[str]:
    """The URLs that a scope's token opens."""
    return [_url(app, view, base_url) for view in _VIEWS[scope]]


def _mounted(app: Flask) -> str:
    """The name that the blueprint is registered under."""
    for name, blueprint in app.blueprints.items():
        if isinstance(blueprint, AdminBlueprint):
            return name
    raise JobsError("The admin pages are not mounted. Add: app.register_blueprint(jobs.blueprint)")


def _url(app: Flask, view: str, base_url: str | None, **arguments: str) -> str:
    config = app.config
    host = config["SERVER_NAME"] or "127.0.0.1:5000"
    base_url = (
        base_url
        or app.extensions["jobs"].settings.base_url
        or f"{config['PREFERRED_URL_SCHEME']}://{host}{config['APPLICATION_ROOT']}"
    )
    base_url = validators.parse_value("the base URL", base_url, validators.base_url)
    try:
        base = urlsplit(base_url)
        adapter = app.url_map.bind(base.netloc, base.path or "/", url_scheme=base.scheme)
    except (ValueError, BadHost):
        raise InvalidValue("the base URL", f"{base_url!r} has no valid host.") from None
    endpoint = f"{_mounted(app)}.{view}"
    app.inject_url_defaults(endpoint, arguments)
    return adapter.build(endpoint, arguments, force_external=True)
