from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from flask_jobs.model.values.typed_input import read_moment
from flask_jobs.monitoring import formatting

NOW = datetime(2030, 1, 7, 12, 0, tzinfo=ZoneInfo("Europe/Paris"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2030-01-31 9:00", "2030-01-31T09:00+01:00"),
        (" 2030-1-31  2:30 p.m. ", "2030-01-31T14:30+01:00"),
        ("2030-01-31 09.30", "2030-01-31T09:30+01:00"),
        ("2030-01-31", "2030-01-31T00:00+01:00"),
        ("2030-01-31T09:00Z", "2030-01-31T09:00Z"),
        ("2030-01-31T09:00:05.250000-03:30", "2030-01-31T09:00:05.25-03:30"),
        ("2030-01-31 09:00:00 UTC", "2030-01-31T09:00Z"),
        ("Sun 2030-10-27 02:30:00 CET (in 9 months)", "2030-10-27T02:30+01:00"),
        ("20300131T090000Z", "2030-01-31T09:00Z"),
        ("09:00", "2030-01-08T09:00+01:00"),
        ("13.30", "2030-01-07T13:30+01:00"),
        ("3pm", "2030-01-07T15:00+01:00"),
    ],
)
def test_a_time_is_read_as_people_type_it(text, expected):
    assert read_moment(text, NOW).timestamp() == datetime.fromisoformat(expected).timestamp()


@pytest.mark.parametrize("zone", ["UTC", "Europe/Paris", "Asia/Kathmandu", "Asia/Dubai"])
def test_what_the_commands_print_is_read_back(zone):
    printed = formatting.exact(NOW.isoformat(), zone)
    assert read_moment(printed, NOW.astimezone(ZoneInfo(zone))) == NOW


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("31/01/2030", "is not a time such as"),
        ("fri 18:00", "is not a time such as"),
        ("Fri 2030-01-31 18:00", "is a Thursday"),
        ("0001-01-01", "is not a time such as"),
        ("9", "not a time of day"),
        ("2030-02-30", "day .*range"),
        ("2030-01-31 09:00 PST", "is not on PST"),
        ("2030-10-27 02:30", "change at that time"),
    ],
)
def test_an_unclear_time_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        read_moment(text, NOW)


def test_a_time_that_has_passed_is_refused(jobs, cli):
    jobs.job(lambda: None, name="remind")

    assert "has passed" in cli(["enqueue", "remind", "--at", "2020-01-31 9:00"], code=2).stderr
    assert jobs.runs.list() == []
