from datetime import timedelta
from types import SimpleNamespace

import pytest
from blinker import Namespace, Signal
from flask import Flask

from flask_jobs import InvalidArguments, InvalidValue, JobScheduler, event_emitted
from flask_jobs.store import workers


@pytest.mark.sqlite_only
def test_each_listener_gets_the_keywords_that_it_names(jobs, drain):
    @jobs.on("order.paid")
    def invoice(order_id):
        return order_id

    @jobs.on("order.paid", kwargs={"channel": "mail"})
    def notify(channel, total=0):
        return channel, total

    emitted = []
    with event_emitted.connected_to(lambda sender, event: emitted.append(event)):
        runs = jobs.emit("order.paid", order_id=1, total=5, unstorable=object())
    drain()
    assert [run.refresh().result for run in runs] == [1, ("mail", 5)]
    assert emitted == ["order.paid"]
    assert jobs.emit("nobody.listens") == []
    with pytest.raises(InvalidArguments, match="order_id"):
        jobs.emit("order.paid")


@pytest.mark.sqlite_only
def test_no_event_is_skipped_and_each_is_retried(jobs, clock, drain):
    @jobs.on("ping")
    def flaky(**data):
        raise OSError

    runs = jobs.emit("ping", n=1) + jobs.emit("ping", n=2)
    for _ in range(6):
        drain()
        clock.now += timedelta(hours=2)
    assert [(run.refresh().state, run.attempts) for run in runs] == [("failed", 5)] * 2


def test_a_stored_rule_that_does_not_fit_fails_its_own_run_and_no_other(jobs, drain):
    jobs.on("order.paid", name="invoice")(lambda order_id: order_id)
    jobs.schedules.save(
        "needs more", job=jobs.job(lambda sku: None, name="restock"), on="order.paid"
    )
    jobs.schedules.save("takes all", job=jobs.job(lambda **data: None, name="log"), on="order.paid")
    runs = jobs.emit("order.paid", order_id=1, row=object())
    drain()
    assert [run.refresh().state for run in runs] == ["succeeded", "failed", "failed"]
    assert "missing a required argument: 'sku'" in runs[1].error
    assert "argument 'row'" in runs[2].error


@pytest.mark.sqlite_only
def test_a_listener_whose_arguments_could_never_fit_is_refused_when_it_is_saved(jobs, shop):
    purge = jobs.job(lambda days, order_id: None, name="purge_carts")
    for arguments in ({"kwargs": {"dayz": 3}}, {"args": [1, 2, 3]}):
        with pytest.raises(InvalidValue, match="cannot be called so"):
            jobs.schedules.save("purge", job=purge, on="order.paid", **arguments)
    assert jobs.schedules.save("purge", job=purge, on="order.paid", kwargs={"days": 3}).on


@pytest.mark.sqlite_only
def test_a_session_that_is_not_sqlalchemys_is_data(jobs, drain):
    jobs.on("signed.in", name="greet")(lambda session: session)
    [run] = jobs.emit("signed.in", session="abc")
    drain()
    assert run.refresh().result == "abc"


@pytest.mark.sqlite_only
@pytest.mark.parametrize("make", [Signal, lambda: Namespace().signal("saved")])
def test_a_blinker_signal_makes_a_stored_run(jobs, shop, drain, make):
    signal, namesake = make(), make()

    @jobs.on(signal)
    def index(page):
        return page

    @jobs.on(namesake)
    def audit(sender):
        return sender

    signal.send(shop, page=3, request=object())
    namesake.send("wiki")
    drain()
    assert [(run.job, run.result) for run in jobs.runs.list()] == [("audit", "wiki"), ("index", 3)]


@pytest.mark.sqlite_only
def test_a_signal_in_another_app_of_the_process_makes_no_run_and_no_error(jobs, shop):
    signal, neighbour = Signal(), Flask("neighbour")
    neighbour.get("/")(lambda: str(len(signal.send(neighbour) + signal.send("a form"))))
    jobs.on(signal)(print)
    assert neighbour.test_client().get("/").text == "2"
    assert jobs.runs.list() == []


