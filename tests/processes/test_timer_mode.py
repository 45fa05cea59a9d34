"""Jobs run by themselves in each process that serves the app, and nowhere else."""

import os
import signal
from itertools import pairwise

import pytest

from tests.support.servers import LAUNCHES, Launch
from tests.support.waiting import wait_until

TICKING = """
    @jobs.every("1s", catch_up="all")
    def tick():
        note("tick", slot=current_run.scheduled_for.timestamp(), code="first")

    @scheduler_started.connect_via(app)
    def started(sender):
        note("started")

    @scheduler_stopping.connect_via(app)
    def stopping(sender):
        note("stopping")

    @jobs.on("application_start")
    def warm_up():
        note("warm up")

    @jobs.daily(run_on_start=True)
    def report():
        note("report")
"""

DUE = """
    @jobs.job
    def due():
        note("ran")

    @app.get("/threads")
    def threads():
        return " ".join(t.name for t in threading.enumerate() if t.name.startswith("jobs-"))
"""


def pids(notes):
    return sorted(note.pid for note in notes)


def assert_one_run_per_slot(ticks, every=1):
    slots = sorted(tick.slot for tick in ticks)
    assert {round(later - earlier, 3) for earlier, later in pairwise(slots)} == {every}


@pytest.mark.parametrize("name", LAUNCHES)
def test_jobs_run_with_no_request_and_finish_before_the_server_exits(project, name):
    project.write(
        TICKING.replace("1s", "0.25s")
        + """
    @jobs.job
    def short():
        note("short")
        wait_for("stop")
        time.sleep(0.1)

    scheduler_stopping.connect(lambda sender: open("stop.open", "w").close(), weak=False)
    """
    )
    short = project.app.short.enqueue()
    count = 2 if LAUNCHES[name].has_workers else 1
    server = project.serve(name, workers=count)
    serving = pids(project.wait("started", count))
    # Granian can miss a SIGTERM that reaches a worker in the moment after its app has loaded.
    project.wait("tick", len(project.notes("tick")) + 3)
    [running] = project.wait("short")
    if "reloader" in name:  # The parent would kill its child outright.
        os.kill(running.pid, signal.SIGTERM)
    else:
        server.send_signal(signal.SIGTERM)
    server.wait()

    assert pids(project.notes("started")) == pids(project.notes("stopping")) == serving
    assert len(set(serving)) == count
    assert set(pids(project.notes("tick"))) <= set(serving)
    assert (server.pid in serving) == (count == 1 and "reloader" not in name)
    assert_one_run_per_slot(project.notes("tick"), every=0.25)
    assert len(project.notes("warm up")) == len(project.notes("report")) == 1
    assert (short.refresh().state, len(short.history())) == ("succeeded", 1)
    assert "Traceback" not in server.output


@pytest.mark.parametrize(
    ("database_url", "name"),
    [("sqlite", "uwsgi"), ("postgresql", "gunicorn-sync-preload")],
    indirect=["database_url"],
)
def test_a_slot_makes_one_run_however_many_processes_serve(each_project, name):
    each_project.write(TICKING)
    server = each_project.serve(name, workers=8)
    each_project.wait("started", 8)
    ticks = each_project.wait("tick", len(each_project.notes("tick")) + 3)
    assert_one_run_per_slot(ticks)
    assert server.pid not in pids(ticks)


def test_a_start_is_one_event_for_four_workers_and_their_replacements(project):
    project.write(TICKING)
    server = project.serve("gunicorn-sync", workers=4)
    first, *_ = project.wait("started", 4)
    os.kill(first.pid, signal.SIGTERM)
    project.wait("started", 5)
    ticks = project.wait("tick", len(project.notes("tick")) + 2)
    server.terminate()
    assert_one_run_per_slot(ticks)
    assert server.pid not in pids(ticks)
    assert len(project.jobs.runs.list(job="warm_up")) == 1
    assert len(project.jobs.runs.list(job="report")) == 1

    project.serve("gunicorn-sync")
    project.wait("warm up", 2)
    project.wait("report", 2)


def test_the_reloader_runs_edited_code_and_repeats_no_slot(project):
    project.write(TICKING)
    server = project.serve("app-run-reloader")
    project.wait("tick")
    project.write(TICKING.replace("first", "edited"))
    project.wait("tick", code="edited")
    assert_one_run_per_slot(project.notes("tick"))
    assert server.pid not in pids(project.notes("started"))


def test_debug_without_the_reloader_runs_jobs(project):
    project.write(TICKING)
    server = project.serve("flask-run-reloader", "--no-reload")
    assert pids(project.wait("tick"))[0] == server.pid


@pytest.mark.parametrize("name", ["flask-run", "uwsgi-lazy-apps"])
def test_nothing_is_claimed_until_the_module_has_declared_its_jobs(project, name):
    project.write("""
        time.sleep(float(os.environ.get("PAUSE", 0)))

        @jobs.job
        def overdue():
            note("ran", helper=HELPER)

        time.sleep(float(os.environ.get("PAUSE", 0)))
        HELPER = "defined"
    """)
    run = project.app.overdue.enqueue()
    project.serve(name, env={"PAUSE": 0.3})
    assert (run.wait(30).state, run.attempts) == ("succeeded", 1)
    assert len(project.notes("ran", helper="defined")) == 1


