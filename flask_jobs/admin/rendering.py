"""Pages and JSON. The templates have their own environment, out of reach of the app's."""

import base64
import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

from flask import url_for
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape
from werkzeug import Response

from flask_jobs.admin import chart
from flask_jobs.model.stats import PERIODS
from flask_jobs.monitoring import formatting
from flask_jobs.monitoring.safe_values import iso

STATIC = Path(__file__).with_name("static")

_FILTERS = (
    *("span", "relative", "clock", "capped", "plural", "number", "percent"),
    *("job_label", "stage_label", "one_line", "call", "as_text", "children", "step_label"),
    *("verdict", "workers", "matches", "fullness"),
)


def as_page(template: str, /, **context: Any) -> Response:
    # The policy is set here, so that it never falls on a page from the app's guard or handlers.
    return Response(
        _environment().get_template(template).render(context),
        headers={"Content-Security-Policy": _content_security_policy()},
        mimetype="text/html",
    )


def as_json(data: dict[str, Any]) -> Response:
    return Response(json.dumps(data) + "\n", mimetype="application/json")


def _with_links(text: str, mentions: list[dict[str, Any]]) -> Markup:
    """A value's text, in which each of these runs is a link."""
    shown = escape(text)
    for run in mentions:
        words = f"{run['name'] or formatting.job_label(run['job'])}, run {run['id']}"
        link = Markup('<a href="{}">{}</a>').format(url_for(".run", run_id=run["id"]), words)
        shown = shown.replace(escape(f'"<Run {run["id"]}>"'), link)
    return shown


@cache
def _content_security_policy() -> str:
    digest = base64.b64encode(hashlib.sha256(_error_style().encode()).digest()).decode()
    return (
        f"default-src 'none'; script-src 'self'; style-src 'self' 'sha256-{digest}'; "
        "img-src 'self' data:; connect-src 'self'; base-uri 'none'; frame-ancestors 'none'"
    )


@cache
def _error_style() -> str:
    """It is inlined, because a visitor who is refused cannot load the style sheets either."""
    return (STATIC / "error.css").read_text(encoding="utf-8")


@cache
def _version(filename: str) -> str:
    return hashlib.sha256((STATIC / filename).read_bytes()).hexdigest()[:10]


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update({name: getattr(formatting, name) for name in _FILTERS})
    environment.filters.update(iso=iso, with_links=_with_links)
    environment.globals.update(
        url=lambda view, /, **arguments: url_for(f".{view}", **arguments),
        asset=lambda filename: url_for(".asset", filename=filename, v=_version(filename)),
        error_style=Markup(_error_style()),
        periods=list(PERIODS),
        bars=chart.bars,
        ranges=chart.ranges,
        timeline=chart.timeline,
        strip=chart.strip,
        count_failed=chart.count_failed,
    )
    return environment
