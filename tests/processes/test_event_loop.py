"""Async jobs share one loop."""

import asyncio
import contextvars
import runpy
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from flask import g
from flask_sqlalchemy import SQLAlchemy

from flask_jobs import current_run, job_enqueued, job_finished
from tests.support import driver
from tests.support.waiting import wait_until

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def site():
    class KeepsAlive(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.send_response_only(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), KeepsAlive) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_jobs_and_receivers_share_a_modules_client(jobs, shop, start_worker, site):
    client, heard = httpx.AsyncClient(trust_env=False), []

    @jobs.job(attempts=1)
    async def fetch():
        return (await client.get(site)).status_code

    async def receive(app, run):
        heard.append(await fetch())

    behind_a_decorator = jobs.job(lambda: fetch(), name="decorated", attempts=1)
    with job_finished.connected_to(receive, shop):
        for job in (fetch, behind_a_decorator):
            stop = start_worker()  # The loop outlasts a worker, as it must in request mode.
            assert [job.enqueue().wait(30).result for _ in range(2)] == [204, 204]
            stop()
    assert heard == [204] * 4
    jobs.job(client.aclose, name="close").enqueue()
    start_worker()
    wait_until(lambda: client.is_closed)


def test_async_runs_have_their_own_limit_contexts_and_sessions(
    jobs, make_app, database_url, start_worker
):
    app = make_app(database_url, JOBS_THREADS=1, JOBS_ASYNC_RUNS=50)
    app.config["SQLALCHEMY_DATABASE_URI"] = "sqlite://"
    db, sessions, go = SQLAlchemy(app), [], threading.Event()

    @jobs.job
    async def hold(number):
        g.number = number
        sessions.append(db.session())
        await current_run.save_checkpoint_async(number)
        while not go.is_set():
            await asyncio.sleep(0.02)
        return [g.number, current_run.checkpoint]

    with app.app_context():
        runs, before = hold.enqueue_many([(n,) for n in range(51)]), threading.active_count()
        start_worker(app)
        wait_until(lambda: len(set(sessions)) == 50)
        assert jobs.job(lambda: "done", name="plain").enqueue().wait(30).result == "done"
        assert runs[-1].refresh().state == "queued"
        assert threading.active_count() - before < 20
        go.set()
        assert [run.wait(30).result for run in runs] == [[n, n] for n in range(51)]


def test_by_default_async_runs_count_against_the_threads(jobs, start_worker):
    going, most = set(), []

    @jobs.job
    async def nap(number):
        going.add(number)
        await asyncio.sleep(0.02)
        most.append(len(going))
        going.remove(number)

    runs = nap.enqueue_many([(n,) for n in range(6)])
    start_worker(threads=2)
    assert {run.wait(30).state for run in runs} == {"succeeded"}
    assert max(most) <= 2


@pytest.mark.parametrize("is_async", [False, True])
def test_an_async_wrapper_wraps_both_kinds_of_job(jobs, drain, is_async):
    tenant, seen = contextvars.ContextVar("tenant"), []

    @jobs.around_run
    async def as_tenant(run):
        token = tenant.set(await asyncio.sleep(0, run.meta["tenant"]))
        try:
            yield
        except KeyError as error:
            seen.append(f"swallowed {error}")
        finally:
            tenant.reset(token)

    def work(error):
        seen.append(tenant.get())
        raise {"key": KeyError(1), "value": ValueError(2)}[error]

    async def work_async(error):
        work(error)

    job = jobs.job(work_async if is_async else work, attempts=1).using(meta={"tenant": "acme"})
    runs = job.enqueue_many([("key",), ("value",)])
    drain()
    assert seen == ["acme", "swallowed 1", "acme"]
    assert [run.refresh().error for run in runs] == [None, "ValueError: 2"]


