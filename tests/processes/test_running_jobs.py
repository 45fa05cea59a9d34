"""What a running job may do to its worker, and what others can see of it and do to it."""

import socket
import sys

import pytest

from flask_jobs.monitoring.problems import Fault
from tests.support import driver
from tests.support.waiting import wait_until


def test_progress_is_fresh_elsewhere_and_commits_none_of_the_jobs_work(each_project):
    project = each_project
    project.write(
        """
        from flask_sqlalchemy import SQLAlchemy

        db = SQLAlchemy(app)
        rows = db.Table("rows", db.Column("id", db.Integer))

        @jobs.job(attempts=1)
        def load():
            db.session.execute(rows.insert().values(id=1))
            for done in range(101):
                current_run.progress(done, 100)
                if done == 40:
                    current_run.log("forty")
                    wait_for("rest")
            raise ValueError("rolled back")
        """,
        SQLALCHEMY_DATABASE_URI=project.url.replace("jobs.sqlite3", "shop.sqlite3"),
    )
    shop = project.app
    with shop.app.app_context():
        shop.db.create_all()
        project.worker()
        run = shop.load.enqueue()
        wait_until(lambda: [message.text for message in run.messages()] == ["forty"])
        assert (run.refresh().state, run.progress.done) == ("running", 40)
        project.open("rest")
        assert (run.wait(30).progress.done, run.progress.total) == (100, 100)
        assert shop.db.session.execute(shop.rows.select()).all() == []
        shop.db.session.close()
        shop.db.engine.dispose()


def test_a_timeout_ends_a_loop_and_abandons_a_thread_that_is_blocked(project):
    project.write(
        """
        import socket
        from flask_jobs.worker import pool

        pool.ABANDON_AFTER = 0.5

        @jobs.job(timeout=0.3, attempts=1)
        def loops():
            while True:
                current_run.progress(1)

        @jobs.job(timeout=0.3)
        def blocked(port):
            socket.create_connection(("127.0.0.1", port)).recv(1)

        @jobs.job
        def other(): ...
        """,
        JOBS_THREADS=1,
        JOBS_LEASE=2,
    )
    with socket.create_server(("127.0.0.1", 0)) as silent:
        app = project.app
        loops, blocked = app.loops.enqueue(), app.blocked.enqueue(silent.getsockname()[1])
        other = app.other.enqueue()
        project.worker()
        assert other.wait(30).state == "succeeded"
        for run in (loops, blocked):
            assert [attempt.ending for attempt in run.wait(30).history()] == ["timed out"]
        assert "abandoned" in blocked.error
        client = app.app.extensions["jobs"]
        wait_until(
            lambda: Fault.ABANDONED_THREAD in [p.fault for p in driver.status(client).problems]
        )


def test_async_jobs_run_side_by_side_under_gevent_and_can_be_cancelled(project):
    project.write(
        """
        async def report():
            while not os.path.exists("end.open"):
                current_run.progress(1)
                await asyncio.sleep(0.02)

        @jobs.job
        async def fetch(number):
            current_run.save_checkpoint(number)
            note("fetch")
            try:
                await asyncio.gather(report(), asyncio.to_thread(time.sleep, 0.01))
            finally:
                await asyncio.sleep(0)
                note("tidied", number=number)
            return [current_app.name, current_run.checkpoint]

        @app.get("/resolve")
        def resolve():
            import gevent
            return gevent.get_hub().threadpool.apply(str, ["as for a host name"])
        """,
        JOBS_THREADS=12,
    )
    first, *rest = project.app.fetch.enqueue_many([(n,) for n in range(12)])
    server = project.serve("gunicorn-gevent")
    project.wait("fetch", 12)
    assert server.get("/resolve") == "as for a host name"
    first.cancel()
    assert first.wait(30).state == "cancelled"
    assert project.notes("tidied", number=0)
    project.open("end")
    assert [run.wait(30).result for run in rest] == [["app", n] for n in range(1, 12)]
    assert server.terminate() == 0
    assert "Traceback" not in server.output


