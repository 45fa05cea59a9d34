"""Reading the current request."""

import re
from typing import Any

from flask import current_app, request

from flask_jobs.client.client import Client
from flask_jobs.model import limits
from flask_jobs.model.errors import InvalidValue, JobsError, Refused
from flask_jobs.model.stats import PERIODS
from flask_jobs.model.values import validators

REQUEST_BYTES = 4 * limits.VALUE_BYTES
"""Room for the largest arguments, once a browser has percent-encoded them."""

_ROWS, _MOST_ROWS = 25, 200
_NAMES = {"schedule_name", "job_name"}
_ANSWERED_IN_JSON = ("api_", "run_status", "health", "metrics", "tick")


def current_client() -> Client:
    client: Client | None = current_app.extensions.get("jobs")
    if client is None:
        raise JobsError("This app has the admin pages but no scheduler. Call jobs.init_app(app).")
    return client


def view_name() -> str:
    """The endpoint, without the names of the blueprints that it is mounted in."""
    return (request.endpoint or "").rpartition(".")[2]


def wants_json() -> bool:
    return view_name().startswith(_ANSWERED_IN_JSON)


def limit_size() -> None:
    request.max_content_length = request.max_form_memory_size = REQUEST_BYTES


def query(name: str, parser: validators.Parser, default: Any = None) -> Any:
    """A checked value from the query string. A blank one counts as left out."""
    text = request.args.get(name, "").strip()
    return validators.parse_value(name, text, parser) if text else default


def page_size() -> int:
    """How many rows a list is asked for."""
    return int(query("limit", validators.whole_number(1, _MOST_ROWS), _ROWS))


def period() -> str:
    """The name of the period that figures are asked for."""
    return str(query("period", validators.choice(PERIODS), "hour"))


def form_command(*commands: str) -> str | None:
    """The command whose button has sent a form along, so that what was typed there is not lost."""
    given = request.form.get("command")
    return given and validators.parse_value("command", given, validators.choice(commands))


def cookie_name(name: str) -> str:
    """A browser sends a host's cookies to all of its ports, where other apps may be."""
    port = re.search(r":(\d+)$", request.host)
    return f"{name}_{port[1]}" if port else name


def body() -> dict[str, Any]:
    """The fields of a posted form or JSON object."""
    if not request.is_json:
        return request.form.to_dict()
    try:
        return validators.mapping(request.get_data().decode("utf-8-sig") or "{}")
    except ValueError:
        raise InvalidValue("body", "it is not a JSON object in UTF-8.") from None


def version() -> str | None:
    """Of the run, the schedule or the pauses, as the sender of a command has seen them."""
    given = body().get("version", request.args.get("version"))
    return None if given is None else str(validators.parse_value("version", given, validators.name))


def require_version(current: str, subject: str) -> None:
    if version() not in (None, current):
        raise Refused(f"{subject} has changed since you saw it, so nothing was done.")


# Servers decode %2F before routing and browsers resolve "..", so a name that has a slash or starts
# with a dot needs an escape that they leave alone.
def escape_names(endpoint: str, arguments: dict[str, Any]) -> None:
    for key in arguments.keys() & _NAMES:
        arguments[key] = re.sub(r"[~/\\]|^\.", lambda m: f"~{ord(m[0]):02X}", arguments[key])


def unescape_names(arguments: dict[str, Any]) -> None:
    for key in arguments.keys() & _NAMES:
        arguments[key] = re.sub("~(7E|2F|5C|2E)", lambda m: chr(int(m[1], 16)), arguments[key])
