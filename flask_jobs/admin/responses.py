"""What a view answers with: a page, the same data as JSON, or a notice of a change."""

import hashlib
import json
import re
import secrets
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

from flask import current_app, request, url_for
from werkzeug import Response
from werkzeug.utils import redirect

from flask_jobs import clock
from flask_jobs.admin import auth, csrf, rendering, requests
from flask_jobs.admin.errors import RequestError
from flask_jobs.admin.requests import current_client
from flask_jobs.client import nonces
from flask_jobs.compat import flask_login
from flask_jobs.log import Logger
from flask_jobs.model.errors import DatabaseError

logger = Logger("flask_jobs.admin")

_NOTICE_COOKIE = "jobs_notice"
# Printable ASCII after a single slash. Browsers read "//host" and "/\host" as another site.
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")


def show(template: str, data: dict[str, Any], news: str = "", /, **page_only: Any) -> Response:
    """`data` as JSON under /api, and elsewhere as a page, with any `news` of a change on top."""
    if requests.wants_json():
        return rendering.as_json(data)
    is_refresh = "X-Refresh" in request.headers
    cookie = requests.cookie_name(_NOTICE_COOKIE)
    notice = "" if is_refresh else unquote(request.cookies.get(cookie, ""))
    client = requests.current_client()
    response = rendering.as_page(
        template,
        **data | page_only,
        notice=news or notice,
        here=quote(request.script_root + request.path) + _query_string(),
        form_fields=csrf.form_fields() | _repeat_fields(),
        app_name=client.app.name,
        zone=client.settings.timezone,
        is_visiting=auth.access() is auth.Access.VISIT,
        may_change=auth.access() is not auth.Access.READ_ONLY,
    )
    if notice:
        response.delete_cookie(cookie, path=_root())
    return response


def done(news: str, then: str, advice: str = "", /, **data: Any) -> Response:
    """Log a change, and go back to where its button was, or else to `then`."""
    log(news)
    news = f"{news} {advice}".rstrip()
    if requests.wants_json():
        return rendering.as_json({"message": news, **data})
    back = request.form.get("back", "")
    is_ours = _LOCAL_PATH.fullmatch(back) and back.startswith(_root())
    url = back if is_ours else then
    with suppress(DatabaseError):  # The change has been made, so it must not be shown as failed.
        _keep_answer(news, url)
    return redirect_with_notice(news, url)


def redirect_with_notice(news: str, url: str) -> Response:
    """Go to a page, which shows the news."""
    response = redirect(url, 303)
    set_cookie(response, _NOTICE_COOKIE, quote(news.encode()[:1200]), seconds=30)
    return response


def answer_repeat() -> Response | None:
    """The first answer again, if this form has just been carried out."""
    answer = _earlier_answer()
    return redirect_with_notice(*answer) if answer else None


def refused(page: Response) -> Response:
    """A page that shows a form again, with what is wrong in it."""
    page.status_code = 422
    return page


def not_done(text: str) -> RequestError:
    return RequestError(409, "Nothing was changed", text)


def log(news: str) -> None:
    # A warning, because by default Python drops anything less, and this is the audit trail.
    logger.warning("%s (by %s)", news, _operator())


def set_cookie(response: Response, name: str, value: str, *, seconds: float) -> None:
    """Set a cookie that only these pages are sent."""
    is_secure = request.is_secure or current_app.config["SESSION_COOKIE_SECURE"]
    name = requests.cookie_name(name)
    response.set_cookie(
        name, value, int(seconds), path=_root(), secure=is_secure, httponly=True, samesite="Lax"
    )


def finish(response: Response) -> Response:
    """Runs after every view. Its headers forbid framing, and caching of all but the assets."""
    with suppress(DatabaseError):
        _release_form()
    csrf.remember(response)
    is_asset = requests.view_name() == "asset" and response.status_code in (200, 304)
    response.headers.update(
        {
            "Cache-Control": "private, max-age=31536000, immutable" if is_asset else "no-store",
            "Referrer-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
            "X-Frame-Options": "DENY",
            "X-Robots-Tag": "noindex",
        }
    )
    return response


def _root() -> str:
    return re.sub("^https?://[^/]+", "", url_for(".overview"))


def _query_string() -> str:
    return f"?{quote(request.query_string, safe='%&=+')}" if request.query_string else ""


def _operator() -> str:
    if auth.access() is auth.Access.API_TOKEN:
        return f"the API token at {request.remote_addr}"
    name = flask_login.loaded_user_id() or request.remote_user
    return f"user {name!r} at {request.remote_addr}" if name else str(request.remote_addr)


# A form that is sent twice, as by a double click, takes effect once. Both get the same answer.

_REPEAT_FIELD = "_once"

_REPEAT_SECONDS = 20
"""How long a form counts as a repeat. It is also how long a repeat waits for the first answer."""
_FORM_IN_PROGRESS = "flask_jobs.once"


def _repeat_fields() -> dict[str, str]:
    """A new value for each page, or the same command from a later page would count as a repeat."""
    return {_REPEAT_FIELD: secrets.token_urlsafe(9)}


def _earlier_answer() -> list[str] | None:
    """What was passed to `_keep_answer`, if this very form has just been carried out."""
    if request.method != "POST" or _REPEAT_FIELD not in request.form or "preview" in request.form:
        return None
    sent = json.dumps([request.full_path, request.form.to_dict()])
    client, name = current_client(), f"form {hashlib.sha256(sent.encode()).hexdigest()}"
    while not nonces.use_once(client, name, _REPEAT_SECONDS):
        if answer := nonces.get(client, name):
            return list(json.loads(answer))
        clock.sleep(0.05)
    request.environ[_FORM_IN_PROGRESS] = name
    return None


def _keep_answer(*answer: str) -> None:
    if name := request.environ.pop(_FORM_IN_PROGRESS, None):
        nonces.put(current_client(), name, json.dumps(answer), _REPEAT_SECONDS)


def _release_form() -> None:
    """Forget a form that got no `_keep_answer`, so that a refused one can be sent again at once."""
    if name := request.environ.pop(_FORM_IN_PROGRESS, None):
        nonces.remove(current_client(), name)