def test_an_async_job_is_cancelled_once_and_may_await_its_clean_up(project):
    project.write("""
        @jobs.job(timeout=0.1, attempts=1)
        async def crunch():
            try:
                while True:
                    current_run.progress(1)
            finally:
                await asyncio.sleep(0.05)
                note("tidied")
    """)
    project.worker()
    assert "timed out" in project.app.crunch.enqueue().wait(30).error
    assert project.notes("tidied")


FORKING = """
    import multiprocessing

    @jobs.job
    def follow_up(maker):
        note("follow up", maker=maker)

    def hide_forks_from_gunicorn():
        # Under gevent a fork inherits gunicorn's own loop, which exits once it sees a new parent.
        os.getppid = lambda master=os.getppid(): master

    def enqueue_and_linger(maker):
        follow_up.enqueue(maker)
        time.sleep(0.3)  # Long enough for a copy of the worker to show itself.

    def fork(target, *args):
        hide_forks_from_gunicorn()
        child = multiprocessing.get_context("fork").Process(target=target, args=args)
        child.start()
        return child

    @app.get("/fork")
    def from_view():
        hide_forks_from_gunicorn()
        if not (pid := os.fork()):
            enqueue_and_linger("view")
            os._exit(0)
        return str(os.waitpid(pid, 0)[1])

    @jobs.job
    def bystander():
        note("bystander")
        pid = os.getpid()
        while os.getpid() == pid:
            current_run.sleep(0.01)
        note("bystander")

    @jobs.job
    def from_job():
        (child := fork(enqueue_and_linger, "job")).join()
        sleeper = fork(lambda: open("asleep.open", "w").close() or time.sleep(100))
        wait_for("asleep")
        sleeper.terminate()
        sleeper.join()
        return [child.exitcode, sleeper.exitcode]
"""


FORK_AS_A_THREAD_STARTS = """
from gevent import monkey; monkey.patch_all()
import os, threading, gevent
import flask_jobs.compat.greenlets

thread = threading.Thread(target=lambda: os.write(1, b"ran"), name="jobs-test")
gevent.spawn(thread.start)
pid = gevent.spawn(os.fork).get()  # The thread has been spawned, and has not begun.
gevent.sleep(0.1)
os.waitpid(pid, 0) if pid else os._exit(0)
"""


def test_under_gevent_a_fork_does_not_begin_a_thread_that_was_starting(spawn):
    process = spawn([sys.executable, "-c", FORK_AS_A_THREAD_STARTS])
    assert (process.wait(), process.output) == (0, "ran")


@pytest.mark.parametrize("name", ["gunicorn-gthread", "gunicorn-gevent"])
def test_a_fork_of_a_view_or_job_can_enqueue_and_runs_nothing(each_project, name):
    project = each_project
    project.write(FORKING)
    server = project.serve(name)
    project.app.bystander.enqueue()
    pid = project.wait("bystander")[0].pid
    assert project.app.from_job.enqueue().wait(30).result == [0, -15]
    assert server.get("/fork") == "0"
    notes = project.wait("follow up", 2)
    assert [(note.maker, note.pid) for note in notes] == [("job", pid), ("view", pid)]
    assert len(project.notes("bystander")) == 1
    assert "held up" not in server.output
    assert "Traceback" not in server.output


def test_a_job_in_a_stand_alone_worker_can_terminate_its_fork(project):
    project.write(FORKING)
    project.worker()
    assert project.app.from_job.enqueue().wait(30).result == [0, -15]


@pytest.mark.parametrize("name", ["gunicorn-gevent-preload", "uwsgi"])
def test_an_enqueue_at_import_in_the_master_harms_no_worker(each_project, name):
    project = each_project
    project.write("""
        @jobs.job
        def work(source):
            note("work", source=source)

        work.enqueue("import")
        app.get("/enqueue")(lambda: work.enqueue("view").id)
    """)
    server = project.serve(name, workers=2)
    for _ in range(10):
        server.get("/enqueue")
    notes = project.wait("work", 11)
    assert sorted(note.source for note in notes) == ["import"] + ["view"] * 10
    assert server.pid not in {note.pid for note in notes}
    assert "Traceback" not in server.output
