"""In request mode jobs run after responses, and nothing happens between them."""

from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.support import driver
from tests.support.waiting import wait_until

SOURCE = """
    from flask import send_file

    @jobs.job
    def work(name, gate=None):
        note("work", name=name)
        if gate:
            wait_for(gate)

    @jobs.on("application_start")
    def warm_up():
        note("warm up")

    @scheduler_started.connect_via(app)
    def started(sender):
        note("started")

    @app.get("/enqueue/<name>")
    def enqueue(name):
        return work.enqueue(name, request.args.get("gate")).id

    def jobs_threads():
        return [thread.name for thread in threading.enumerate() if thread.name.startswith("jobs-")]

    def watch_threads():
        "Note each time that the last of the engine's threads has ended."
        while True:
            while not jobs_threads():
                time.sleep(0.01)
            while jobs_threads():
                time.sleep(0.01)
            note("at rest")

    @app.before_request
    def start_watching(watching=[]):
        if not watching:
            watching.append(threading.Thread(target=watch_threads, daemon=True).start())
"""

COUNT_TRANSACTIONS = """
    from flask_jobs.worker.worker import Worker

    def noted(event, function):
        return lambda *args, **kwargs: note(event) or function(*args, **kwargs)

    if "NOTE" in os.environ:
        database = app.extensions["jobs"].database
        database.read = noted("query", database.read)
        database.write = noted("query", database.write)
        Worker.run = noted("wake", Worker.run)
"""


def write(project, extra="", **config):
    project.write(SOURCE + extra, **{"JOBS_MODE": "request"} | config)


def come_to_rest(project):
    """Wait until the threads that did the latest work have ended."""
    last = max(note.at for note in project.notes("work"))
    wait_until(lambda: any(note.at > last for note in project.notes("at rest")))


@pytest.mark.parametrize(
    "name",
    ["flask-run", "gunicorn-sync", "gunicorn-gevent-preload", "uwsgi", "waitress", "granian"],
)
def test_a_request_starts_a_job_and_no_visitor_waits_for_it(project, name):
    write(project)
    server = project.serve(name)
    run = project.jobs.runs.get(server.get("/enqueue/slow?gate=end"))
    [work] = project.wait("work")
    assert server.get() == str(work.pid)
    project.open("end")
    assert run.wait(30).state == "succeeded"
    assert "Traceback" not in server.output


def test_a_view_that_waits_for_a_run_gets_it(project):
    write(
        project,
        """
    @app.get("/wait")
    def wait():
        return work.using(delay=0.3).enqueue("awaited").wait(20).state

    @app.get("/stream")
    def stream():
        return (work.using(delay=1.5).enqueue("streamed").wait(20).state for _ in range(1))
    """,
    )
    server = project.serve("gunicorn-sync")
    assert server.get("/wait") == server.get("/stream") == "succeeded"


def test_a_job_that_waits_in_a_request_context_starts_no_second_worker(project):
    write(
        project,
        """
    @jobs.job
    def render():
        with app.test_request_context():
            work.using(delay=0.2).enqueue("awaited").wait(20)
    """,
        JOBS_MODE="timer",
    )
    run = project.app.render.enqueue()
    project.worker()
    assert run.wait(30).state == "succeeded"
    assert len(project.notes("started")) == 1


def test_with_no_traffic_there_is_no_thread_and_no_query(project):
    write(project, COUNT_TRANSACTIONS, JOBS_LEASE=2)
    first = project.app.work.enqueue("first")
    server = project.serve("gunicorn-sync", env={"NOTE": 1})
    project.wait("query")  # It asks once whether an operator has chosen timer mode.
    server.wait_until_listening()
    assert not project.notes("wake")
    server.get()
    assert first.wait(30).state == "succeeded"
    come_to_rest(project)

    queries = len(project.notes("query"))
    second = project.app.work.enqueue("second")
    with pytest.raises(TimeoutError):
        second.wait(1.2)
    assert len(project.notes("query")) == queries
    server.get()
    assert second.wait(30).state == "succeeded"
    assert len(project.notes("started")) == len(project.notes("warm up")) == 1


def test_heavy_traffic_wakes_the_engine_once_a_second_and_the_last_request_counts(project):
    write(project, COUNT_TRANSACTIONS)
    server = project.serve("gunicorn-gthread", env={"NOTE": 1})
    wait_until(lambda: server.get() and len(project.notes("wake")) >= 3)
    server.get("/enqueue/last")
    project.wait("work", name="last")
    wakes = [note.at for note in project.notes("wake")]
    assert (wakes[-1] - wakes[0]) / (len(wakes) - 1) > 0.8


