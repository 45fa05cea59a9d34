"""Workers on PostgreSQL as it is really deployed: poolers, narrow roles, either driver."""

from urllib.parse import urlsplit

import pytest

from tests.support.waiting import wait_until

APP = """
@jobs.job
def work(number=0):
    note("work", number=number, modules=sorted({"psycopg", "psycopg2"} & {
        name for name, module in sys.modules.items() if module
    }))
"""
TICK = """
@jobs.cron("* * * * * *", catch_up="all")
def tick():
    note("tick", slot=current_run.scheduled_for.timestamp())
"""


@pytest.fixture
def project(make_project, postgres_url):
    with make_project(postgres_url) as project:
        yield project


def name_of(url):
    return urlsplit(url).path[1:]


def sessions(postgres, url, condition="true"):
    return postgres.execute(
        f"""SELECT query FROM pg_stat_activity
        WHERE datname = '{name_of(url)}' AND backend_type = 'client backend' AND {condition}"""
    )


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_each_run_and_slot_goes_once_through_a_transaction_pooler(
    make_project, pgbouncer_url, postgres, driver
):
    with make_project(pgbouncer_url.replace("postgresql:", f"postgresql+{driver}:")) as project:
        project.write(APP + TICK)
        workers = [project.worker(), project.worker()]
        project.wait("tick")
        runs = [project.app.work.enqueue(number) for number in range(500)]
        assert {run.wait(30).state for run in runs} == {"succeeded"}
        project.wait("tick", 3)
        assert [worker.terminate() for worker in workers] == [0, 0]
    assert sorted(note.number for note in project.notes("work")) == list(range(500))
    slots = [note.slot for note in project.notes("tick")]
    assert slots == [slots[0] + second for second in range(len(slots))]
    assert [worker.output for worker in workers] == ["", ""]
    held = postgres.execute(
        f"""SELECT 1 FROM pg_locks JOIN pg_database ON database = oid
        WHERE locktype = 'advisory' AND datname = '{name_of(pgbouncer_url)}'"""
    )
    assert held == []


@pytest.mark.parametrize(("driver", "absent"), [("psycopg", "psycopg2"), ("psycopg2", "psycopg")])
def test_either_driver_alone_is_woken_by_notify_and_keeps_five_connections(
    project, postgres, driver, absent
):
    url = project.url.replace("postgresql:", "postgres:")
    project.write(APP, JOBS_DATABASE_URL=url, JOBS_MAX_POLL_INTERVAL="1h", JOBS_THREADS=32)
    project.python(
        "-c",
        f"""import sys; sys.modules[{absent!r}] = None
import flask_jobs.worker.poller as poller; poller._SHORTEST_POLL = 3600  # So, never.
from app import *
@jobs.job
def spread():
    for number in range(20):
        work.enqueue(number)
@jobs.on("application_start")
def begin():
    spread.enqueue_many([()] * 32)
jobs.run_and_block(app)""",
    )
    notes = project.wait("work", 640)
    assert notes[0].modules == [driver]
    wait_until(lambda: sessions(postgres, url, "query = 'LISTEN flask_jobs'"))
    assert 2 <= len(sessions(postgres, url)) <= 5
    for number in (100, 101):
        assert project.app.work.enqueue(number).wait(20).state == "succeeded"


def test_a_role_without_ddl_rights_is_told_the_command_and_works_after_it(project, postgres):
    database = name_of(project.url)
    role = f"rows_only_{database}"
    postgres.execute(f"CREATE ROLE {role} LOGIN")
    as_role = {"FLASK_JOBS_DATABASE_URL": project.url.replace("postgres@", f"{role}@")}
    project.write(APP + TICK)
    worker = project.worker(env=as_role)
    worker.wait_for_output("flask jobs upgrade")

    assert project.flask("jobs", "upgrade").wait() == 0
    postgres.execute(
        f"""GRANT USAGE ON SCHEMA flask_jobs TO {role};
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA flask_jobs TO {role}""",
        database,
    )
    assert project.app.work.enqueue().wait(30).state == "succeeded"
    assert worker.terminate() == 0

    worker = project.worker(env=as_role)
    project.wait("tick", pid=worker.pid)
    assert (worker.terminate(), worker.output) == (0, "")


def test_idle_web_workers_hold_two_connections_each(project, postgres):
    project.write(APP + "app.get('/work')(lambda: work.enqueue().id)", JOBS_MAX_POLL_INTERVAL=None)
    server = project.serve("gunicorn-sync", workers=3)
    wait_until(lambda: len(sessions(postgres, project.url, "query = 'LISTEN flask_jobs'")) == 3)
    for _ in range(30):
        server.get("/work")
    project.wait("work", 30)
    wait_until(lambda: len(sessions(postgres, project.url)) == 6)


def test_a_host_whose_clock_is_wrong_goes_by_the_databases(project):
    skew = """
real_time, real_ns, skew = time.time, time.time_ns, float(os.environ.get("SKEW", 0))
if skew:
    time.time = lambda: real_time() + skew
    time.time_ns = lambda: real_ns() + int(skew * 1e9)

@jobs.job
def held():
    note("held")
    wait_for("gate")

@jobs.cron("* * * * * *", catch_up="all")
def tick():
    note("tick", slot=current_run.scheduled_for.timestamp(), now=real_time())
"""
    project.write(APP + skew, JOBS_LEASE=4)
    held, later = project.app.held.enqueue(), project.app.work.using(delay="1h").enqueue()
    behind = project.worker(env={"SKEW": -86400})
    project.wait("held")
    ahead = project.worker(env={"SKEW": 86400})
    ticks = project.wait("tick", len(project.notes("tick")) + 6)
    project.open("gate")
    assert [attempt.ending for attempt in held.wait(30).history()] == ["succeeded"]
    assert later.refresh().state == "queued"
    assert [tick.slot for tick in ticks] == [ticks[0].slot + n for n in range(len(ticks))]
    assert all(0 <= tick.now - tick.slot < 60 for tick in ticks)
    assert behind.output == ahead.output == ""


def test_an_app_moves_from_sqlite_with_its_waiting_runs_and_its_schedules_place(project):
    file = project.folder / "instance" / "jobs.sqlite3"
    project.write(APP + TICK, JOBS_DATABASE_URL=f"sqlite:///{file}")
    worker = project.worker()
    project.wait("tick")
    assert worker.terminate() == 0
    first = project.app.work.enqueue(1)
    second = project.app.work.using(after=[first]).enqueue(2)

    project.write(APP + TICK)
    assert project.flask("jobs", "transfer").wait() == 0
    worker = project.worker()
    assert project.jobs.runs.get(second.id).wait(30).state == "succeeded"
    assert [note.number for note in project.notes("work")] == [1, 2]
    slots = [note.slot for note in project.wait("tick", len(project.notes("tick")) + 1)]
    assert slots == [slots[0] + second for second in range(len(slots))]
