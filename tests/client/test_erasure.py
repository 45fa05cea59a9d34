"""How long a customer's data stays, and removing all of it."""

from datetime import timedelta

import pytest

from flask_jobs import Fail, current_run
from flask_jobs.database.transaction import TABLES
from tests.support import driver

TENANT = "acme-corp"


def test_nothing_of_a_tenant_is_left_in_any_table(jobs, shop, drain, claim, caplog):
    @jobs.job(rate="100/d", attempts=2, retry_in=0)
    def part(secret):
        current_run.log(secret)
        raise ConnectionError(secret)

    @jobs.job
    def flow(secret, topic):
        current_run.step("look up", str, secret)
        current_run.gather("parts", [part.using(key=secret).prepare(secret)])
        current_run.wait_for(topic)

    theirs, other = flow.using(meta={"tenant": TENANT}), flow.using(meta={"tenant": 7})
    other.enqueue("other", "never")
    theirs.enqueue(TENANT, "never").notify("unread", TENANT, once=TENANT)
    theirs.enqueue(TENANT, "paid").notify("paid", TENANT)
    drain()
    running = theirs.enqueue(TENANT, "never")
    claim(1)

    assert jobs.runs.cancel_all(meta={"tenant": TENANT}) == 2
    discarded = jobs.runs.discard_all(meta={"tenant": TENANT})
    assert (discarded, discarded.left) == (4, 1)
    assert "has left 1 matching" in caplog.text

    database = shop.extensions["jobs"].database
    driver.rescue(shop)
    assert running.refresh().state == "cancelled"
    assert jobs.runs.discard_all(meta={"tenant": TENANT}).left == 0
    stored = database.read(lambda db: {t: db.rows(f"SELECT * FROM flask_jobs.{t}") for t in TABLES})
    assert [table for table, rows in stored.items() if TENANT in repr(rows)] == []
    assert jobs.runs.count() == 2


@pytest.mark.parametrize(
    ("of_job", "of_run", "days"), [(None, None, 90), ("2d", None, 2), ("2d", "200d", 200)]
)
def test_keep_failed_says_how_long_a_failed_run_stays(
    jobs, shop, drain, clock, of_job, of_run, days
):
    runs = [jobs.send("mail", "from a sender that lacks the job", keep_failed=of_run)]

    @jobs.consumer("mail", keep_failed=of_job)
    def deliver(message):
        raise Fail("No.")

    runs.append(deliver.using(keep_failed=of_run).enqueue("hello"))
    drain()
    for later, left in [(timedelta(days=days, seconds=-1), 2), (timedelta(seconds=1), 0)]:
        clock.now += later
        driver.delete_expired(shop)
        assert jobs.runs.count() == left