def test_streams_errors_and_other_middleware_pass_through_and_wake_the_engine(project):
    write(
        project,
        """
    from werkzeug.middleware.proxy_fix import ProxyFix

    @app.get("/stream")
    def stream():
        def chunks():
            try:
                yield "one "
                wait_for("stream")
                work.enqueue("streamed")
                yield "two"
            finally:
                note("closed")

        work.enqueue("before")
        return chunks()

    @app.get("/error")
    def error():
        work.enqueue("error")
        raise ValueError("a bug in a view")

    def shouting(wsgi_app):
        def shout(environ, start_response):
            body = wsgi_app(environ, start_response)
            try:
                yield from (chunk.upper() for chunk in body)
            finally:
                body.close()

        return shout

    app.wsgi_app = shouting(ProxyFix(app.wsgi_app))
    """,
        PROPAGATE_EXCEPTIONS=True,
    )
    server = project.serve("gunicorn-sync")
    server.wait_until_listening()
    with build_opener(ProxyHandler({})).open(f"{server.url}/stream", timeout=30) as response:
        assert response.read(4) == b"ONE "
        project.wait("work", name="before")
        come_to_rest(project)
        project.open("stream")
        assert response.read() == b"TWO"
    project.wait("work", name="streamed")
    assert len(project.notes("closed")) == 1
    come_to_rest(project)
    with pytest.raises(HTTPError, match="500"):
        server.get("/error")
    project.wait("work", name="error")
    assert "a bug in a view" in server.output


@pytest.mark.parametrize("name", ["gunicorn-sync", "uwsgi", "waitress"])
def test_the_server_gets_its_own_file_wrapper_back(project, name):
    write(
        project,
        """
    @app.get("/file/<how>")
    def file(how):
        path = os.path.abspath("big.txt")
        response = send_file(path if how == "path" else open(path, "rb"), "text/plain")
        request.environ["wrapper"] = response.response
        return response

    def outermost(environ, start_response, wsgi_app=app.wsgi_app):
        body = wsgi_app(environ, start_response)
        note("body", is_wrapper=body is environ["wrapper"])
        return body

    app.wsgi_app = outermost
    """,
    )
    (project.folder / "big.txt").write_text(text := "0123456789" * 50_000)
    run = project.app.work.enqueue("due")
    server = project.serve(name)
    assert server.get("/file/path") == server.get("/file/with-no-length") == text
    assert [body.is_wrapper for body in project.notes("body")] == [True, True]
    assert run.wait(30).state == "succeeded"


def test_a_jobs_database_that_is_down_breaks_no_request(project):
    (project.folder / "jobs.sqlite3").write_text("This is not a database. " * 100)
    write(project)
    server = project.serve("gunicorn-sync")
    assert server.get().isdigit()
    server.wait_for_output("held up")
    assert server.get().isdigit()


def test_a_switch_of_mode_reaches_every_process_and_outlives_a_restart(project):
    write(project, JOBS_MODE="timer")
    servers = [project.serve("gunicorn-sync"), project.serve("waitress")]
    serving = {int(server.get()) for server in servers}
    project.wait("warm up", 2)
    project.jobs.switch_mode("request")
    assert {note.pid for note in project.wait("at rest", 2)} == serving
    servers.pop().kill()
    servers.append(project.serve("waitress"))
    servers[1].wait_until_listening()
    run = project.app.work.enqueue("waits for a request")
    with pytest.raises(TimeoutError):
        run.wait(0.7)

    project.jobs.switch_mode(None)
    serving = {int(server.get()) for server in servers}
    assert run.wait(30).state == "succeeded"
    project.app.work.enqueue_many([("with no request", "end")] * 8)  # Four threads in each.
    assert {note.pid for note in project.wait("work", 8, name="with no request")} == serving


def test_a_server_configured_for_requests_starts_in_timer_mode_if_switched(project):
    write(project)
    project.jobs.switch_mode("timer")
    project.serve("gunicorn-sync")
    project.wait("warm up")
    assert project.app.work.enqueue("with no request").wait(30).state == "succeeded"


def test_a_script_that_calls_the_app_lets_the_jobs_it_woke_finish(project):
    write(project, "    scheduler_stopping.connect(lambda _: open('end.open', 'w'), weak=False)")
    run = project.app.work.enqueue("slow", "end")
    script = project.python("-c", "from app import *; app.test_client().get('/'); wait_for('exit')")
    project.wait("work")
    project.open("exit")
    assert script.wait() == 0
    assert run.refresh().state == "succeeded"


def test_a_tick_does_what_is_due_and_exits(each_project):
    project = each_project
    write(project, "    jobs.every('1s', name='often')(lambda: time.sleep(1.1))", JOBS_MODE="off")
    due = project.app.work.enqueue_many([("due",)] * 10)
    later = project.app.work.using(delay="1h").enqueue("later")
    assert project.flask("jobs", "tick").wait() == 0
    assert {run.refresh().state for run in due} == {"succeeded"}
    assert later.refresh().state == "queued"
    assert [run.state for run in project.jobs.runs.list(job="often")] == ["succeeded"]
    assert (len(project.notes("started")), project.notes("warm up")) == (1, [])


@pytest.mark.parametrize("way", ["request", "tick"])
def test_one_request_or_tick_is_enough_to_recover_from_a_crash(project, way):
    write(project, JOBS_LEASE=1)
    run = project.app.work.enqueue("slow", "end")
    crashing = project.worker()
    project.wait("work")
    crashing.kill()
    project.open("end")
    wait_until(lambda: not driver.status(project.app.app).workers)
    if way == "tick":
        assert project.flask("jobs", "tick").wait() == 0
        assert run.refresh().state == "succeeded"
    else:
        project.serve("gunicorn-sync").get()
        assert run.wait(30).state == "succeeded"
