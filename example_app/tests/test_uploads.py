import io
from uuid import uuid4

import pytest

from example_app.extensions import db, jobs
from example_app.feed import FeedError, Item, read_feed
from example_app.models import Product

HEADER = "sku,name,price,stock\n"


def upload(client, text, **form):
    file = (io.BytesIO(text.encode()), "feed.csv")
    return client.post("/imports", data={"feed": file, **form}, follow_redirects=True)


def test_an_upload_is_a_named_run_whose_progress_the_page_can_poll(job_tester, client):
    page = upload(client, HEADER + "A-1,Oolong,12.50,3\nA-2,Sencha,9,7\n")
    assert "data-status-url" in page.text

    job_tester.drain()

    status = client.get(jobs.runs.find("Product upload").status_url()).json
    assert (status["state"], status["progress"]["percent"]) == ("succeeded", 100)
    assert status["messages"][-1]["data"] == {"name": "Sencha"}
    assert "Products imported: 2" in client.get(page.request.path).text
    assert db.session.get(Product, "A-1").price == 1250


def test_a_second_upload_is_refused_and_not_shown_the_firsts_result(job_tester, client, instance):
    upload(client, HEADER + "A-1,Oolong,12.50,3\n")
    second = upload(client, HEADER + "A-2,Sencha,9,7\n")

    assert second.request.path == "/"
    assert "Your file was not imported" in second.text
    assert len(list((instance / "uploads").iterdir())) == 1


def test_a_double_click_is_one_import(job_tester, client):
    token, text = uuid4(), HEADER + "A-1,Oolong,12.50,3\n"
    first, second = (upload(client, text, token=token) for _ in range(2))
    job_tester.drain()

    assert first.request.path == second.request.path != "/"
    assert "Products imported: 1" in upload(client, text, token=token).text
    assert jobs.runs.count(job="import_upload") == 1


def test_every_imported_product_can_be_seen(job_tester, client):
    upload(client, HEADER + "".join(f"Z-{n},Zest {n:02},1,1\n" for n in range(30)))
    job_tester.drain()

    assert "page=2" in client.get("/").text
    assert "Zest 29" in client.get("/?page=2").text


def test_a_file_with_a_mistake_imports_nothing_and_says_why(job_tester, client):
    page = upload(client, HEADER + "A-1,Oolong,12.50,3\nA-2,Sencha,<cheap>,7\n")

    job_tester.drain()

    assert "Line 3: &#39;&lt;cheap&gt;&#39; is not a price" in client.get(page.request.path).text
    assert db.session.get(Product, "A-1") is None


def test_a_large_file_is_refused(job_tester, client):
    assert "over the limit" in upload(client, "x" * 2_000_000).text
    assert job_tester.enqueued() == []


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffsku,name,price,stock\r\nA-1,Maté,12.50,3\r\n",
        "Price list\n\nSKU;Name;Price;Stock\n\na-1; Maté ;12,5;3\n;;;\n",
        "stock\tprice\tnote\tname\tsku\n3.0\t$12.50\tnew\tMaté\tA-1",
    ],
)
def test_a_feed_reads_the_same_however_it_was_saved(tmp_path, text):
    (path := tmp_path / "feed.csv").write_bytes(text.encode())

    assert read_feed(path) == [Item("A-1", "Maté", 1250, 3)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"sku,name\nA-1,Tea\n", "needs a header row"),
        (HEADER.encode("utf-16"), "not UTF-8"),
        (HEADER.encode(), "no products"),
        (HEADER.encode() + b"A-1,Tea,1.234,3", "Line 2: '1.234' is not a price"),
        (HEADER.encode() + b"A-1,Tea,12,50,3", "more cells than the header"),
        (HEADER.encode() + b"A-1,Tea,12", "there is no stock"),
        (HEADER.encode() + b"A-1,Tea\x00,1,3", "control character"),
        (HEADER.encode() + b"A-1,Tea,1,3\nA-1,Tea,2,3", "Line 3: A-1 is listed twice"),
    ],
)
def test_a_feed_that_could_be_misread_is_refused(tmp_path, content, message):
    (path := tmp_path / "feed.csv").write_bytes(content)

    with pytest.raises(FeedError, match=message):
        read_feed(path)
