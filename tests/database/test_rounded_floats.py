"""PostgreSQL rounds the floats that it sends if `extra_float_digits` is 0, as on Supabase."""

from contextlib import suppress

import sqlalchemy as sa
from sqlalchemy.orm import Session

from flask_jobs import current_run
from flask_jobs.lifecycle import fan_outs
from tests.support import driver


def test_one_notification_answers_one_wait(jobs, make_app, postgres, postgres_url):
    postgres.execute(f"ALTER DATABASE {postgres_url.rpartition('/')[2]} SET extra_float_digits = 0")
    client = make_app(postgres_url).extensions["jobs"]
    client.database.clock = lambda: 1_900_000_000.123456  # More digits than the server sends.

    @jobs.job
    def payments():
        paid = []
        with suppress(TimeoutError):
            while len(paid) < 3:
                paid.append(current_run.wait_for("paid", timeout=0))
        return paid

    run = payments.enqueue()
    engine = sa.create_engine(postgres_url.replace(":", "+psycopg:", 1), poolclass=sa.NullPool)
    with Session(engine) as session, session.begin():
        run.notify("paid", "invoice 1", session=session)
    worker = driver.inline_worker(client)
    for _ in range(2):  # The fan-out that wakes the run, and the run.
        worker.step()
    assert run.refresh().result == ["invoice 1"]
    assert run.enqueued_at.microsecond == 123456
    assert not client.database.read(fan_outs.owners_among, [run.id])
