"""WSGI middleware that tells the embedded host of requests. It never runs a job itself."""

from collections.abc import Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.wsgi import ClosingIterator

from flask_jobs.engine.trouble import Trouble
from flask_jobs.hosts.embedded import EmbeddedHost


class JobsMiddleware:
    def __init__(self, wsgi_app: WSGIApplication, host: EmbeddedHost) -> None:
        self.app = wsgi_app
        self._host = host
        self._trouble = Trouble("Starting the jobs worker")

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if not self._host.needs_requests:
            return self.app(environ, start_response)
        is_streamed = True

        def note_length(status: str, headers: list[tuple[str, str]], *exc_info: Any) -> Any:
            nonlocal is_streamed
            is_streamed = not any(name.lower() == "content-length" for name, _ in headers)
            return start_response(status, headers, *exc_info)

        try:
            body = self.app(environ, note_length)
        except BaseException:
            self._after_response(environ)
            raise
        self._after_response(environ)
        # A stream may enqueue as it goes. Any other body is passed on untouched, so that the
        # server can still tell a file wrapper.
        return ClosingIterator(body, lambda: self._after_response(environ)) if is_streamed else body

    def _after_response(self, environ: WSGIEnvironment) -> None:
        try:
            self._host.after_response(environ)
        except Exception as error:  # noqa: BLE001  It is logged: jobs never break a request.
            self._trouble.report(error)
