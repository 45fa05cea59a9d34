"""What the pages hide, and that hiding it breaks and changes nothing."""

import json
from contextlib import suppress
from datetime import date
from itertools import chain, permutations

import pytest

from flask_jobs import JobScheduler, masking
from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.masks import HIDDEN
from flask_jobs.monitoring.safe_values import plain
from flask_jobs.monitoring.unmasking import with_real_arguments
from flask_jobs.secrets import MASK
from flask_jobs.store import workers

pytestmark = pytest.mark.sqlite_only

DAY = date(2030, 1, 1)


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("url", "password"),
    [
        ("postgresql://shop:{}@db/shop", "p@ss-word"),
        ("postgresql://shop:{}@db/shop", "Zm9v/YmFy+"),
        ("postgresql://shop:{}@db/shop", "token" * 200),
        ("postgresql://shop@server:{}@db/shop", "hunter2"),
        ("postgresql://db/shop?password={}&sslmode=require", "hunter2"),
        ("Server=db;PWD={};UID=shop", "hunter2"),
    ],
    ids=lambda text: text[:40],
)
def test_the_whole_password_in_a_url_is_masked(url, password):
    assert plain(url.format(password)) == url.format(MASK)


@pytest.mark.parametrize(
    "url", ["http://shop:8000/users/@me", "http://[::1]:8000/a@b", "file://C:/mail/a@b"]
)
def test_a_url_without_a_password_is_left_alone(url):
    assert plain(url) == url


def test_further_arguments_are_masked_by_the_name_of_their_parameter(admin, jobs):
    run = jobs.job(name="revoke")(lambda user, *tokens: None).enqueue(7, "abc", "def")
    assert admin.get(f"/runs/{run.id}")["run"]["args"] == [7, MASK, MASK]


def test_a_schedule_stays_hidden_once_its_sensitive_job_is_forgotten(
    admin, make_app, database_url, monkeypatch
):
    earlier = JobScheduler()
    earlier.hourly(name="poll", sensitive=True, args=["hunter2"])(lambda text: None)
    with make_app(database_url, earlier).app_context():
        assert earlier.schedules.get("poll").declared
    monkeypatch.setattr(workers, "_RELEASES_KEPT", 1)
    assert admin.get("/schedules/poll")["schedule"]["args"] == HIDDEN


def test_a_waiting_run_has_a_page_when_an_ordinary_word_was_encrypted(admin, work):
    masking.remember(("SECRET",), ["text", "runs"])
    assert "No worker is live." in admin.open(f"/runs/{work.greet.enqueue().id}").text


@pytest.mark.parametrize(
    ("typed", "job", "saved"),
    [
        (["2030-01-01", "(3 bytes)", 1, 2], "echo", [DAY, b"abc", 1, 2]),
        (["(3 bytes)", 1], "echo", [b"abc", 1]),
        ([1, "(3 bytes)", "2030-01-01"], "echo", [1, b"abc", DAY]),
        (["2030-01-01", "(3 bytes)", 2], "other", [DAY, b"abc", 2]),
    ],
)
def test_untouched_arguments_keep_their_types(admin, jobs, typed, job, saved):
    jobs.job(name="echo")(lambda *values: None)
    jobs.job(name="other")(lambda *values: None)
    jobs.schedules.save("daily", job="echo", every="1d", args=[DAY, b"abc", 1])
    admin.press(admin.open("/schedules/daily"), "Save changes", job=job, args=json.dumps(typed))
    assert jobs.schedules.get("daily").args == saved


def test_a_date_stays_one_when_the_item_before_it_is_deleted(admin, jobs):
    @jobs.job
    def close(days): ...

    jobs.schedules.save("daily", job=close, every="1d", args=[[date(2029, 1, 1), DAY]])
    admin.press(admin.open("/schedules/daily"), "Save changes", args='[["2030-01-01"]]')
    assert jobs.schedules.get("daily").args == [[DAY]]


def test_no_edit_saves_a_stand_in_or_gives_one_host_anothers_password(jobs, shop):
    first, second = ({"host": host, "password": f"{host}-hunter2"} for host in "ab")
    real = [first, second, b"abc", "postgresql://shop:hunter2@db"]
    jobs.job(name="echo")(lambda *values: None)
    known = jobs.schedules.save("daily", job="echo", every="1d", args=real)
    shown, saved = plain(real), []
    moved = {"host": "c", "password": MASK}

    for count in range(1, 5):
        for typed in permutations([*shown, moved, "new"], count):
            with suppress(InvalidValue):
                changes = with_real_arguments(shop.extensions["jobs"], {"args": list(typed)}, known)
                saved.append(changes["args"])

    assert real in saved
    assert [first | {"host": "c"}, *real[1:]] in saved
    for item in chain(*saved):
        assert item in (*real, "new", first | {"host": "c"}, second | {"host": "c"})


def test_a_set_is_shown_in_the_same_order_by_every_process():
    assert plain(set("hgfedcba")) == list("abcdefgh")


def test_an_edit_drops_no_entry_whose_key_is_masked_like_another(admin, jobs, work):
    masking.remember(("SECRET",), ["account-one", "account-two"])
    limits = {"account-one": 1, "account-two": 1, "others": 1}
    jobs.schedules.save("limit", job="greet", every="1d", args=[limits])
    refused = admin.post("/schedules/limit", json={"args": [{MASK: 1, "others": 2}]})
    assert (refused.status_code, jobs.schedules.get("limit").args) == (400, [limits])
