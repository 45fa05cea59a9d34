"""An event is kept for a listener that is paused, or whose workers are away."""

from datetime import timedelta

import pytest

from flask_jobs import JobScheduler
from flask_jobs.database.postgres.statements import PostgresTransaction
from flask_jobs.schedules import events
from tests.support import driver


@pytest.fixture
def deploy(shop, make_app, database_url, clock):
    """`deploy(scheduler)` starts a worker of another release, and does what is due there."""

    def deploy(scheduler):
        client = make_app(database_url, scheduler).extensions["jobs"]
        client.database.clock = clock
        worker = driver.inline_worker(client)
        while worker.step() is not None:
            pass

    return deploy


def billing(name="invoice", **options):
    scheduler = JobScheduler()
    scheduler.on("order.paid", name=name, **options)(lambda order_id: order_id)
    return scheduler


def faults(shop):
    driver.heartbeat(client := shop.extensions["jobs"], "worker", 1).beat()
    status = driver.status(client)
    return status.is_healthy, [problem.fault for problem in status.problems]


def test_a_paused_listener_runs_its_events_in_order_when_it_is_resumed(jobs, shop, clock, drain):
    seen = []
    jobs.on("ping", name="listen")(lambda number: seen.append(number))
    jobs.schedules.pause("listen")
    runs = [jobs.emit("ping", number=number)[0] for number in range(3)]
    clock.now += timedelta(days=100)
    drain()
    assert (seen, runs[0].refresh().state, faults(shop)) == ([], "queued", (True, ["held_events"]))
    assert "is paused" in driver.reason(shop, runs[0]).text

    runs[1].cancel()
    jobs.schedules.resume("listen")
    assert faults(shop) == (True, [])  # The time for which they were held is no stall.
    drain()
    assert (seen, faults(shop)) == ([0, 2], (True, []))


@pytest.mark.sqlite_only
def test_a_listener_that_code_switches_off_keeps_nothing(jobs, shop):
    jobs.on("ping", enabled=False)(print)
    assert jobs.emit("ping") == []


@pytest.mark.sqlite_only
def test_deleting_a_paused_listener_skips_what_was_kept(jobs, shop):
    jobs.schedules.save("extra", job=jobs.job(print), on="ping", enabled=False)
    [run] = jobs.emit("ping")
    jobs.schedules.delete("extra")
    assert (run.refresh().state, run.error) == ("skipped", "Its schedule was deleted.")


@pytest.mark.sqlite_only
def test_events_wait_for_workers_that_are_away(jobs, shop, clock, deploy):
    jobs.job(print)
    deploy(billing())
    [early] = jobs.emit("order.paid", order_id=1)
    clock.now += timedelta(minutes=11)
    deploy(jobs)
    [late] = jobs.emit("order.paid", order_id=2)
    clock.now += timedelta(days=6, hours=23)
    deploy(jobs)
    assert faults(shop) == (True, ["held_events"])
    assert "kept until one has" in driver.reason(shop, late).text

    deploy(billing())
    assert [run.refresh().result for run in (early, late)] == [1, 2]


@pytest.mark.sqlite_only
def test_events_stay_for_a_listener_that_is_long_away_but_no_new_ones_come(
    jobs, shop, clock, deploy
):
    deploy(billing())
    clock.now += timedelta(days=29)
    deploy(jobs)
    [run] = jobs.emit("order.paid", order_id=1)
    clock.now += timedelta(days=400)
    deploy(jobs)
    assert jobs.emit("order.paid", order_id=2) == []
    deploy(billing())
    assert run.refresh().result == 1


@pytest.mark.sqlite_only
def test_a_listener_whose_decorator_was_removed_keeps_nothing(jobs, shop, deploy):
    deploy(billing())
    (later := JobScheduler()).job(lambda order_id: None, name="invoice")
    deploy(later)
    assert jobs.emit("order.paid", order_id=1) == []


@pytest.mark.sqlite_only
def test_what_was_kept_goes_with_a_renamed_listener_once(jobs, shop, deploy):
    deploy(billing())
    jobs.schedules.pause("invoice")
    jobs.emit("order.paid", order_id=1)
    deploy(renamed := billing("bill", aliases=["invoice"]))
    jobs.emit("order.paid", order_id=2)
    jobs.schedules.resume("bill")
    deploy(renamed)
    assert [run.result for run in jobs.runs.list()] == [2, 1]


def test_a_web_process_that_imports_the_listener_keeps_its_events(
    jobs, make_app, database_url, clock, deploy
):
    web = billing()
    app = make_app(database_url, web)
    app.extensions["jobs"].database.clock = clock
    deploy(billing())
    with app.app_context():
        web.emit("order.paid", order_id=1)
    clock.now += timedelta(minutes=11)
    deploy(jobs)
    with app.app_context():
        [run] = web.emit("order.paid", order_id=2)
    deploy(billing())
    assert run.refresh().result == 2


@pytest.mark.sqlite_only
def test_an_ordered_listener_keeps_its_order_while_its_events_are_released(
    jobs, shop, drain, monkeypatch
):
    seen = []
    jobs.on("sold", name="book", ordered=True)(lambda number: seen.append(number))
    jobs.schedules.pause("book")
    for number in range(4):
        jobs.emit("sold", number=number)

    def between_two_batches():
        if not seen:
            seen.append("released")
            jobs.emit("sold", number=4)
            drain()

    monkeypatch.setattr(events, "_HELD_BATCH", 2)
    drain()
    shop.extensions["jobs"].wakers.append(between_two_batches)
    jobs.schedules.resume("book")
    drain()
    assert seen == ["released", 0, 1, 2, 3, 4]


@pytest.mark.parametrize("change", ["pause", "resume"])
def test_an_event_makes_one_run_although_its_listener_changes_meanwhile(
    jobs, make_app, postgres_url, monkeypatch, change
):
    jobs.on("ping", name="listen")(lambda: None)
    rows, to_do = PostgresTransaction.rows, [change]

    def change_after_the_first_look(db, statement, **parameters):
        found = rows(db, statement, **parameters)
        if "listens_to = " in statement and to_do:
            getattr(jobs.schedules, to_do.pop())("listen")
        return found

    with make_app(postgres_url).app_context():
        (jobs.schedules.pause if change == "resume" else jobs.schedules.resume)("listen")
        monkeypatch.setattr(PostgresTransaction, "rows", change_after_the_first_look)
        assert (len(jobs.emit("ping")), to_do) == (1, [])


def test_an_event_that_is_cancelled_and_retried_waits_for_its_listener_again(jobs, shop, drain):
    jobs.on("ping", name="listen")(lambda: None)
    jobs.schedules.pause("listen")
    [run] = jobs.emit("ping")
    assert (run.cancel(), run.retry()) == (True, True)
    drain()
    assert run.refresh().state == "queued"
    jobs.schedules.resume("listen")
    drain()
    assert run.refresh().state == "succeeded"
