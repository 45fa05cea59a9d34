"""Real Celery workers on a real Redis. No web process and no beat helps them."""

import os
import signal
import socket
import sys
import threading
from contextlib import closing
from textwrap import dedent

import pytest
import redis
from celery import Celery

from flask_jobs.model.errors import InvalidValue
from tests.support import driver
from tests.support.project import Project
from tests.support.services import Redis
from tests.support.waiting import wait_until

MESSAGES = "flask_jobs.heavy"
APP = """
from celery import Celery

celery = Celery("shop", broker=app.config["BROKER"], set_as_current=False)
celery.conf.update(app.config["CELERY"])
jobs.use_celery(celery, queues=["heavy"])

@jobs.job(queue="heavy")
def quick(number=0):
    note("quick", number=number, parent=os.getppid())
    return current_app.name

@jobs.job(queue="heavy")
def held(gate="gate"):
    note("held", gate=gate)
    wait_for(gate, current_run.sleep)

@celery.task(name="own")
def own():
    note("own")
"""


class CeleryProject(Project):
    broker = None

    def write(self, source="", celery=None, **config):
        config = {"JOBS_MODE": "off", "BROKER": self.broker.url(), "CELERY": celery or {}} | config
        super().write(APP + dedent(source), **config)

    def celery(self, *arguments, concurrency=2):
        command = ["-m", "celery", "-A", "app.celery", "worker", "--without-mingle", "-l", "INFO"]
        process = self._spawn([sys.executable, *command, "-c", concurrency, *arguments])
        process.wait_for_output("ready.", timeout=60)
        return process

    @property
    def redis(self):
        return redis.Redis.from_url(self.broker.url())

    @property
    def status(self):
        return driver.status(self.app.app)


@pytest.fixture
def make_project(tmp_path, spawn, serve):
    def make(url):
        project = CeleryProject(tmp_path, url, spawn, serve)
        project.broker = broker
        return closing(project)

    with Redis() as broker:
        yield make


@pytest.fixture
def project(make_project, postgres_url):
    with make_project(postgres_url) as project:
        yield project


@pytest.mark.sqlite_only
def test_celery_alone_keeps_schedules_retries_delays_and_signals_going(make_project, database_url):
    with make_project(database_url) as project:
        project.write(
            """
            @jobs.cron("* * * * * *", queue="heavy", overlap="allow")
            def tick():
                note("tick", slot=current_run.scheduled_for)

            @jobs.job(queue="heavy", retry_in=0.2)
            def flaky():
                if current_run.attempt < 3:
                    raise ValueError("not yet")

            job_succeeded.connect(lambda app, run: note("succeeded", job=run.job), weak=False)
            scheduler_started.connect(lambda app: note("started"), weak=False)
            """,
            # Each task then runs in a new fork of a process that is using the database.
            celery={"worker_max_tasks_per_child": 1, "task_create_missing_queues": False},
        )
        worker = project.celery()
        flaky, delayed = project.app.flaky.enqueue(), project.app.quick.using(delay=1).enqueue()
        assert (flaky.wait(30).state, flaky.attempts) == ("succeeded", 3)
        assert delayed.wait(30).result == "app"
        [note] = project.notes("quick")
        assert note.parent == worker.pid
        assert project.notes("started", pid=note.pid)
        project.wait("succeeded", job="flaky")
        slots = [note.slot for note in project.wait("tick", 3)]
        assert len(set(slots)) == len(slots)


def test_concurrency_bounds_the_work_and_a_warm_shutdown_drains_it(project):
    project.write(celery={"task_time_limit": 1}, JOBS_SHUTDOWN_TIMEOUT=3)
    short, long, *waiting = project.app.held.enqueue_many([("short",), ("long",), (), (), ()])
    worker = project.celery()
    project.wait("held", 2)
    worker.send_signal(signal.SIGTERM)
    worker.wait_for_output("Warm shutdown")
    project.open("short")
    assert worker.wait() == 0
    assert short.refresh().state == "succeeded"
    assert long.refresh().state == "queued"
    assert [attempt.ending for attempt in long.history()] == ["interrupted"]
    assert [run.refresh().attempts for run in waiting] == [0, 0, 0]
    assert project.status.workers == []


def test_a_backlog_does_not_starve_celerys_own_tasks(project):
    project.write("""
        @jobs.job(queue="heavy")
        def slow():
            note("slow")
            time.sleep(0.1)
    """)
    last = project.app.slow.enqueue_many([()] * 1000)[-1]
    project.celery(concurrency=1)
    project.wait("slow")
    project.app.own.delay()
    project.wait("own")
    assert last.refresh().state == "queued"


