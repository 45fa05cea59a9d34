"""Coming in by an admin link, leaving, and what a browser or script needs once it is in."""

from flask import request, url_for
from werkzeug import Response
from werkzeug.exceptions import NotFound
from werkzeug.utils import redirect, send_from_directory

from flask_jobs.admin import auth, csrf, rendering, responses, tokens
from flask_jobs.admin.errors import NotAnOperator, RequestError
from flask_jobs.admin.requests import current_client

_ASSET_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def enter() -> Response:
    response = redirect(url_for(".overview"), 303)
    token = request.args.get("token", "")
    # A link checker's HEAD must not use the link up.
    if request.method == "GET" and tokens.spend_link(current_client(), token):
        seconds = tokens.VISIT_LIFE.total_seconds()
        visit = tokens.new_visit(current_client())
        responses.set_cookie(response, auth.VISIT_COOKIE, visit, seconds=seconds)
        responses.log("An admin link was used.")
    elif not auth.is_visiting():
        raise NotAnOperator("This link has been used, or is over five minutes old. Make a new one.")
    return response


def leave() -> Response:
    tokens.end_visit(current_client(), auth.visit_cookie())
    text = "This visit has ended. For a new one, run `flask jobs admin-link`."
    response = rendering.as_page(
        "error.html", error=RequestError(200, "Signed out", text), shows_ways_in=False
    )
    responses.set_cookie(response, auth.VISIT_COOKIE, "", seconds=0)
    return response


def api_csrf() -> Response:
    return rendering.as_json({"token": csrf.token(), "header": csrf.HEADER})


def asset(filename: str) -> Response:
    # Some systems map .js to text/plain, which a browser would refuse to run.
    mimetype = _ASSET_TYPES.get(filename.rpartition(".")[2])
    try:
        return send_from_directory(rendering.STATIC, filename, request.environ, mimetype=mimetype)
    except NotFound:
        raise RequestError(404, "Not found", "There is no such file.") from None
