"""WSGI middleware that tells the embedded host of requests. It never runs a job itself."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Flask, has_request_context, request, request_finished
from werkzeug.wsgi import ClosingIterator

from flask_jobs.error_log import ErrorLog
from flask_jobs.hosts.embedded import EmbeddedHost

_SEEN = "flask_jobs.middleware"
"""In the environ of a request that came through the middleware."""


class JobsMiddleware:
    def __init__(self, wsgi_app: WSGIApplication, host: EmbeddedHost) -> None:
        self.app = wsgi_app
        self._host = host
        self._errors = ErrorLog("Starting the jobs worker")

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        environ[_SEEN] = True
        if not self._host.needs_requests:
            return self.app(environ, start_response)
        sent: Sequence[tuple[str, str]] = ()

        def note_headers(status, headers, *exc_info):  # type: ignore[no-untyped-def]
            # Annotations here would be evaluated again for every request.
            nonlocal sent
            sent = headers
            return start_response(status, headers, *exc_info)

        try:
            body = self.app(environ, note_headers)
        finally:
            if not self._host.is_awake:
                self._safely(self._host.wake_for_request, environ)
        for name, _ in sent:
            if name.lower() == "content-length":
                return body
        if _is_known_to_server(body, environ):
            return body
        # A stream may enqueue as it goes.
        return ClosingIterator(body, partial(self._safely, self._host.wake))

    def notice_bypass(self, app: Flask, **_: object) -> None:
        """Receives `request_finished`. Connexion calls the `wsgi_app` that was there before us."""
        if _SEEN in request.environ:
            request_finished.disconnect(self.notice_bypass, app)
        elif self._host.needs_requests and not self._host.is_awake:
            self._safely(self._host.wake_for_request, request.environ)

    def notice_waiting(self) -> None:
        """A view that waits for a run cannot answer first, so the worker must not wait for that."""
        if not self._host.needs_requests or self._host.is_awake:
            return
        if has_request_context() and _SEEN in request.environ:  # A job may push a context too.
            self._safely(self._host.wake_for_request, request.environ)
        else:
            self._safely(self._host.wake)

    def _safely(self, call: Callable[..., None], *arguments: object) -> None:
        try:
            call(*arguments)
        except Exception as error:  # noqa: BLE001  It is logged: jobs never break a request.
            self._errors.report(error)


def _is_known_to_server(body: Iterable[bytes], environ: WSGIEnvironment) -> bool:
    """Whether the server must see this very object, to measure a list or to use `sendfile`."""
    wrapper = environ.get("wsgi.file_wrapper")
    if isinstance(wrapper, type) and isinstance(body, wrapper):
        return True
    return isinstance(body, list | tuple) or hasattr(body, "read")  # uWSGI's wrapper is the file.
