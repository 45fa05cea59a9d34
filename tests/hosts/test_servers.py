"""Jobs start in every process that serves the app and nowhere else, and stop with it.

These are the corners. `processes/test_timer_mode.py` goes through every launch with real jobs.
"""

import json
import multiprocessing
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from urllib.error import HTTPError

import pytest
from flask import Flask

from flask_jobs.hosts import servers
from tests.support.processes import free_port
from tests.support.programs import find_program
from tests.support.servers import LAUNCHES, Launch
from tests.support.waiting import wait_until

SOURCE = Path(__file__).with_name("probe_app.py").read_text()
NO_MASTER = Launch("uwsgi", LAUNCHES["uwsgi"].template.replace("--master", ""))
MANAGE = """
import threading, click
from flask.cli import FlaskGroup, ScriptInfo

class LoadsFirst(FlaskGroup):
    def get_command(self, context, name):
        context.ensure_object(ScriptInfo).load_app()
        return super().get_command(context, name)

cli = LoadsFirst()

@cli.command()
@click.argument("port")
def waitress(port):
    import app, waitress
    waitress.serve(app.app, listen=f"127.0.0.1:{port}")

@cli.command()
@click.argument("port")
def gunicorn(port):
    import app, gunicorn.app.base

    class Embedded(gunicorn.app.base.BaseApplication):
        def load_config(self):
            self.cfg.set("bind", f"127.0.0.1:{port}")
            self.cfg.set("control_socket_disable", True)

        def load(self):
            return app.app

    Embedded().run()

@cli.command()
def migrate():
    import app, werkzeug.serving
    metrics = werkzeug.serving.make_server("127.0.0.1", 0, print)
    threading.Thread(target=metrics.serve_forever, daemon=True).start()
    app.linger()

cli()
"""


def python(server, script):
    return Launch(server, f"python -c 'from app import *; {script}'")