def test_awaitable_forms_leave_the_loop_free_while_the_database_is_locked(jobs, shop, start_worker):
    locked, turned = threading.Event(), threading.Event()

    @jobs.job
    async def child(): ...

    @jobs.job
    async def parent():
        await asyncio.to_thread(locked.wait)
        both = asyncio.gather(child.enqueue_async(), current_run.save_checkpoint_async(1))
        await asyncio.sleep(0.05)
        turned.set()
        run, _ = await both
        with pytest.raises(Exception, match="would block the event loop"):
            child.using(delay="1h").enqueue().wait()
        return (await run.wait_async()).state

    async def receive(app, run): ...

    run = parent.enqueue()
    start_worker(threads=1)
    wait_until(lambda: run.refresh().state == "running")
    with job_enqueued.connected_to(receive, shop):
        assert shop.extensions["jobs"].database.write(lambda db: locked.set() or turned.wait(10))
        assert run.wait(30).result == "succeeded"


BLOCKED = """
    from flask_jobs.worker import executors, pool
    pool.ABANDON_AFTER, executors._UNHEALTHY_AFTER = 0.1, 0.5

    @jobs.job
    async def bystander():
        note("bystander", loop=id(asyncio.get_running_loop()))
        while not os.path.exists("end.open"):
            await asyncio.sleep(0.02)

    @jobs.job(timeout=1)
    async def blocker():
        wait_for("unblocked")

    plain = jobs.job(lambda: "done", name="plain")
"""


def outages(project):
    problems = driver.status(project.app.app).problems
    return {(problem.fault, problem.job) for problem in problems if problem.is_outage}


@pytest.fixture
def blocked(project):
    """A worker whose loop has been blocked past the blocker's timeout, and a run behind it."""
    project.write(BLOCKED, JOBS_SHUTDOWN_TIMEOUT=0)
    bystander, worker = project.app.bystander.enqueue(), project.worker()
    project.wait("bystander")
    assert "its task was abandoned" in project.app.blocker.enqueue().wait(30).error
    return worker, bystander


def test_a_blocked_loop_is_reported_until_it_goes_on_and_no_run_begins_twice(project, blocked):
    worker, bystander = blocked
    later = project.app.bystander.enqueue()
    assert project.app.plain.enqueue().wait(30).result == "done"
    wait_until(
        lambda: outages(project) == {("blocked_loop", "blocker"), ("abandoned_thread", None)}
    )
    assert f"blocked by blocker, at {project.folder / 'app.py'}:" in worker.output
    assert (bystander.refresh().state, later.refresh().state) == ("running", "queued")

    project.open("unblocked")
    project.open("end")
    for run in (bystander, later):
        assert [attempt.ending for attempt in run.wait(30).history()] == ["succeeded"]
    first, second = project.notes("bystander")
    assert first.loop == second.loop
    wait_until(lambda: not outages(project))


def test_a_worker_whose_loop_is_blocked_can_be_restarted_and_loses_no_run(project, blocked):
    worker, bystander = blocked
    assert worker.terminate() == 0
    project.open("end")
    project.worker()
    assert bystander.wait(30).state == "succeeded"


def test_a_jobs_own_tasks_end_with_it_and_a_librarys_go_on(jobs, drain):
    ended, tasks = [], []

    async def forever():
        try:
            await asyncio.Event().wait()
        finally:
            ended.append(g.tenant)

    @jobs.job
    async def spawn():
        g.tenant = "acme"
        tasks.extend(map(asyncio.create_task, [forever(), asyncio.sleep(60)]))
        await asyncio.sleep(0)

    spawn.enqueue()
    drain()
    assert (ended, [task.done() for task in tasks]) == (["acme"], [True, False])
    tasks[1].get_loop().call_soon_threadsafe(tasks[1].cancel)


def test_a_shared_pool_keeps_its_task_wherever_it_is_installed(jobs, drain, tmp_path, monkeypatch):
    (tmp_path / "pool-1.0.dist-info").mkdir()
    (tmp_path / "pool.py").write_text("async def maintain(closed): await closed.wait()")
    monkeypatch.syspath_prepend(tmp_path)
    maintain = runpy.run_path(str(tmp_path / "pool.py"))["maintain"]
    closed, tasks = asyncio.Event(), []

    @jobs.job
    async def opens():
        tasks.append(asyncio.create_task(maintain(closed)))

    @jobs.job
    async def closes():
        closed.set()
        await tasks[0]

    runs = [opens.enqueue(), closes.enqueue()]
    drain()
    assert [run.refresh().state for run in runs] == ["succeeded"] * 2