@pytest.mark.sqlite_only
def test_any_object_may_send_a_signal(jobs, shop):
    jobs.on(signal := Signal())(print)
    signal.send(SimpleNamespace(extensions=["jpg", "png"]))
    assert [run.job for run in jobs.runs.list()] == ["print"]


def test_a_signal_for_a_scheduler_with_no_app_is_not_dropped_in_silence(jobs):
    jobs.on(signal := Signal())(print)
    with Flask("shop").app_context(), pytest.raises(RuntimeError, match="init_app"):
        signal.send()


def test_a_listener_whose_job_is_long_gone_stops_no_other(
    jobs, shop, make_app, database_url, monkeypatch, caplog
):
    former = JobScheduler()
    with make_app(database_url, former).app_context():
        former.schedules.save("fax", job=former.job(ascii), on="order.paid", args=[1])
    jobs.on("order.paid")(print)
    monkeypatch.setattr(workers, "_RELEASES_KEPT", 0)
    assert [run.job for run in jobs.emit("order.paid")] == ["print"]
    assert "'fax' made no run for 'order.paid': there is no job called 'ascii'" in caplog.text


@pytest.fixture
def sender(make_app, database_url):
    """Calls a method of a scheduler that has no jobs, on the same database."""
    scheduler = JobScheduler()
    app = make_app(database_url, scheduler)

    def call(method, *args, **kwargs):
        with app.app_context():
            return getattr(scheduler, method)(*args, **kwargs)

    return call


@pytest.mark.sqlite_only
def test_an_event_from_a_process_without_the_job_keeps_the_jobs_options(jobs, drain, sender):
    @jobs.on("order.paid", queue="billing")
    def invoice(order_id):
        return order_id

    drain()
    [run] = sender("emit", "order.paid", order_id=1, unstorable=object())
    drain()
    assert (run.refresh().result, run.queue) == (1, "billing")


@pytest.mark.sqlite_only
def test_messages_reach_a_consumer_that_the_sender_lacks_oldest_first(jobs, drain, sender):
    seen = []
    jobs.consumer("thumbnails", name="resize", category="images")(seen.append)
    runs = [sender("send", "thumbnails", 1), jobs.send("thumbnails", 2)]
    runs.append(sender("send", " thumbnails", {"n": 3}))
    assert len(jobs.runs.list(job="resize")) == 3
    drain()
    assert seen == [1, 2, {"n": 3}]
    assert {(run.refresh().job, run.queue, run.category) for run in runs} == {
        ("resize", "thumbnails", "images")
    }


def test_a_senders_own_options_beat_the_consumers(jobs, clock, drain, sender):
    jobs.consumer("mail", category="mail", keep="1d")(repr)
    given, plain = sender("send", "mail", 1, category="vip", keep="1h"), sender("send", "mail", 2)
    drain()
    found = [(run.refresh().category, run.record.kept_until - clock()) for run in (given, plain)]
    assert found == [("vip", 3600), ("mail", 86400)]


@pytest.mark.sqlite_only
def test_a_poison_message_can_be_retried_or_discarded(jobs, clock, drain):
    @jobs.consumer("mail", retry_in=0)
    def deliver(message):
        raise OSError("no such mailbox")

    first, second = jobs.send("mail", 1), jobs.send("mail", 2)
    drain()
    assert [run.attempts for run in jobs.runs.list(queue="mail", state="failed")] == [5, 5]
    first.retry(), second.discard()
    drain()
    assert [(run, run.attempts) for run in jobs.runs.list()] == [(first, 10)]


def test_a_queue_has_one_consumer(jobs):
    jobs.consumer("mail")(repr)
    with pytest.raises(InvalidValue, match="two consumers"):
        jobs.consumer("mail")(ascii)


@pytest.mark.sqlite_only
def test_only_a_signal_fills_in_a_parameter_called_sender(jobs, drain):
    @jobs.on("order.paid")
    def mail(sender="shop@example.com"):
        return sender

    runs = jobs.emit("order.paid") + jobs.emit("order.paid", sender="me@example.com")
    drain()
    assert [run.refresh().result for run in runs] == ["shop@example.com", "me@example.com"]
