"""The ways to serve an app module under each real server.

@pytest.mark.parametrize("launch", LAUNCHES)
def test_it_serves(serve, tmp_path, launch):
    (tmp_path / "app.py").write_text(...)
    assert serve(launch, workers=2).get("/") == "hello"
"""

import shlex
import sys
from dataclasses import dataclass
from urllib.request import ProxyHandler, build_opener

from tests.support.processes import Process, free_port, is_listening
from tests.support.programs import find_program


@dataclass(frozen=True)
class Launch:
    """A command line that serves the `app` of a module."""

    server: str
    template: str

    @property
    def has_workers(self):
        """Whether the server forks worker processes, as many as it is asked for."""
        return "{workers}" in self.template

    def command(self, module, port, workers=1):
        line = self.template.format(module=module, port=port, workers=workers)
        program, *arguments = shlex.split(line)
        return [sys.executable if program == "python" else find_program(program), *arguments]


_FLASK = "flask --app {module} run --port {port}"
_APP_RUN = "python -c 'from {module} import app; app.run(port={port}, debug=%s)'"
_GUNICORN = "gunicorn {module}:app --bind 127.0.0.1:{port} --workers {workers} --no-control-socket"
_UWSGI = (
    "uwsgi --module {module}:app --http-socket 127.0.0.1:{port} --processes {workers}"
    f" --master --die-on-term --need-app --virtualenv {shlex.quote(sys.prefix)}"
)
_GRANIAN = "granian {module}:app --interface wsgi --port {port} --workers {workers}"

LAUNCHES = {
    "flask-run": Launch("werkzeug", _FLASK),
    "flask-run-reloader": Launch("werkzeug", f"{_FLASK} --debug"),
    "app-run": Launch("werkzeug", _APP_RUN % False),
    "app-run-reloader": Launch("werkzeug", _APP_RUN % True),
    "gunicorn-sync": Launch("gunicorn", _GUNICORN),
    "gunicorn-sync-preload": Launch("gunicorn", f"{_GUNICORN} --preload"),
    "gunicorn-gthread": Launch("gunicorn", f"{_GUNICORN} --threads 4"),
    "gunicorn-gthread-preload": Launch("gunicorn", f"{_GUNICORN} --threads 4 --preload"),
    "gunicorn-gevent": Launch("gunicorn", f"{_GUNICORN} -k gevent"),
    "gunicorn-gevent-preload": Launch("gunicorn", f"{_GUNICORN} -k gevent --preload"),
    "uwsgi": Launch("uwsgi", _UWSGI),
    "uwsgi-lazy-apps": Launch("uwsgi", f"{_UWSGI} --lazy-apps"),
    "waitress": Launch("waitress", "waitress-serve --listen 127.0.0.1:{port} {module}:app"),
    "granian": Launch("granian", f"{_GRANIAN} --blocking-threads 4"),
}


class ServerProcess(Process):
    """A server started by a `Launch` or the name of one, with `arguments` added to its command.

    It is sent nothing, not even a connection, until `get` is called.
    """

    def __init__(self, launch, *arguments, module="app", workers=1, port=None, **options):
        self.launch = LAUNCHES[launch] if isinstance(launch, str) else launch
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        super().__init__([*self.launch.command(module, self.port, workers), *arguments], **options)

    def wait_until_listening(self):
        self.wait_until(lambda: is_listening(self.port), what="the server listened")

    def get(self, path="/"):
        """Return the text of a successful response."""
        self.wait_until_listening()
        with build_opener(ProxyHandler({})).open(self.url + path, timeout=30) as response:
            return response.read().decode()
