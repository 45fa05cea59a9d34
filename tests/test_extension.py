import stat
import subprocess
import sys
import threading

import pytest
from flask import Flask, current_app

from flask_jobs import JobScheduler, job_finished
from flask_jobs.testing import JobTester


def test_two_apps_on_one_extension_each_have_their_own_database(
    jobs, shop, make_app, drain, tmp_path
):
    other = make_app(f"sqlite:///{tmp_path / 'other.sqlite3'}", WHO="other")
    shop.config["WHO"] = "shop"
    senders = []

    @jobs.job
    def who():
        return current_app.config["WHO"]

    with job_finished.connected_to(lambda sender, run: senders.append(sender)):
        first = who.enqueue()
        with other.app_context():
            second = who.enqueue()
            assert jobs.runs.get(first.id) is None
        drain(other)
        assert first.refresh().state == "queued"
        drain()

    assert (first.refresh().result, second.refresh().result) == ("shop", "other")
    assert senders == [other, shop]
    assert type(senders[0]) is Flask


def test_the_database_is_made_on_first_use_and_is_private(tmp_path):
    app = Flask("shop", instance_path=str(tmp_path / "instance"))
    threads = threading.active_count()
    job = JobScheduler(app).job(print)
    assert not (tmp_path / "instance").exists()
    assert threading.active_count() <= threads

    job.enqueue("no app context is needed while there is only one app")

    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.glob("instance/*")}
    del modes["jobs.location"]  # It holds only the file's name.
    assert modes == dict.fromkeys(["jobs.sqlite3", "jobs.sqlite3-wal", "jobs.sqlite3-shm"], 0o600)


def test_testing_never_touches_the_real_database_even_if_set_late(jobs, make_app, tmp_path):
    app = make_app(f"sqlite:///{tmp_path / 'real.sqlite3'}")
    app.config["TESTING"] = True
    with app.app_context():
        run = jobs.job(print).enqueue()
        assert jobs.runs.list() == [run]
    assert not (tmp_path / "real.sqlite3").exists()


def test_an_unclear_app_is_an_error_that_says_what_to_do(jobs, make_app):
    job = jobs.job(print)
    make_app("sqlite:///a"), make_app("sqlite:///b")
    with pytest.raises(RuntimeError, match=r"app\.app_context"):
        job.enqueue()
    with Flask("stranger").app_context(), pytest.raises(RuntimeError, match="init_app"):
        job.enqueue()


def test_an_app_takes_only_one_scheduler(make_app):
    with pytest.raises(RuntimeError, match="already has a JobScheduler"):
        JobScheduler(make_app("sqlite:///a"))


def test_a_factory_may_declare_its_jobs_each_time_it_is_called(jobs):
    def create_app():
        app = Flask("shop")
        jobs.init_app(app)

        @jobs.hourly
        def sweep(): ...

        return app

    create_app()
    app = create_app()
    with app.app_context():
        assert len(JobTester(app).advance("1h")) == 1


@pytest.mark.parametrize("is_rebound", [True, False])
def test_a_factory_may_add_schedules_to_a_job_from_outside_it(jobs, is_rebound):
    def import_feed(region="all"): ...

    job = jobs.daily(import_feed, queue="feeds")

    def create_app(interval):
        jobs.init_app(app := Flask("shop"))
        for region in ("eu", "us"):
            jobs.every(interval, args=[region])(job if is_rebound else import_feed)
        return app

    create_app("1h")
    with (app := create_app("2h")).app_context():
        tester = JobTester(app)
        described = [schedule.describe() for schedule in jobs.schedules.list()]
        assert described == ["Every day at 00:00 (UTC)", "Every 2 hours", "Every 2 hours"]
        assert job.enqueue().queue == "feeds"
        tester.close()


def test_an_app_on_sqlite_does_not_load_sqlalchemy(tmp_path):
    script = f"""
import sys, flask, flask_jobs
app = flask.Flask("shop", instance_path={str(tmp_path)!r})
flask_jobs.JobScheduler(app).job(print).enqueue()
print("sqlalchemy" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
