"""Turns what went wrong into a page or JSON that says why.

These errors are not `HTTPException`s, or the app's own 403 or 404 page would replace the reason.
"""

from flask import request
from werkzeug import Response

from flask_jobs.admin import rendering, requests
from flask_jobs.client.run import NameInUse
from flask_jobs.model.errors import (
    DatabaseError,
    DataRejected,
    InvalidArguments,
    InvalidValue,
    JobsError,
    NotFound,
    Refused,
)
from flask_jobs.monitoring.safe_values import plain

_FOR_OUTSIDERS = ("run_status", "enter", "health", "metrics", "tick")


class RequestError(Exception):
    def __init__(self, status: int, title: str, text: str) -> None:
        super().__init__(text)
        self.status = status
        self.title = title
        self.text = text


class NotAnOperator(RequestError):
    """The visitor may not use the admin pages. Without a guard, the page says how to get in."""

    def __init__(self, text: str = "", *, is_guarded: bool = False) -> None:
        ways_in = "Register a function with @jobs.admin_guard, or run `flask jobs admin-link`."
        refused = "This app's admin_guard did not return True for you. Sign in, then try again."
        super().__init__(
            403, "These pages are closed", text or (refused if is_guarded else ways_in)
        )
        self.is_guarded = is_guarded


def explain(error: Exception) -> Response:
    reason = _as_request_error(error)
    if requests.wants_json():
        data = {"error": reason.text}
        if isinstance(error, InvalidValue):
            data["field"] = error.field
        if reason.status == 503:
            data["status"] = "down"
        response = rendering.as_json(data)
    else:
        response = rendering.as_page(
            "error.html",
            error=reason,
            subject=request.view_args if reason.status == 409 else None,
            shows_ways_in=isinstance(reason, NotAnOperator) and not reason.is_guarded,
        )
    response.status_code = reason.status
    if reason.status == 503:
        response.headers["Retry-After"] = "5"
    return response


def _as_request_error(error: Exception) -> RequestError:
    text = plain(error)
    match error:
        case RequestError():
            return error
        case NotFound():
            return RequestError(404, "Not found", text)
        case NameInUse() | Refused():
            return RequestError(409, "Nothing was changed", text)
        case InvalidValue() | InvalidArguments() | DataRejected():
            return RequestError(400, "That cannot be used", text)
        case DatabaseError():
            if requests.view_name() in _FOR_OUTSIDERS:  # The message says where the database is.
                text = "The jobs database cannot be used just now."
            return RequestError(503, "The jobs database is unavailable", text)
        case JobsError():
            return RequestError(500, "The app is not set up for this", text)
    limit = requests.REQUEST_BYTES // 2**20
    return RequestError(
        413, "Nothing was changed", f"The request is over the limit of {limit} MiB."
    )
