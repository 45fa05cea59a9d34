"""What a cron expression means, in slots and in words, and which ones are refused."""

from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flask_jobs.timing import Cron, Trigger, daily, hourly, monthly, upcoming, weekly
from tests.timing.clock_changes import quick, utc

MONDAY = utc("2024-01-01 00:00")


@pytest.mark.parametrize(
    ("expression", "days"),
    [
        ("30 7 * * 4", [4, 11, 18]),
        *[(f"0 9 * * {sunday}", [7, 14, 21]) for sunday in ("0", "7", "SUN", "sunday")],
        ("0 9 * * 5-7", [5, 6, 7, 12]),
        ("0 9 * * FRI-MON", [1, 5, 6, 7, 8, 12]),
        ("0 9 * * Sat-Sun", [6, 7, 13]),
        ("0 9 * * fri-tue/2", [2, 5, 7, 9]),
        ("0 9 ? January Tues,thurs", [2, 4, 9]),
        ("0 0 13 * 5", [5, 12, 13, 19]),
        ("0 9 30-2 * ?", [1, 2, 30, 31, 1]),
        ("0 9 L * *", [31, 29, 31]),
        ("0 9 * * friL", [26, 23]),
        ("0 0 9 ? * MON#1", [1, 5, 4]),
        ("@Weekly", [7, 14]),
    ],
)
def test_day_fields_mean_what_they_do_in_crontab(expression, days):
    assert [slot.day for slot in upcoming(Cron(expression), MONDAY, len(days))] == days


@pytest.mark.parametrize(
    ("expression", "slots"),
    [
        ("0 1 * * 1", ["2024-01-01 01:00", "2024-01-08 01:00"]),
        ("0 0 1 * * 1", ["2024-01-01 01:00", "2024-01-08 01:00"]),
        ("*/5 *  * * * *", ["2024-01-01 00:00:05", "2024-01-01 00:00:10"]),
        ("58/1 * * * *", ["2024-01-01 00:58", "2024-01-01 00:59", "2024-01-01 01:58"]),
        ("0 23-1 * * *", ["2024-01-01 01:00", "2024-01-01 23:00", "2024-01-02 00:00"]),
        ("0 0 1 dec-jan *", ["2024-12-01", "2025-01-01", "2025-12-01"]),
        ("0 0 29 2 *", ["2024-02-29", "2028-02-29"]),
        ("@hourly", ["2024-01-01 01:00", "2024-01-01 02:00"]),
        ("@daily", ["2024-01-02", "2024-01-03"]),
        ("@monthly", ["2024-02-01", "2024-03-01"]),
        ("@yearly", ["2025-01-01", "2026-01-01"]),
    ],
)
def test_an_expression_names_its_slots(expression, slots):
    assert upcoming(Cron(expression), MONDAY, len(slots)) == [utc(slot) for slot in slots]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("", "0 fields"),
        ("* * * *", "4 fields"),
        ("0 0 12 * * ? 2030", "seven fields.*drop the last"),
        ("0 12 * * ? *", "month field.*the first is seconds"),
        ("61 * * * *", "minute field takes 0 to 59, not '61'"),
        ("*/90 * * * *", "from 1 to 60, not 90"),
        ("*/0 * * * *", "from 1 to 60, not 0"),
        ("0 */36 * * *", "from 1 to 24, not 36"),
        ("0 0 * * MONKEY", "day-of-week field"),
        ("0 0 * * 1#2/2", "day-of-week field"),
        ("0 0 1,,2 * *", "day-of-month field"),
        ("0 0 9 1-7 * MON", "both day fields"),
        ("0 0 30 2 *", "never fires"),
        ("0 0 */31 * MON#5", "never fires"),
        ("@reboot", "application_start"),
        ("@often", "@daily"),
        (None, ""),
        (["* * * * *"], ""),
    ],
)
def test_a_bad_expression_is_named_beside_its_cause_and_a_good_one(value, cause):
    with pytest.raises(ValueError, match=rf"is not a cron expression.*{cause}.*30 2 ") as refusal:
        Cron(value)
    assert str(refusal.value).startswith(repr(value))


