import pytest

from example_app import outbox
from example_app.extensions import db
from example_app.work.billing import bill_members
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


def test_a_review_is_asked_for_a_while_after_the_order_is_shipped(job_tester, client):
    client.post("/products/TEA-00/buy")
    job_tester.drain()
    [flow] = job_tester.enqueued(follow_order)
    assert [step.result for step in flow.steps()][::2] == ["Charged $5.50", "parcel 0009"]

    job_tester.advance("1m")

    assert flow.refresh().state == "succeeded"
    assert "How is your House blend?" in [mail["Subject"] for mail in outbox.newest(10)]


def test_a_declined_bill_does_not_cost_the_summary(job_tester):
    run = bill_members.enqueue()
    job_tester.drain()
    assert run.refresh().result == "Members billed: 7, for $84.00. Declined: 1"
