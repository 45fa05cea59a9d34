"""Time zones by name."""

import os
import subprocess
import sys
from datetime import UTC, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from flask_jobs.timing import parse_zone


@pytest.mark.parametrize(
    ("key", "spellings"),
    [
        ("America/New_York", ["America/New_York", " america/NEW york\n"]),
        ("Asia/Tokyo", [ZoneInfo("Asia/Tokyo")]),
        ("UTC", ["UTC", "utc", UTC]),
    ],
)
def test_every_spelling_of_a_zone_gives_its_proper_name(key, spellings):
    assert {parse_zone(each).key for each in spellings} == {key}


@pytest.mark.parametrize("value", ["Europe/Berln", "berlin", "Europa/Berlin"])
def test_a_near_miss_gets_a_suggestion(value):
    with pytest.raises(ValueError, match=r"did you mean 'Europe/Berlin'\? Use"):
        parse_zone(value)


@pytest.mark.parametrize(
    "value", ["", "Europe", "../UTC", "localtime", "+02:00", 2, None, timezone(timedelta(hours=2))]
)
def test_a_bad_zone_is_named_beside_a_good_one(value):
    with pytest.raises(ValueError, match=r'is not a time zone.*"Europe/Berlin"') as refusal:
        parse_zone(value)
    assert str(refusal.value).startswith(repr(value))


def test_without_a_zone_database_utc_works_and_other_zones_say_what_to_install():
    script = """
import sys
sys.modules["tzdata"] = None
from datetime import UTC, datetime
from flask_jobs.timing import Cron, parse_zone
print(parse_zone("UTC"), Cron("30 2 * * *", "UTC").next_after(datetime(2024, 1, 1, tzinfo=UTC)))
parse_zone("Europe/Berlin")
"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"PYTHONTZPATH": ""},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "UTC 2024-01-01 02:30:00+00:00\n"
    assert "no time zone database (pip install tzdata)" in done.stderr
