from datetime import timedelta

import pytest

from flask_jobs import DatabaseError, Fail, Retry, current_run
from flask_jobs.admin import tokens
from flask_jobs.client.queues import read_pauses
from flask_jobs.database.transaction import TABLES
from flask_jobs.store import transfer
from flask_jobs.worker.claiming.capacity import Capacity
from flask_jobs.worker.claiming.claimer import Claimer


@pytest.fixture
def step(jobs):
    @jobs.job
    def step(text):
        if text == "fail":
            raise Fail("broken")
        if text == "resume" and not current_run.checkpoint:
            current_run.log("halfway")
            current_run.save_checkpoint(50)
            raise Retry(after="1h")
        return current_run.checkpoint or text

    @jobs.hourly
    def purge(): ...

    return step


@pytest.fixture
def new(make_app, postgres_url, step):
    return make_app(postgres_url)


@pytest.fixture
def move(new, cli_for, tmp_path):
    return lambda **options: cli_for(new)(f"transfer {tmp_path / 'jobs.sqlite3'}", **options)


def contents(app):
    statements = {table: f"SELECT * FROM flask_jobs.{table}" for table in TABLES}
    return app.extensions["jobs"].database.read(
        lambda db: {table: set(db.rows(statement)) for table, statement in statements.items()}
    )


def test_everything_is_carried_over_and_goes_on(jobs, shop, new, move, step, drain, clock):
    resumed, failed = step.enqueue("resume"), step.enqueue("fail")
    follower = step.using(after=resumed).enqueue("日本語 100% :x")
    step.enqueue_many([("x" * 30_000,)] * 210)
    jobs.schedules.save("purge", cron="30 * * * *")
    drain()
    before = contents(shop)
    with new.app_context():
        jobs.schedules.list()  # Looking at the new database does not count as using it.

    assert "Copied 1 schedule and 213 runs" in move().stdout

    for app in (shop, new):
        assert contents(app) | {"marks": None} == before | {"marks": None}
    new.extensions["jobs"].database.clock = clock
    clock.now += timedelta(minutes=61)
    drain(new)
    with new.app_context():
        assert jobs.runs.get(resumed.id).result == 50
        assert jobs.runs.get(follower.id).result == "日本語 100% :x"
        assert "broken" in jobs.runs.get(failed.id).history()[0].traceback
        assert [run.scheduled_for.minute for run in jobs.runs.list(job="purge")] == [30]


def test_a_run_whose_worker_crashed_is_rescued(jobs, shop, new, move, step, start_worker):
    run, client = step.enqueue("again"), shop.extensions["jobs"]
    client.database.write(Claimer(client, "gone").claim, Capacity(free=1))
    assert run.refresh().state == "running"

    move()
    start_worker(new)

    with new.app_context():
        assert jobs.runs.get(run.id).wait(30).result == "again"


def test_pauses_and_tokens_come_across_although_the_target_has_its_own(
    jobs, shop, new, move, step, cli_for
):
    jobs.queues.pause("billing")
    token = tokens.issue(shop.extensions["jobs"], tokens.Scope.TICK)
    cli_for(new)("pause --queue mail")
    tokens.issue(new.extensions["jobs"], tokens.Scope.TICK)

    move()

    assert read_pauses(new.extensions["jobs"]).queues == {"billing", "mail"}
    assert tokens.opens(new.extensions["jobs"], tokens.Scope.TICK, token)


def test_a_notification_to_the_old_file_counts_as_using_it(shop, move, step):
    run = step.using(delay="1h").enqueue("waits")
    move()
    run.notify("paid")
    assert "has been used since" in move(code=1).stderr


def test_repeating_it_repeats_no_run(jobs, shop, new, move, step, drain):
    step.enqueue("once")
    move()
    drain(new)
    with new.app_context():
        jobs.runs.discard_all()

    assert "transferred earlier" in move().stdout
    step.enqueue("late")
    assert "has been used since" in move(code=1).stderr
    assert contents(new)["runs"] == set()


def test_an_interrupted_transfer_leaves_nothing_and_can_be_repeated(
    shop, new, move, step, monkeypatch
):
    step.enqueue("once")
    copy = transfer._copy

    def break_off(source, target, table):
        if table == "schedules":
            raise DatabaseError("The link broke.")
        return copy(source, target, table)

    with monkeypatch.context() as patch:
        patch.setattr(transfer, "_copy", break_off)
        move(code=1)

    assert not any(contents(new).values())
    assert "1 run" in move().stdout


@pytest.mark.parametrize("side", ["SQLite", "PostgreSQL"])
def test_a_live_worker_on_either_side_is_refused(shop, new, move, step, start_worker, side):
    step.using(delay="1h").enqueue("waiting")
    start_worker(app := shop if side == "SQLite" else new)
    with app.app_context():
        step.enqueue("ping").wait(30)

    assert f"The {side} database has a live worker" in move(code=1).stderr


def test_a_database_that_is_in_use_is_not_merged_into(jobs, shop, new, move, step):
    step.enqueue("waiting")
    with new.app_context():
        jobs.schedules.pause("purge")

    assert "already has runs or edited schedules" in move(code=1).stderr
    assert contents(new)["runs"] == set()


def test_the_wrong_file_or_target_is_named(cli, cli_for, new, move, tmp_path):
    assert "There is no file" in move(code=1).stderr
    (other := tmp_path / "shop.sqlite3").touch()
    assert "is not a jobs database" in cli_for(new)(f"transfer {other}", code=1).stderr
    assert "Set JOBS_DATABASE_URL" in cli(f"transfer {other}", code=1).stderr
    assert other.read_bytes() == b""