@pytest.mark.parametrize("victim", ["pool process", "whole worker"])
def test_the_run_of_a_killed_worker_is_rescued(project, victim):
    project.write(JOBS_LEASE=2)
    run = project.app.held.enqueue()
    worker = project.celery()
    [first] = project.wait("held")
    if victim == "pool process":
        os.kill(first.pid, signal.SIGKILL)
    else:
        worker.kill()
        project.celery()
    project.open("gate")
    assert run.wait(30).state == "succeeded"
    assert [attempt.ending for attempt in run.history()] == ["lost", "succeeded"]


def test_lost_and_repeated_messages_lose_and_repeat_nothing(project):
    project.write()
    runs = project.app.quick.enqueue_many([(number,) for number in range(50)])
    wait_until(lambda: project.redis.llen(MESSAGES))
    project.redis.flushall()
    project.celery()
    assert {run.wait(30).state for run in runs} == {"succeeded"}

    project.redis.flushall()  # Now under a live worker, whose bindings go too.
    assert project.app.quick.using(delay=0.2).enqueue(50).wait(30).state == "succeeded"

    for number in range(51, 61):
        runs.append(project.app.quick.enqueue(number))
        for _ in range(3):
            project.app.celery.send_task(MESSAGES, queue=MESSAGES)
    assert {run.wait(30).state for run in runs} == {"succeeded"}
    wait_until(lambda: not project.redis.llen(MESSAGES))
    assert sorted(note.number for note in project.notes("quick")) == list(range(61))


def test_health_follows_the_celery_workers_and_their_broker(project):
    def has_acknowledged_every_message():
        commands = project.redis.info("commandstats")
        return commands["cmdstat_lpush"]["calls"] == commands["cmdstat_hdel"]["calls"]

    def problems():
        return [problem.text for problem in project.status.problems]

    project.write("""
        @jobs.job
        def plain(): ...
    """)
    nobody = ["Runs are waiting. No live worker that has 'quick' works the queue 'heavy'."]
    ordinary = project.worker()
    runs = [project.app.quick.enqueue() for _ in range(20)]
    assert project.app.plain.enqueue().wait(30).state == "succeeded"
    assert problems() == nobody
    assert wait_until(lambda: project.redis.llen(MESSAGES)) <= 2  # One from each process at most.

    ordinary.terminate()
    project.celery("--pool", "threads")
    assert {run.wait(30).state for run in runs} == {"succeeded"}
    wait_until(lambda: len(project.status.workers) == 1, what="the tasks to end")
    assert problems() == []

    # Celery 5.7's worker crashes if Redis goes away before a message is acknowledged.
    wait_until(has_acknowledged_every_message)
    project.broker.stop(immediate=True)
    wait_until(lambda: runs.append(project.app.quick.enqueue()) or problems() == nobody)
    project.broker.start()
    assert {run.wait(60).state for run in runs} == {"succeeded"}
    assert problems() == []


def test_an_abandoned_thread_stays_in_the_health_check_after_its_task(project):
    def faults():
        return [problem.fault for problem in project.status.problems if problem.is_outage]

    project.write("""
        import flask_jobs.worker.pool
        flask_jobs.worker.pool.ABANDON_AFTER = 0.1

        @jobs.job(queue="heavy", timeout=0.1)
        def deaf():
            wait_for("gate")
    """)
    project.celery(concurrency=1)
    assert project.app.deaf.enqueue().wait(30).state == "failed"
    project.app.own.delay()
    project.wait("own")
    wait_until(lambda: faults() == ["abandoned_thread"])
    project.open("gate")
    wait_until(lambda: not faults())


def test_a_worker_takes_only_the_queues_that_it_is_given(project):
    project.write("""
        jobs.use_celery(celery, queues=["mail"])
    """)
    heavy, mail = project.app.quick.enqueue(), project.app.quick.using(queue="mail").enqueue()
    worker = project.celery("-Q", "celery,mail", "--pool", "solo")
    assert mail.wait(30).state == "succeeded"
    assert worker.terminate() == 0
    assert heavy.refresh().state == "queued"


def test_a_factory_that_is_called_twice_gives_each_celery_app_its_own_flask_app(project):
    source = """
        from celery import Celery

        jobs = JobScheduler()

        @jobs.job(queue="heavy")
        def whose():
            return current_app.name

        def create_app(name):
            app = configured(Flask(name))
            jobs.init_app(app)
            app.extensions["celery"] = Celery(broker=app.config["BROKER"], set_as_current=False)
            jobs.use_celery(app.extensions["celery"], queues=["heavy"])
            return app

        app, other = create_app("first"), create_app("second")
        celery = app.extensions["celery"]
    """
    Project.write(project, source, with_app=False, BROKER=project.broker.url())
    project.celery(concurrency=1)
    with project.app.app.app_context():
        assert project.app.whose.enqueue().wait(30).result == "first"


