"""Cron lines and zones that come from other tools."""

from datetime import UTC, datetime

import pytest

from flask_jobs import Cron, InvalidValue
from flask_jobs.model.schedules import Rule, parse_layer
from flask_jobs.timing import parse_zone


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("0 9 1, 15 * mon - fri", {"cron": "0 9 1,15 * mon-fri"}),
        ("0 0 9 ? * MON#2", {"cron": "0 0 9 ? * MON#2"}),
        ("CRON_TZ=Europe/Paris 0 9 * * *", {"cron": "0 9 * * *", "timezone": "Europe/Paris"}),
        ("tz='etc/gmt-2' @daily", {"cron": "@daily", "timezone": "Etc/GMT-2"}),
    ],
)
def test_a_line_is_read(line, fields):
    assert parse_layer({"cron": line}) == fields


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 0 9 ? * 2-6", "write the weekdays as names"),
        ("0 0 9 ? * 6L", "write the weekdays as names"),
        ("0 9 L-2 * *", "L-2 is not supported"),
        ("0 9 15W * *", "15W is not supported"),
        ("CRON_TZ=Mars 0 9 * * *", "'Mars' is not a time zone"),
    ],
)
def test_a_line_is_refused_with_its_real_cause(line, cause):
    with pytest.raises(ValueError, match=cause):
        Cron(line)


def test_a_line_and_an_option_cannot_name_different_zones(jobs):
    with pytest.raises(InvalidValue, match="the cron line is in Europe/Paris"):
        jobs.cron("CRON_TZ=Europe/Paris 0 9 * * *", timezone="UTC")


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("GMT+2", "there is Etc/GMT-2,"),
        ("UTC -05:00", r"there is Etc/GMT\+5,"),
        ("+05:30", "an offset does not say when daylight saving applies. Use"),
        ("EST", "an abbreviation"),
        ("PST", "an abbreviation"),
    ],
)
def test_an_offset_or_abbreviation_is_refused(name, advice):
    with pytest.raises(ValueError, match=advice):
        parse_zone(name)


def test_a_stored_rule_keeps_its_meaning():
    monday = datetime(2030, 7, 1, tzinfo=UTC)
    trigger = Rule("report", cron="0 0 9 ? * 2-6", timezone="EST").trigger(monday)
    assert trigger.next_after(monday) == datetime(2030, 7, 2, 14, tzinfo=UTC)
