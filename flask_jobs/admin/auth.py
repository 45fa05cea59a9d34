"""Decides who gets to a view. Every request to the blueprint passes here."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from flask import current_app, request
from werkzeug import Response
from werkzeug.exceptions import RequestEntityTooLarge

from flask_jobs.admin import csrf, requests, tokens
from flask_jobs.admin.errors import NotAnOperator, RequestError
from flask_jobs.admin.tokens import Scope
from flask_jobs.log import Logger
from flask_jobs.registry.call_site import Binding
from flask_jobs.registry.hooks import Hooks

logger = Logger("flask_jobs.admin")


VISIT_COOKIE = "jobs_admin"


class Guard(NamedTuple):
    function: Callable[[], object]
    binding: Binding


def check(guards: Hooks[Guard]) -> Response | None:
    """Returns None to let the request in, or the guard's response, or raises a `RequestError`."""
    match requests.view_name():
        case "run_status":
            return None  # Its URL is its token.
        case "enter" if not guards:
            return None  # Likewise.
        case "tick" if _has_token(Scope.TICK):
            return None
        case "tick":
            raise _wrong_token(Scope.TICK)
        case "health" | "metrics" if _has_token(Scope.MONITOR):
            return None
        # A monitor would follow the guard's redirect to a sign-in page, and call that healthy.
        case "health" | "metrics" if _token() and _verdict(guards) is not True:
            raise _wrong_token(Scope.MONITOR)
    if isinstance(verdict := _verdict(guards), Response):
        return verdict
    if verdict is not True:
        raise NotAnOperator(is_guarded=bool(guards))
    if (request.content_length or 0) > requests.REQUEST_BYTES:
        raise RequestEntityTooLarge
    csrf.check()
    return None


def is_visiting() -> bool:
    """Whether this browser came in by an admin link."""
    return tokens.is_visit(current_app, request.cookies.get(VISIT_COOKIE, ""))


def _verdict(guards: Hooks[Guard]) -> object:
    if not guards:
        return is_visiting()
    return next((verdict for verdict in map(_ask, guards) if verdict is not True), True)


def _ask(guard: Guard) -> object:
    if guard.binding.mistake:  # What is skipped may be the very check that keeps strangers out.
        text = "A decorator is above @jobs.admin_guard, where it has no effect. Put it beneath."
        raise NotAnOperator(text, is_guarded=True)
    verdict = current_app.ensure_sync(guard.function)()
    if verdict is not True and not isinstance(verdict, Response):
        with suppress(TypeError, ValueError):  # A SQL expression, say, has no truth value.
            if not verdict:
                return verdict
        # Only the type, because the value may be a credential.
        logger.warning(
            "The admin_guard returned a value of type %s, so the visitor was refused. "
            "Return True to let in, and False or a Response to refuse.",
            type(verdict).__name__,
        )
    return verdict


def _token() -> str:
    bearer = request.authorization.token if request.authorization else None
    return request.args.get("token") or bearer or ""


def _has_token(scope: Scope) -> bool:
    return tokens.opens(requests.current_client(), scope, _token())


def _wrong_token(scope: Scope) -> RequestError:
    return RequestError(403, "No way in", f"This needs the token from `flask jobs token {scope}`.")