def test_an_enqueue_does_not_wait_for_a_silent_broker(project):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        project.write(BROKER=f"redis://127.0.0.1:{silent.getsockname()[1]}/0")
        project.app.quick.enqueue()
        silent.settimeout(30)
        with silent.accept()[0] as connection:
            assert project.app.quick.enqueue().state == "queued"
            connection.setblocking(False)
            with pytest.raises(BlockingIOError):  # The sender has not yet given up.
                list(iter(lambda: connection.recv(4096), b""))


def test_an_app_under_test_sends_nothing_and_drains_those_queues_itself(shop, jobs, drain):
    shop.extensions["jobs"].under_test = True
    jobs.use_celery(Celery(broker="memory://", set_as_current=False), queues=["heavy"])
    threads = set(threading.enumerate())
    run = jobs.job(name="answer", queue="heavy")(lambda: 42).enqueue()
    assert "jobs-celery" not in {thread.name for thread in set(threading.enumerate()) - threads}
    drain()
    assert run.refresh().result == 42


def test_wrong_arguments_are_named(jobs):
    with pytest.raises(InvalidValue, match="is not a Celery app"):
        jobs.use_celery("redis://", queues=["heavy"])
    with pytest.raises(InvalidValue, match="queues"):
        jobs.use_celery(Celery(set_as_current=False), queues=[])


def test_celerys_own_tools_see_the_job_and_its_failure(project):
    project.write("""
        @jobs.job(queue="heavy", attempts=1)
        def video():
            raise ValueError("no such codec")
    """)
    worker = project.celery()
    run = project.app.held.enqueue()
    project.wait("held")
    [tasks] = project.app.celery.control.inspect(timeout=30, limit=1).active().values()
    assert [(t["args"], t["kwargs"]) for t in tasks if t["args"]] == [(["held"], {"run": run.id})]
    failed = project.app.video.enqueue()
    worker.wait_for_output(f"JobFailed('video (run {failed.id}): ValueError: no such codec')")


@pytest.mark.parametrize("pool", ["prefork", "gevent"])
def test_a_task_has_none_of_celerys_time_limits_and_leaves_no_timer(project, pool):
    source = """
        from celery.worker.control import inspect_command

        @inspect_command()
        def timers(state):
            times = [getattr(entry, "eta", 0) for entry in state.consumer.timer.queue]
            return max(times, default=0) - time.monotonic()

        @jobs.job(queue="heavy")
        def slow():
            time.sleep(1)
    """
    project.write(source, celery={"task_time_limit": 0.3, "task_soft_time_limit": 0.2})
    worker = project.celery(f"--pool={pool}")
    run = project.app.slow.enqueue().wait(30)
    assert (run.state, run.attempts) == ("succeeded", 1)
    [reply] = project.app.celery.control.broadcast("timers", reply=True, timeout=30, limit=1)
    assert max(reply.values()) < 86400
    assert "time limit" not in worker.output


def test_a_pool_that_spawns_stops_within_the_shutdown_timeout(project):
    project.write(JOBS_SHUTDOWN_TIMEOUT=0)
    worker = project.celery("--pool-start-method=spawn", concurrency=1)
    run = project.app.held.enqueue()
    project.wait("held")
    assert worker.terminate() == 0
    assert [attempt.ending for attempt in run.refresh().history()] == ["interrupted"]


def test_a_workflow_and_its_children_go_through_celery(project):
    project.write("""
        @jobs.job(queue="heavy")
        def flow():
            current_run.wait("nap", 0.1)
            count = current_run.wait_for("count")
            return current_run.gather("all", map(quick.prepare, range(count))).succeeded
    """)
    project.celery()
    run = project.app.flow.enqueue()
    wait_until(lambda: run.refresh().record.at_step == 2)
    run.notify("count", 3)
    assert run.wait(30).result == 3


def test_a_job_that_fills_the_pool_may_wait_for_a_run_in_another_queue(project):
    project.write("""
        jobs.use_celery(celery, queues=["mail"])

        @jobs.job(queue="heavy")
        def outer():
            return quick.using(queue="mail").enqueue().wait(30).state
    """)
    project.celery(concurrency=1)
    assert project.app.outer.enqueue().wait(60).result == "succeeded"