TERMS = [
    "*",
    "*",
    "*",
    "*",
    "*",
    "?",
    "1",
    "5",
    "7",
    "*/2",
    "1/3",
    "2-6/2",
    "6-2",
    "5-5",
    "1,3-5",
    "*,2",
    "*/1",
]


@quick
@given(
    st.tuples(
        st.sampled_from(["", "", "", "0", "*", "*/7", "50-10"]),
        *[st.sampled_from([term for term in TERMS if term != "?"])] * 2,
        st.sampled_from([*TERMS, "L", "LW", "1,L", "31"]),
        st.sampled_from([*TERMS, "feb", "nov-feb"]),
        st.sampled_from([*TERMS, "5L", "sun#5", "1,7L"]),
    ).map(" ".join)
)
def test_an_expression_is_either_refused_or_fires_and_has_words(expression):
    try:
        cron = Cron(expression)
    except ValueError as error:
        refusal = str(error)
    else:
        assert cron.next_after(MONDAY) > MONDAY
        assert cron.describe().startswith(("Every ", "At "))
        return
    assert "is not a cron expression: " in refusal


def test_a_cron_is_an_immutable_value_and_a_trigger():
    cron = Cron(" 0  9\t* * mon\r\n", "asia/tokyo")
    assert (cron.expression, cron.timezone) == ("0 9 * * mon", ZoneInfo("Asia/Tokyo"))
    assert {cron} == {Cron("0 9 * * mon", timezone=ZoneInfo("Asia/Tokyo"))}
    assert Cron("0 9 * * mon").timezone is None
    assert isinstance(cron, Trigger)
    with pytest.raises(AttributeError):
        cron.expression = "@daily"


def test_a_naive_time_is_refused_and_not_read_in_the_machines_zone():
    with pytest.raises(ValueError, match="is not an aware datetime"):
        Cron("@daily").next_after(MONDAY.replace(tzinfo=None))


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("* * * * * *", "Every second"),
        ("*/5 * * * * *", "Every 5 seconds"),
        ("* * * * *", "Every minute"),
        ("*/15 * * * *", "Every 15 minutes"),
        ("*/45 * * * *", "Every 45th minute of every hour"),
        ("5 */6 * * *", "Every 6 hours at :05"),
        ("0 9 * * mon-fri", "Every weekday at 09:00"),
        ("0 0 31 * *", "At 00:00 on the 31st day of every month"),
        ("0 0 13 * 5", "At 00:00 on the 13th day of month and on Friday"),
        (hourly(15), "Every hour at :15"),
        (hourly(" 05 "), "Every hour at :05"),
        (daily("2:30 am"), "Every day at 02:30"),
        (daily("02:30:15"), "Every day at 02:30:15"),
        (weekly(" Sunday", "6 PM"), "Every Sunday at 18:00"),
        (weekly("mon - FRI", "09:00"), "Every weekday at 09:00"),
        (weekly(["mon, wed", "fri"], "09:00"), "Every Monday, Wednesday and Friday at 09:00"),
        (monthly(28, "00:00"), "Every month on day 28 at 00:00"),
        (monthly(" Last", "23:00"), "Every month on the last day at 23:00"),
    ],
)
def test_an_expression_is_described_in_plain_words(expression, words):
    assert Cron(expression).describe() == words


@pytest.mark.parametrize("minute", [60, -1, True, 1.5, "*/5", "", None])
def test_hourly_takes_only_a_minute_of_the_hour(minute):
    with pytest.raises(ValueError, match=r"is not a minute of the hour.*0 to 59"):
        hourly(minute)


@pytest.mark.parametrize("on", [0, "1", True, "m", "", "*", "mon-", "mon-tue-wed", [], [1], None])
def test_weekly_takes_only_named_days(on):
    with pytest.raises(ValueError, match=r'is not a day of the week.*"mon"'):
        weekly(on, "00:00")


@pytest.mark.parametrize("day", [0, 29, 30, "31", 32, -1, True, "first", None])
def test_monthly_takes_only_a_day_that_every_month_has(day):
    with pytest.raises(ValueError, match=r'is not a day of every month.*"last"'):
        monthly(day, "00:00")
