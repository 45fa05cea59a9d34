import asyncio
import json
import logging

import pytest
import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration

from flask_jobs import current_run, job_succeeded
from flask_jobs.execution.failures import log_failures
from flask_jobs.log import ErrorLog, logger
from flask_jobs.secrets import MASK
from tests.support.waiting import wait_until

HUSH = "open" + "sesame"


class Outbox(sentry_sdk.Transport):
    def __init__(self):
        super().__init__()
        self.events, self.spans = [], []

    def capture_envelope(self, envelope):
        for item in envelope.items:
            if item.type == "event":
                self.events.append(item.payload.json)
            elif item.type == "span":
                self.spans += item.payload.json["items"]


@pytest.fixture
def start(shop):
    def start(**options):
        sentry_sdk.init(transport=(outbox := Outbox()), auto_enabling_integrations=False, **options)
        return outbox

    with sentry_sdk.isolation_scope():
        yield start
    sentry_sdk.get_client().close()
    sentry_sdk.get_global_scope().set_client(None)


@pytest.mark.parametrize("rate", [None, 1.0])
@pytest.mark.parametrize("with_logging", [False, True])
def test_a_failure_is_one_event_with_the_job_the_run_and_the_trace(
    jobs, start, drain, rate, with_logging
):
    integrations = [LoggingIntegration(event_level=logging.ERROR)] * with_logging
    outbox = start(traces_sample_rate=rate, integrations=integrations)
    jobs.use_sentry()
    sentry_sdk.set_tag("region", "north")
    charge = jobs.job(
        lambda: current_run.step("divide", lambda: 1 / 0), name="charge", attempts=3, retry_in=0
    )
    with sentry_sdk.start_span(name="view"):
        trace_id = sentry_sdk.get_traceparent().partition("-")[0]
        run = charge.enqueue()
    drain()
    sentry_sdk.flush()

    [event] = outbox.events
    assert event["tags"] == {
        "job": "charge",
        "run_id": run.id,
        "queue": "default",
        "region": "north",
    }
    assert (event["transaction"], event["contexts"]["trace"]["trace_id"]) == ("charge", trace_id)
    assert event["exception"]["values"][0]["type"] == "ZeroDivisionError"
    names = ["send default", "view", *["step divide", "charge"] * 3] if rate else []
    assert sorted((s["name"], s["trace_id"]) for s in outbox.spans) == sorted(
        (n, trace_id) for n in names
    )


@pytest.mark.parametrize("sensitive", [False, True])
def test_secrets_and_sensitive_data_stay_out(jobs, shop, start, drain, sensitive):
    outbox = start(integrations=[LoggingIntegration(event_level=logging.ERROR)])
    jobs.use_sentry()

    @jobs.job(attempts=1, sensitive=sensitive)
    def login(password, user):
        both = f"{user} {password}"
        shop.logger.warning("trying %s", both)
        shop.logger.error(f"no luck for {both}", extra={"tried": {password: 1, (1, password): 3}})
        sentry_sdk.capture_message(both)
        int(both)

    login.enqueue(HUSH, "ada-" + "lovelace")
    drain()

    sent = json.dumps(outbox.events)
    assert (len(outbox.events), HUSH in sent, "ada-lovelace" in sent) == (3, False, not sensitive)


def test_a_run_that_no_worker_saw_fail_is_reported_too(jobs, shop, start):
    outbox = start()
    jobs.use_sentry()
    run = jobs.job(repr).enqueue(1)
    failed = run.record._replace(stage="failed", error="Its worker crashed 5 times.")
    log_failures(shop.extensions["jobs"], [failed])
    [event] = outbox.events
    assert (event["message"], event["tags"]["run_id"]) == ("Its worker crashed 5 times.", run.id)


