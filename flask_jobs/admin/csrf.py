"""Proof that a change was asked for by one of these pages, and not by another site.

The token is in a cookie of its own and again in the form, so it needs no session and no secret key.
"""

import hmac
import re
import secrets

from flask import Blueprint, current_app, request
from werkzeug import Response

from flask_jobs.admin.errors import RequestError

FIELD = "_csrf"
HEADER = "X-CSRF-Token"

_FRESH = "flask_jobs.csrf"
_WELL_FORMED = re.compile(r"[\w-]{32,64}", re.ASCII)


def token() -> str:
    return _stored() or str(request.environ.setdefault(_FRESH, secrets.token_urlsafe(24)))


def form_fields() -> dict[str, str]:
    """The hidden fields of every form that changes something."""
    fields = {FIELD: token()}
    # An app that calls Flask-WTF's `protect()` by hand ignores exemptions, and wants its own token.
    if "csrf" in current_app.extensions and not current_app.config.get("WTF_CSRF_CHECK_DEFAULT", 1):
        from flask_wtf.csrf import generate_csrf  # type: ignore[import-untyped]

        fields[current_app.config["WTF_CSRF_FIELD_NAME"]] = generate_csrf()
    return fields


def check() -> None:
    if request.method in ("GET", "HEAD"):
        return
    sent = request.headers.get(HEADER) or request.form.get(FIELD, "")
    stored = _stored()
    # A sibling subdomain can plant a cookie, but the browser says where the request came from.
    is_ours = request.headers.get("Sec-Fetch-Site", "same-origin") in ("same-origin", "none")
    if not (is_ours and stored and hmac.compare_digest(sent.encode(), stored.encode())):
        raise RequestError(
            403,
            "Nothing was changed",
            "The CSRF token is missing or wrong. Go back, reload the page and try again. "
            "A script gets a token from api/csrf.",
        )


def remember(response: Response) -> None:
    if fresh := request.environ.get(_FRESH):
        response.set_cookie(
            _cookie(), fresh, secure=request.is_secure, httponly=True, samesite="Lax"
        )


def take_over(blueprint: Blueprint) -> None:
    """Have Flask-WTF's `CSRFProtect` leave the blueprint to `check`, whenever it was set up."""
    if exempt := getattr(current_app.extensions.get("csrf"), "exempt", None):
        exempt(blueprint)


def _stored() -> str | None:
    value = request.cookies.get(_cookie(), "")
    return value if _WELL_FORMED.fullmatch(value) else None


def _cookie() -> str:
    return "__Host-jobs_csrf" if request.is_secure else "jobs_csrf"
