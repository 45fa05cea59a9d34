"""Servers and frameworks that come between the app and its process start jobs, and drain them."""

import signal

import pytest

from tests.support.servers import Launch
from tests.support.waiting import wait_until

JOBS = """
    @jobs.job
    def long(gate="long"):
        note("long", gate=gate)
        wait_for(gate, current_run.sleep)

    @jobs.job(isolated=True)
    def apart():
        return current_app.name

    scheduler_started.connect(lambda app: note("started"), weak=False)
    scheduler_stopping.connect(lambda app: note("stopping"), weak=False)
"""
ASGI = """
    from asgiref.wsgi import WsgiToAsgi
    asgi = WsgiToAsgi(app)
"""
DASH = """
    import dash
    outer = dash.Dash(__name__)
    outer.layout = dash.html.Div()
    jobs = JobScheduler(app := configured(outer.server))
"""
CONNEXION = """
    import connexion
    outer = connexion.FlaskApp(__name__)
    jobs = JobScheduler(app := configured(outer.app))
    app.get("/")(lambda: "served")
"""
OWN_HANDLER = """
    signal.signal(signal.SIGTERM, lambda *_: (note("own handler"), os._exit(0)))
"""
UVICORN = "uvicorn app:asgi --port {port}"
WAITRESS = 'import waitress; waitress.serve(app, listen="127.0.0.1:{port}")'
GUNICORN = "gunicorn app:asgi --bind 127.0.0.1:{port} --no-control-socket -k"
ASGI_WORKERS = ["uvicorn_worker.UvicornWorker", "asgi"]


def script(code):
    return f"python -c 'from app import *; {code}'"


@pytest.mark.parametrize(
    ("source", "command"),
    [
        pytest.param(ASGI, UVICORN, id="uvicorn"),
        pytest.param(ASGI, f"{UVICORN} --workers 2", id="uvicorn-workers"),
        pytest.param(ASGI, script("import uvicorn; uvicorn.run(asgi, port={port})"), id="run"),
        *(pytest.param(ASGI, f"{GUNICORN} {kind}", id=kind) for kind in ASGI_WORKERS),
        pytest.param("", script(WAITRESS), id="waitress"),
        pytest.param(DASH, script("outer.run(port={port})"), id="dash"),
        pytest.param(CONNEXION, script("outer.run(port={port})"), id="connexion"),
        pytest.param(OWN_HANDLER, script("app.run(port={port})"), id="own-handler"),
        pytest.param("", script("jobs.start(app); time.sleep(100)"), id="start"),
    ],
)
def test_jobs_start_with_no_request_and_sigterm_drains_them(project, source, command):
    project.write(JOBS)
    run = project.app.long.enqueue()
    project.write(source + JOBS, with_app="JobScheduler" not in source)
    server = project.serve(Launch("other", command))
    [running] = project.wait("long")
    server.send_signal(signal.SIGTERM)
    project.wait("stopping", pid=running.pid)
    project.open("long")
    server.wait(30)
    assert [attempt.ending for attempt in run.refresh().history()] == ["succeeded"]
    assert len(project.notes("own handler")) == (source == OWN_HANDLER)


def test_ctrl_c_drains_gunicorns_uvicorn_worker(project):
    project.write(ASGI + JOBS)
    run = project.app.long.enqueue()
    server = project.serve(Launch("gunicorn", f"{GUNICORN} {ASGI_WORKERS[0]}"))
    project.wait("long")
    server.get()
    server.signal_group(signal.SIGINT)
    project.wait("stopping")
    project.open("long")
    server.wait(30)
    assert run.refresh().state == "succeeded"


def test_a_request_wakes_jobs_although_connexion_bypasses_the_middleware(project):
    project.write(JOBS)
    job = project.app.long
    project.write(CONNEXION + JOBS, with_app=False, JOBS_MODE="request")
    server = project.serve(Launch("uvicorn", script("outer.run(port={port})")))
    project.open("long")
    run = job.enqueue()
    wait_until(lambda: server.get() and run.refresh().finished)


@pytest.mark.parametrize("kind", ASGI_WORKERS)
def test_recycling_cuts_off_no_job_however_late_it_began(project, kind):
    project.write(ASGI + JOBS, JOBS_SHUTDOWN_TIMEOUT=0)
    early = project.app.long.enqueue("early")
    server = project.serve(Launch("gunicorn", f"{GUNICORN} {kind} --max-requests 2"))
    [running] = project.wait("long")
    assert {server.get() for _ in range(4)} == {str(running.pid)}
    late = project.app.long.enqueue("late")
    project.wait("long", gate="late")
    project.open("early")
    project.wait("stopping")
    assert server.get() == str(running.pid)
    project.open("late")
    project.wait("started", 2)
    assert [(run.wait(30).state, run.attempts) for run in (early, late)] == [("succeeded", 1)] * 2


def test_on_lambda_a_request_starts_no_thread(project):
    project.write(JOBS)
    call = "app(EnvironBuilder().get_environ(), lambda *args: None)"
    code = (
        f"from app import *; from werkzeug.test import *; {call}; print(threading.active_count())"
    )
    process = project.python("-c", code, env={"AWS_LAMBDA_FUNCTION_NAME": "shop"})
    assert (process.wait(30), process.output) == (0, "1\n")


def test_an_isolated_job_finds_an_app_that_was_loaded_under_a_made_up_name(project):
    """This is how mod_wsgi loads its script."""
    project.write(JOBS)
    run = project.app.apart.enqueue()
    code = """
import sys, types
module = sys.modules["_mod_wsgi_0a1b"] = types.ModuleType("_mod_wsgi_0a1b")
module.__file__ = "app.py"
exec(open("app.py").read(), vars(module))
module.jobs.run_and_block(module.app)
"""
    project.python("-c", code)
    assert run.wait(30).state == "succeeded"