def test_an_unknown_server_runs_jobs_from_its_first_request_on(project):
    project.write(TICKING)
    script = 'import wsgiref.simple_server as s; s.make_server("127.0.0.1", {port}, app)'
    launch = Launch("wsgiref", f"python -c 'from app import app; {script}.serve_forever()'")
    project.serve(launch).get()
    assert_one_run_per_slot(project.wait("tick", 2))


@pytest.mark.parametrize("env", [{"FLASK_JOBS_MODE": "off"}, {"FLASK_TESTING": "true"}], ids=str)
def test_a_server_that_is_off_or_testing_only_enqueues(project, env):
    project.write(DUE + "    app.get('/enqueue')(lambda: due.enqueue().state)")
    server = project.serve("gunicorn-sync", env=env)
    assert server.get("/enqueue") == "queued"
    assert server.get("/threads") == ""
    server.terminate()
    assert not project.notes("ran")


def test_a_flask_command_starts_no_worker(project):
    project.write(
        DUE
        + """
    @app.cli.group()
    def db(): ...

    @db.command()
    def upgrade():
        time.sleep(0.3)  # Long enough for a wrong start.
    """
    )
    assert project.flask("db", "upgrade").wait() == 0
    assert not (project.folder / "jobs.sqlite3").exists()
    run = project.app.due.enqueue()
    assert project.flask("db", "upgrade").wait() == 0
    assert (run.refresh().state, run.attempts) == ("queued", 0)


def test_a_script_that_uses_the_test_client_starts_no_worker(project):
    project.write(DUE + "    app.get('/stream')(lambda: iter(['a', 'b']))")
    script = "from app import *; app.test_client().get('/stream').close(); note(threads() or '-')"
    assert project.python("-c", script).wait() == 0
    assert project.notes("-")


@pytest.mark.parametrize("host", ["server", "worker"])
def test_a_job_in_a_blueprint_module_has_a_fresh_app_context(project, host):
    (project.folder / "reports.py").write_text(
        "from flask import Blueprint, current_app, g\n"
        "from flask_jobs import JobScheduler\n"
        "from flask_sqlalchemy import SQLAlchemy\n"
        "db, jobs, blueprint = SQLAlchemy(), JobScheduler(), Blueprint('reports', __name__)\n"
        "class Order(db.Model):\n"
        "    id = db.Column(db.Integer, primary_key=True)\n"
        "@jobs.job\n"
        "def count():\n"
        "    is_fresh, g.in_job = 'in_job' not in g, True\n"
        "    return [is_fresh, current_app.config['SHOP'], Order.query.count()]\n"
    )
    project.write(
        """
        from reports import Order, blueprint, count, db, jobs

        app = configured(Flask(__name__))
        db.init_app(app)
        jobs.init_app(app)
        app.register_blueprint(blueprint)
        app.teardown_appcontext(lambda error: g.get("in_job") and note("teardown"))
        job_finished.connect(lambda sender, run: note("done", result=run.result), weak=False)
        with app.app_context():
            db.create_all()
            db.session.add(Order())
            db.session.commit()
            count.enqueue_many([(), ()])
        """,
        with_app=False,
        SHOP="corner",
        JOBS_THREADS=1,
        SQLALCHEMY_DATABASE_URI=f"sqlite:///{project.folder / 'shop.sqlite3'}",
    )
    project.serve("waitress") if host == "server" else project.flask("jobs", "worker")
    assert [done.result for done in project.wait("done", 2)] == [[True, "corner", 1]] * 2
    assert len(project.notes("teardown")) == 2


@pytest.mark.parametrize("name", ["gunicorn-sync-preload", "gunicorn-gevent-preload"])
def test_a_schedule_saved_and_changed_in_a_view_takes_effect_in_the_workers(project, name):
    project.write("""
        @jobs.job
        def digest(edition):
            note("digest", edition=edition)

        @app.get("/save/<every>")
        def save(every):
            return jobs.schedules.save("digest", job="digest", every=every, args=[every]).name
    """)
    server = project.serve(name, workers=3)
    server.get("/save/1h")
    project.wait("digest", edition="1h")
    server.get("/save/1s")
    project.wait("digest", 2, edition="1s")
    assert server.pid not in pids(project.notes("digest"))


@pytest.mark.parametrize("name", ["flask-run", "gunicorn-sync"])
def test_a_failed_job_is_on_stderr_with_no_logging_set_up(project, name):
    project.write("""
        @jobs.job(attempts=1)
        def charge_card():
            raise ValueError("no such card")
    """)
    run = project.app.charge_card.enqueue()
    server = project.serve(name)
    wait_until(lambda: run.refresh().state == "failed")
    assert f"charge_card (run {run.id}) ended as failed" in server.output
    assert server.output.count('raise ValueError("no such card")') == 1


def test_under_uwsgi_without_threads_the_log_and_the_doctor_say_that_nothing_runs(project):
    project.write(TICKING)
    # Current releases cannot turn threads off. This is what older ones report by default.
    old_uwsgi = "import uwsgi; uwsgi.has_threads = 0; from app import app"
    (project.folder / "old_uwsgi.py").write_text(old_uwsgi)
    server = project.serve("uwsgi", module="old_uwsgi")
    server.wait_for_output("Set `enable-threads = true`")
    server.get()
    doctor = project.flask("jobs", "doctor")
    assert doctor.wait() != 0
    assert "No worker is live" in doctor.output
