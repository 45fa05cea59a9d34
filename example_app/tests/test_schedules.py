import sqlite3
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime

from sqlalchemy import select

from example_app import outbox
from example_app.extensions import db, jobs
from example_app.models import Cart, Order, Product


def test_a_start_purges_only_old_carts_and_archives_only_old_orders(job_tester):
    job_tester.start_application()

    assert db.session.scalars(select(Cart.customer_id).order_by("customer_id")).all() == [1, 2, 3]
    archived = select(Order.customer_id).where(Order.archived).order_by("customer_id")
    assert db.session.scalars(archived).all() == [5, 6, 7, 8]


def test_the_front_page_says_what_the_jobs_did(job_tester, client):
    job_tester.start_application()

    page = client.get("/").text
    assert "Old carts purged: 5" in page
    assert "Products imported: 8" in page


def test_a_day_goes_by(job_tester):
    job_tester.now = datetime(2030, 1, 4, 0, 5, tzinfo=UTC)  # A Friday.

    runs = job_tester.advance("23h 55m")

    assert {run.state for run in runs} == {"succeeded"}
    assert Counter(run.job for run in runs) == {
        "purge_carts": 144,
        "archive_orders": 24,
        "import_feed": 4,
        "back_up_database": 1,
        "send_newsletter": 1,
    }
    assert [run.scheduled_for.hour for run in runs if run.job == "import_feed"] == [6, 12, 18, 0]
    assert db.session.get(Product, "TEA-03").price == 925


def test_a_backup_can_be_read_and_the_oldest_gives_way(job_tester, instance):
    (backups := instance / "backups").mkdir()
    for day in range(1, 8):
        (backups / f"shop-2001-01-0{day}.sqlite3").touch()

    jobs.schedules.run_now("back_up_database")
    job_tester.drain()

    kept = sorted(backups.iterdir())
    assert (len(kept), kept[0].name) == (7, "shop-2001-01-02.sqlite3")
    with closing(sqlite3.connect(kept[-1])) as backup:
        assert backup.execute("SELECT count(*) FROM orders").fetchone() == (8,)


def test_a_retried_newsletter_reaches_each_reader_once(job_tester, monkeypatch):
    sent, outages = [], [ConnectionError("the mail server is down")]

    def send(key, *, to, **mail):
        if sent and outages:
            raise outages.pop()
        sent.append(to)

    monkeypatch.setattr(outbox, "send", send)
    job_tester.now = datetime(2030, 1, 7, tzinfo=UTC)
    run = jobs.schedules.run_now("send_newsletter")

    job_tester.advance("6m")

    assert (run.refresh().state, run.attempts) == ("succeeded", 2)
    assert sent == [f"customer{number}@example.com" for number in (1, 2, 3)]