class Probe:
    """The probe app in a test's folder, and what it has recorded."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "events.jsonl").touch()
        self.write()

    def write(self, extra=""):
        (self.folder / "app.py").write_text(SOURCE + extra)

    def events(self, kind):
        lines = (self.folder / "events.jsonl").read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if event["event"] == kind]

    def pids(self, kind):
        return sorted(event["pid"] for event in self.events(kind))

    def wait(self, kind, count=1):
        wait_until(lambda: len(self.events(kind)) >= count, what=f"{count} of {kind!r}")
        return self.events(kind)


@pytest.fixture
def probe(tmp_path):
    return Probe(tmp_path)


@pytest.mark.parametrize("name", ["flask-run", "waitress", "gunicorn-sync", "gunicorn-gevent"])
def test_ctrl_c_lets_the_drain_finish(probe, serve, name):
    server = serve(name, env={"DRAIN": 0.5})
    server.get()
    server.signal_group(signal.SIGINT)
    server.wait()
    assert len(probe.events("stop")) == 1


def test_a_second_ctrl_c_cuts_the_drain_short(probe, serve):
    server = serve("app-run", env={"DRAIN": 100})
    server.get()
    server.signal_group(signal.SIGINT)
    probe.wait("stopping")
    server.signal_group(signal.SIGINT)
    server.wait()
    assert not probe.events("stop")


@pytest.mark.parametrize(
    ("name", "option", "allowed"),
    [
        ("gunicorn-sync", "--timeout=17", 17),
        ("gunicorn-gthread-preload", "--graceful-timeout=18", 18),
        ("uwsgi-lazy-apps", "--worker-reload-mercy=19", 19),
        ("granian", "--workers-kill-timeout=20s", 20),
    ],
)
def test_a_start_id_outlives_a_worker_but_not_a_restart(probe, serve, name, option, allowed):
    server = serve(name, option)
    probe.wait("start")
    if name == "granian":
        server.get()
        server.send_signal(signal.SIGHUP)
    else:
        os.kill(probe.pids("start")[0], signal.SIGHUP if "uwsgi" in name else signal.SIGTERM)
    probe.wait("start", 2)
    stop = probe.wait("stop")[0]
    server.kill()
    serve(name, option)
    first, recycled, restarted = probe.wait("start", 3)
    assert first["start_id"] == recycled["start_id"] != restarted["start_id"]
    assert recycled["loaded"]
    assert stop["pid"] == first["pid"]
    forks = (
        version("granian").startswith("2.") and multiprocessing.get_all_start_methods()[0] == "fork"
    )
    if name == "granian" and not forks:
        assert stop["time"] is first["time"] is None  # A spawned worker cannot see the setting.
    else:
        assert 0 < stop["time"] < first["time"] == allowed


def test_gunicorn_gives_notice_and_counts_time_while_a_request_finishes(probe, serve):
    server = serve("gunicorn-sync", "--graceful-timeout=20")
    with ThreadPoolExecutor() as executor:
        executor.submit(server.get, "/until-stopping")
        probe.wait("request")
        server.terminate()
    assert probe.events("stop")[0]["time"] < probe.events("noticed")[0]["time"] <= 19.5


def test_the_reloader_runs_only_code_that_loaded_and_allows_little_time_on_ctrl_c(probe, serve):
    server = serve("flask-run-reloader")
    probe.wait("start")
    probe.write("threading.Timer(1, record, ['idle']).start()\nraise ValueError\n")
    probe.wait("idle")
    assert [0.25 < stop["time"] <= 4 for stop in probe.events("stop")] == [True]
    assert len(probe.events("start")) == 1
    with pytest.raises(HTTPError, match="500"):
        server.get()  # It serves only once it is watching the files again.
    probe.write()
    probe.wait("start", 2)
    # Not to the group: the parent would race this test to kill the child.
    os.kill(probe.events("start")[1]["pid"], signal.SIGINT)
    server.wait()
    assert probe.events("stop")[1]["time"] <= 0.25


@pytest.mark.parametrize("name", ["app-run", "gunicorn-sync-preload"])
def test_every_live_app_starts_and_a_discarded_one_does_not(probe, serve, name):
    probe.write("second = create_app('second')\ncreate_app('discarded')\n")
    server = serve(name)
    probe.wait("start", 2)
    server.terminate()
    for kind in ("start", "stop"):
        assert sorted(event["app"] for event in probe.events(kind)) == ["probe", "second"]


def test_a_failing_start_leaves_the_server_serving(probe, serve):
    probe.write("servers.watch(app, lambda server: 1 / 0, print)\n")
    server = serve("gunicorn-sync")
    assert int(server.get()) in probe.pids("start")
    assert "Jobs could not start under gunicorn" in server.output


@pytest.mark.parametrize("name", ["flask-run", "gunicorn-sync-preload", "granian"])
def test_children_of_a_view_neither_start_nor_stop(probe, serve, name):
    server = serve(name)
    assert server.get("/children/fork") == server.get("/children/spawn") == "0"
    assert probe.pids("start") == [int(server.get())]
    assert not probe.events("stopping")


@pytest.mark.parametrize(
    "command",
    [
        ["flask", "shell"],
        ["flask", "routes"],
        ["flask", "custom"],
        ["gunicorn", "--check-config", "app:app"],
        ["python", "-c", "from app import *; app.test_client().get('/'); linger()"],
    ],
    ids=lambda command: " ".join(command[:2]),
)
def test_nothing_starts_in_a_command_or_script(probe, spawn, command):
    assert spawn([find_program(command[0]), *command[1:]]).wait() == 0
    assert probe.events("loaded")
    assert not probe.events("start")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("run --port {port}", "werkzeug"),
        ("run --port {port} --debug", "werkzeug"),
        ("waitress {port}", "waitress"),
        ("gunicorn {port}", "gunicorn"),
    ],
)
def test_a_command_that_serves_starts_an_app_that_its_group_loaded(probe, serve, command, name):
    (probe.folder / "manage.py").write_text(MANAGE)
    server = serve(Launch(name, f"python manage.py {command}"))
    [start] = probe.wait("start")
    assert (start["by"], start["name"], start["pid"]) == ("watch", name, int(server.get()))
    os.kill(start["pid"], signal.SIGTERM)
    assert probe.wait("stop")[0]["pid"] == start["pid"]


def test_nothing_starts_in_another_command_even_beside_a_server_for_metrics(probe, spawn):
    (probe.folder / "manage.py").write_text(MANAGE)
    assert spawn([sys.executable, "manage.py", "migrate"]).wait() == 0
    assert probe.events("loaded")
    assert not probe.events("start")


def test_a_fork_that_serves_starts_the_app_that_its_parent_loaded(probe, serve):
    server = serve(python("werkzeug", "os.wait() if os.fork() else app.run(port={port})"))
    [start] = probe.wait("start")
    assert start["pid"] == int(server.get()) != server.pid


def test_sigterm_drains_a_server_on_a_second_thread_while_the_main_one_is_busy(probe, serve):
    script = "threading.Thread(target=app.run, args=[None, {port}]).start(); time.sleep(100)"
    server = serve(python("werkzeug", script))
    probe.wait("start")
    assert server.terminate() == -signal.SIGTERM
    assert probe.pids("stop") == [server.pid]


def test_gevent_may_patch_after_the_app_has_loaded(probe, serve):
    """A server that never yields keeps its loop on the stack, where the search would find it."""
    script = (
        "import gevent.monkey, socketserver; gevent.monkey.patch_all(); "
        'sleep = gevent.monkey.get_original("time", "sleep"); '
        'socketserver.BaseServer.service_actions = lambda _: (sleep(0.2), record("idle")); '
        "app.run(port={port})"
    )
    server = serve(python("werkzeug", script))
    probe.wait("idle")
    server.get()
    server.terminate()
    assert [start["by"] for start in probe.events("start")] == ["request"]
    assert probe.pids("stop") == [server.pid]
    assert "Traceback" not in server.output


def test_the_search_for_a_server_ends_in_a_script(probe, spawn):
    script = (
        "from flask_jobs.hosts.servers import polling; polling.PATIENCE = 0.5\n"
        "from app import *\n"
        "while len(os.listdir('/proc/self/task')) > 1: time.sleep(0.01)"
    )
    assert spawn([sys.executable, "-c", script]).wait() == 0


def test_sigterm_ends_a_script_at_once_even_inside_a_call_that_does_not_return(probe, spawn):
    """A handler in Python would have to wait for the call."""
    code = "from app import *; record('busy'); sum(range(10**11))"
    script = spawn([sys.executable, "-c", code])
    probe.wait("busy")
    assert script.terminate() == -signal.SIGTERM


def test_no_thread_starts_under_pytest():
    before = set(Path("/proc/self/task").iterdir())
    servers.watch(Flask(__name__), print, print)
    assert set(Path("/proc/self/task").iterdir()) <= before


def test_nothing_starts_in_the_live_server_of_pytest_flask(probe, spawn, tmp_path):
    (tmp_path / "test_live.py").write_text(
        "import http.client, multiprocessing, pytest, app as probe\n"
        "multiprocessing.set_start_method('fork', force=True)\n"
        "@pytest.fixture(scope='session')\n"
        "def app(): return probe.app\n"
        "def test_it(live_server):\n"
        "    connection = http.client.HTTPConnection('localhost', live_server.port)\n"
        "    connection.request('GET', '/')\n"
        "    assert connection.getresponse().status == 200\n"
    )
    command = [sys.executable, "-m", "pytest", "-p", "pytest_flask.plugin"]
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}
    assert spawn([*command, f"--live-server-port={free_port()}"], env=env).wait() == 0
    assert not probe.events("start")


def test_an_unknown_server_starts_on_a_request_and_stops_even_during_one(probe, serve):
    script = 'import wsgiref.simple_server as s; s.make_server("127.0.0.1", {port}, app)'
    server = serve(python("wsgiref", f"{script}.serve_forever()"))
    with ThreadPoolExecutor() as executor:
        executor.submit(server.get, "/until-stopping")
        probe.wait("request")
        assert server.terminate() == -signal.SIGTERM
    assert [start["by"] for start in probe.events("start")] == ["request"]
    assert probe.pids("stop") == [server.pid]


@pytest.mark.parametrize("name", ["gunicorn-gthread", "uwsgi", "waitress"])
def test_an_app_made_during_a_request_starts_with_that_request(probe, serve, tmp_path, name):
    (tmp_path / "late.py").write_text("def app(*request): return __import__('app').app(*request)")
    server = serve(name, module="late")
    server.get()
    [start] = probe.events("start")
    assert (start["by"], start["name"]) == ("request", LAUNCHES[name].server)


def test_a_server_on_its_own_thread_outlives_the_main_one_but_not_sigterm(probe, serve):
    script = "threading.Thread(target=app.run, args=[None, {port}]).start(); linger()"
    server = serve(python("werkzeug", f'{script}; record("main ends")'))
    probe.wait("main ends")
    server.get()
    assert not probe.events("stopping")
    server.terminate()
    # Not "stop": the probe needs an executor for that, and Python ends them with the main thread.
    assert len(probe.events("stopping")) == 1


def test_uwsgi_starts_no_mule_and_keeps_the_hooks_of_the_app(probe, serve):
    probe.write("import uwsgidecorators\nuwsgidecorators.postfork(lambda: record('forked'))\n")
    server = serve("uwsgi", "--mule")
    probe.wait("forked", 2)
    probe.wait("start")
    server.terminate()
    [worker] = probe.pids("start")
    assert probe.pids("stop") == [worker]
    assert f"worker 1 (pid: {worker}," in server.output


@pytest.mark.parametrize("options", [[], ["--lazy-apps"]], ids=str)
def test_uwsgi_needs_no_master(probe, serve, options):
    serve(NO_MASTER, *options, workers=2)
    first, second = probe.wait("start", 2)
    assert first["start_id"] == second["start_id"]


def test_each_stand_alone_worker_is_a_start_of_its_own():
    first, second = servers.this_process("worker"), servers.this_process("worker")
    assert first.start_id != second.start_id
    assert (first.time_to_stop(), first.is_stopping()) == (None, False)
