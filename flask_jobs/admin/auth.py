"""Decides who gets to a view. Every request to the blueprint passes here."""

from contextlib import suppress
from enum import Enum, auto
from typing import NoReturn

from flask import current_app, request
from werkzeug import Response
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from flask_jobs.admin import csrf, requests, tokens
from flask_jobs.admin.errors import NotAnOperator, RequestError
from flask_jobs.admin.tokens import Scope
from flask_jobs.log import Logger
from flask_jobs.model.errors import JobsError
from flask_jobs.registry.hooks import Guard

logger = Logger("flask_jobs.admin")


VISIT_COOKIE = "jobs_admin"
_READ = "read"
_ACCESS = "flask_jobs.access"


class Access(Enum):
    """How a request was let in."""

    FULL = auto()
    READ_ONLY = auto()
    VISIT = auto()
    """It came by an admin link."""
    API_TOKEN = auto()


def check() -> Response | None:
    """Returns None to let the request in, or the guard's response, or raises a `RequestError`."""
    guards = requests.current_client().catalog.guards
    match requests.view_name():
        case "run_status":
            return None  # The view checks the signed token in its URL.
        case "enter" if not guards:
            return None  # The view checks the admin link's token.
        case "leave" if not guards and visit_cookie():
            csrf.check()
            return None  # The first half of a double click may have ended the visit.
        case "tick" if _has_token(Scope.TICK):
            return None
        case "tick":
            raise _wrong_token(Scope.TICK)
        case "health" | "metrics" if _has_token(Scope.MONITOR):
            return None
    is_probe = requests.view_name() in ("health", "metrics")
    verdict = _verdict_for_probe(guards) if is_probe else _verdict(guards)
    if isinstance(verdict, Response):
        return verdict
    if not isinstance(verdict, Access):
        raise NotAnOperator(is_guarded=bool(guards))
    request.environ[_ACCESS] = verdict
    if verdict is Access.READ_ONLY and request.method not in ("GET", "HEAD"):
        raise RequestError(403, "Nothing was changed", "You may look, but not change anything.")
    if (request.content_length or 0) > requests.REQUEST_BYTES:
        raise RequestEntityTooLarge
    if verdict is not Access.API_TOKEN:  # Another site cannot make a browser send a bearer token.
        csrf.check()
    return None


def access() -> Access | None:
    """How the current request was let in. None on a route that has a token of its own."""
    return request.environ.get(_ACCESS)


def visit_cookie() -> str:
    return request.cookies.get(requests.cookie_name(VISIT_COOKIE), "")


def is_visiting() -> bool:
    """Whether this browser came in by an admin link."""
    cookie = visit_cookie()
    return bool(cookie and tokens.is_visit(requests.current_client(), cookie))


def refuse_everyone() -> NoReturn:
    """Takes the place of a guard whose wrapper would be skipped."""
    text = "A decorator is above @jobs.admin_guard, where it has no effect. Put it beneath."
    raise NotAnOperator(text, is_guarded=True)


def _verdict(guards: list[Guard]) -> object:
    """An `Access`, or whatever a guard has refused with."""
    is_api = requests.view_name().startswith("api_")
    if is_api and _bearer() and tokens.opens(requests.current_client(), Scope.API, _bearer()):
        return Access.API_TOKEN
    if not guards:
        return Access.VISIT if is_visiting() else False
    granted = Access.FULL
    for verdict in map(_ask, guards):
        if not _lets_in(verdict):
            return verdict
        if verdict is not True:
            granted = Access.READ_ONLY
    return granted


def _verdict_for_probe(guards: list[Guard]) -> Access:
    """Turn any refusal into a 403. A monitor would take a sign-in page for good health."""
    try:
        verdict = _verdict(guards)
    except (JobsError, RequestError):
        raise
    except Exception as refusal:  # The app's handler for it may redirect too.
        if not isinstance(refusal, HTTPException):
            logger.exception("The admin_guard raised an error, so the visitor was refused.")
        raise _wrong_token(Scope.MONITOR) from refusal
    if not isinstance(verdict, Access):
        raise _wrong_token(Scope.MONITOR)
    return verdict


def _lets_in(verdict: object) -> bool:
    return verdict is True or (isinstance(verdict, str) and verdict == _READ)


def _ask(guard: Guard) -> object:
    verdict = current_app.ensure_sync(guard)()
    if not (_lets_in(verdict) or isinstance(verdict, Response)):
        with suppress(TypeError, ValueError):  # A SQL expression, say, has no truth value.
            if not verdict:
                return verdict
        # Only the type, because the value may be a credential.
        logger.warning(
            "The admin_guard returned a value of type %s, so the visitor was refused. "
            'Return True or "read" to let in, and False or a Response to refuse.',
            type(verdict).__name__,
        )
    return verdict


def _bearer() -> str:
    return (request.authorization and request.authorization.token) or ""


def _token() -> str:
    return request.args.get("token") or _bearer()


def _has_token(scope: Scope) -> bool:
    return tokens.opens(requests.current_client(), scope, _token())


def _wrong_token(scope: Scope) -> RequestError:
    return RequestError(403, "No way in", f"This needs the token from `flask jobs token {scope}`.")
