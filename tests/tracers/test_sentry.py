import json
import logging

import pytest
import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration

from flask_jobs import current_run
from flask_jobs.execution.failures import log_failure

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
    log_failure(shop.extensions["jobs"], run.record._replace(error="Its worker crashed 5 times."))
    [event] = outbox.events
    assert (event["message"], event["tags"]["run_id"]) == ("Its worker crashed 5 times.", run.id)


def test_with_only_the_logging_integration_jobs_do_not_share_a_template(jobs, start, drain):
    outbox = start(integrations=[LoggingIntegration(event_level=logging.ERROR)])
    runs = [jobs.job(lambda: 1 / 0, name=name, attempts=1).enqueue() for name in ("a", "100%")]
    drain()
    assert len({event["logentry"]["message"] for event in outbox.events}) == 2
    assert {event["extra"]["run_id"] for event in outbox.events} == {run.id for run in runs}
