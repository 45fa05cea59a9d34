"""`once=`: idempotency keys for runs and for notifications."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Barrier

import pytest

from flask_jobs import InvalidValue, JobScheduler, current_run
from flask_jobs.client.outbox.moving import Sweeper
from flask_jobs.store import steps
from tests.support import driver


def test_the_first_run_stands_for_every_later_call_while_it_is_kept(jobs, shop, drain, clock):
    during = []

    @jobs.job(keep=0)
    def handle(number):
        during.append(delivery.enqueue(2))

    delivery = handle.using(once="evt_1", name="webhook")
    first, before = delivery.enqueue(1), delivery.enqueue(2)
    drain()
    clock.now += timedelta(days=6, hours=23)
    driver.delete_expired(shop)
    later = [before, *during, delivery.enqueue(3)]
    assert [(run, run.duplicate, run.args) for run in later] == [(first, True, (1,))] * 3
    assert not first.duplicate
    assert not handle.using(once="evt_2").enqueue(1).duplicate
    assert not jobs.job(repr).using(once="evt_1").enqueue(1).duplicate

    assert first.discard()
    assert not delivery.enqueue(4).duplicate


def test_a_key_outlasts_a_rename_and_is_the_same_for_every_sender(jobs, make_app, shop, drain):
    first, message = jobs.job(repr).using(once=1).enqueue(1), jobs.send("mail", "hi", once=1)
    newer = JobScheduler()
    renamed = newer.job(lambda _: None, name="show", aliases=["repr"])
    newer.consumer("mail", name="deliver")(lambda message: None)
    with (app := make_app(shop.config["JOBS_DATABASE_URL"], newer)).app_context():
        drain(app)
        assert (renamed.using(once=1).enqueue(1), newer.send("mail", "hi", once=1)) == (
            first,
            message,
        )
    assert jobs.send("mail", "hi", once=1) == message


@pytest.mark.sqlite_only
def test_it_is_refused_where_it_could_not_hold(jobs, shop):
    delivery = jobs.job(repr).using(once="evt_1")
    for call in (
        lambda: delivery.enqueue_many([(1,)]),
        lambda: delivery.using(unique=True).enqueue(1),
    ):
        with pytest.raises(InvalidValue, match="once"):
            call()


def test_deliveries_at_the_same_moment_have_one_effect_also_with_a_session(make_shop):
    shop = make_shop(binds=1)
    target, together = shop.ship.using(delay="1h").enqueue(label="target"), Barrier(4)

    def deliver(number):
        with shop.client.app.app_context():
            session = shop.db.session if number else None
            together.wait()
            if session:
                session.add(shop.models[0]())
                session.flush()
            run = shop.ship.using(once="evt_1", session=session).enqueue(label="run")
            assert target.notify("paid", "notified", once="evt_1", session=session)
            shop.db.session.rollback() if number == 1 else shop.db.session.commit()
            return run.id

    with ThreadPoolExecutor(4) as pool:
        first, _, *others = pool.map(deliver, range(4))
    Sweeper.of(shop.client).sweep_all()
    assert shop.stored(target) == ["notified", "run"]
    assert {shop.jobs.runs.get(run_id).id for run_id in others} == {first}


def test_a_repeated_notification_does_not_answer_the_next_wait(jobs, shop, drain):
    run = jobs.job(lambda: [current_run.wait_for("ok") for _ in "ab"], name="flow").enqueue()
    for value, once in [(1, "a"), (2, "a"), (3, "b")]:
        assert run.notify("ok", value, once=once)
        drain()
    assert run.refresh().result == [1, 3]
    assert (run.notify("ok", once="a"), run.notify("ok", once="c")) == (True, False)
    assert shop.extensions["jobs"].database.read(steps.count_unread, run.id) == 0
