from uuid import uuid4

import pytest
from sqlalchemy import func, select

from example_app import outbox, sample_data
from example_app.extensions import db, jobs
from example_app.models import Payment
from example_app.work.billing import bill_members
from example_app.work.newsletter import send_newsletter
from example_app.work.orders import follow_order, send_receipt


def test_an_order_brings_a_receipt_a_packing_slip_and_more_stock(job_tester, client):
    client.post("/products/TEA-00/buy")

    assert [run.args for run in job_tester.enqueued(send_receipt)] == [(9,)]
    job_tester.drain()
    assert {mail["Subject"]: mail["To"] for mail in outbox.newest(10)} == {
        "Receipt for order 9": "customer1@example.com",
        "Packing slip for order 9": "warehouse@example.com",
        "More House blend, please": "supplier@example.com",
    }


def test_an_order_that_is_not_committed_sets_off_nothing(job_tester, client, monkeypatch):
    def fail():
        raise OSError("the disk is full")

    monkeypatch.setattr(db.session, "commit", fail)
    with pytest.raises(OSError, match="disk"):
        client.post("/products/TEA-00/buy")

    assert job_tester.enqueued() == []


def test_no_more_is_sold_than_there_is(job_tester, client):
    pages = [client.post("/products/TEA-00/buy", follow_redirects=True) for _ in range(6)]

    assert "House blend is sold out" in pages[-1].text
    assert len(job_tester.enqueued(send_receipt)) == 5


def test_another_site_cannot_place_an_order(job_tester, client):
    response = client.post("/products/TEA-00/buy", headers={"Origin": "https://example.org"})

    assert response.status_code == 403
    assert job_tester.enqueued() == []


def test_a_double_click_places_one_order(job_tester, client):
    form = {"token": uuid4()}
    for _ in range(2):
        page = client.post("/products/TEA-00/buy", data=form, follow_redirects=True)
        assert "Order 9 is placed" in page.text

    assert "4 in stock" in page.text
    assert len(job_tester.enqueued(send_receipt)) == 1


def test_an_order_waits_in_the_warehouse_until_it_is_shipped(job_tester, client):
    client.post("/products/TEA-00/buy")
    job_tester.advance("1h")
    [flow] = job_tester.enqueued(follow_order)
    assert "1 order waits to be shipped" in client.get("/").text
    assert "Order 9: House blend" in client.get("/warehouse").text

    for _ in range(2):
        assert "Order 9 is shipped" in client.post("/orders/9/ship", follow_redirects=True).text
        job_tester.advance("1m")

    assert "No order is waiting" in client.get("/warehouse").text
    assert "shipped as parcel 0009" in flow.refresh().result
    assert "How is your House blend?" in [mail["Subject"] for mail in outbox.newest(10)]


def test_a_declined_bill_does_not_cost_the_summary_and_nobody_pays_twice(job_tester):
    for _ in range(2):
        run = bill_members.enqueue()
        job_tester.drain()
        assert run.refresh().result == "Members billed: 7, for $84.00. Declined: 1"
    assert db.session.scalar(select(func.sum(Payment.cents))) == 8400


def test_a_restart_of_the_demo_bills_and_mails_nobody_again(job_tester):
    for _ in range(2):
        sample_data.start_first_runs()
        job_tester.start_application()
        job_tester.drain()
    for job in (bill_members, send_newsletter, follow_order):
        assert jobs.runs.count(job=job) == 1


def test_a_dispute_that_is_delivered_again_is_refunded_once(job_tester, client):
    answers = []
    for _ in range(2):
        answers.append(client.post("/webhooks/disputes", data={"event": "e1", "order": 1}).json)
        job_tester.drain()
    assert [answer["duplicate"] for answer in answers] == [False, True]
    assert [run.state for run in jobs.runs.list(job="refund")] == ["succeeded"]