def test_with_only_the_logging_integration_jobs_do_not_share_a_template(jobs, start, drain):
    outbox = start(integrations=[LoggingIntegration(event_level=logging.ERROR)])
    runs = [jobs.job(lambda: 1 / 0, name=name, attempts=1).enqueue() for name in ("a", "100%")]
    drain()
    assert len({event["logentry"]["message"] for event in outbox.events}) == 2
    assert {event["extra"]["run_id"] for event in outbox.events} == {run.id for run in runs}


def refuse(card):
    raise ValueError(card)


def chained(card):
    try:
        refuse(card)
    except ValueError as error:
        raise KeyError(card) from error


def grouped(card):
    try:
        chained(card)
    except KeyError as error:
        raise ExceptionGroup(card, [error]) from None


def in_a_step(card):
    current_run.step("charge", chained, card)


async def in_a_task(card):
    async with asyncio.TaskGroup() as group:
        group.create_task(asyncio.to_thread(refuse, card))


def logging_it(card):
    logging.getLogger("shop").error("No luck.", stack_info=True)
    sentry_sdk.add_breadcrumb(message=f"trying {card}")
    refuse(card)


@pytest.fixture
def only_logging(start):
    """Sentry's logging integration, with no `use_sentry`."""
    return start(integrations=[LoggingIntegration(event_level=logging.WARNING)])


@pytest.mark.parametrize("work", [chained, grouped, in_a_step, in_a_task, logging_it])
def test_without_use_sentry_a_sensitive_runs_failure_has_none_of_its_data(
    jobs, only_logging, drain, work
):
    run = jobs.job(work, sensitive=True, attempts=2, retry_in=0).enqueue(HUSH)
    drain()
    assert HUSH not in json.dumps(only_logging.events)
    ours = [event for event in only_logging.events if event["logger"] == "flask_jobs"]
    assert [event["extra"]["run_id"] for event in ours] == [run.id] * 2
    assert "(hidden: this job is sensitive)" in ours[-1]["logentry"]["formatted"]


def test_without_use_sentry_an_ordinary_job_keeps_its_variables_but_no_secret(
    jobs, only_logging, drain
):
    @jobs.job(attempts=1)
    def login(user, password):
        both = f"{user} {password}"
        current_run.step("sign in", lambda text: 1 / 0, both)

    login.enqueue("ada", HUSH)
    drain()
    [event] = only_logging.events
    assert HUSH not in json.dumps(event)
    assert f"ada {MASK}" in json.dumps(event["exception"])


@pytest.mark.parametrize("sensitive", [False, True])
@pytest.mark.parametrize("kind", ["plain", "async", "not an Exception"])
def test_a_receivers_failure_has_no_data_that_the_run_hides(
    jobs, shop, only_logging, start_worker, caplog, kind, sensitive
):
    def receive(sender, run):
        if kind == "not an Exception":
            raise GeneratorExit(run.args[0])
        grouped(run.args[0])

    async def receive_async(sender, run):
        receive(sender, run)

    job = jobs.job(lambda card, password=None: None, name="charge", sensitive=sensitive)
    job.enqueue(HUSH, password=None if sensitive else HUSH)
    with job_succeeded.connected_to(receive_async if kind == "async" else receive, shop):
        start_worker()
        wait_until(lambda: only_logging.events)
    assert "in receive" in caplog.text
    assert HUSH not in json.dumps(only_logging.events) + caplog.text


def test_a_receivers_own_alert_has_none_of_a_sensitive_runs_data(jobs, shop, only_logging, drain):
    jobs.job(repr, sensitive=True).enqueue(HUSH)
    with job_succeeded.connected_to(lambda sender, run: sentry_sdk.capture_message("Done"), shop):
        drain()
    [event] = only_logging.events
    assert (event["message"], HUSH in json.dumps(event)) == ("Done", False)


def test_a_workers_own_records_have_no_variables(only_logging):
    def store(arguments):
        logger.warning("Something is slow.")
        try:
            json.loads(arguments)
        except ValueError as error:
            ErrorLog("The jobs worker").report(error)

    store(HUSH)
    assert len(only_logging.events) == 2
    assert HUSH not in json.dumps(only_logging.events)
