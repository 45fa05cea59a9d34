"""Say what a cron expression means in plain words."""

import re
from datetime import datetime, time

from flask_jobs.timing.cron_syntax import WEEKDAYS, CronFields
from flask_jobs.timing.time_of_day import format_time_of_day

_ANY_TIME = datetime(2000, 1, 1)  # noqa: DTZ001 (a wall time)
_ORDINALS = {"1": "1st", "2": "2nd", "3": "3rd"}


def describe_cron(fields: CronFields) -> str:
    """Our own words for the common shapes, and cronsim's for the rest."""
    return _at_one_time(fields) or _all_day(fields) or _explained(fields)


def _explained(fields: CronFields) -> str:
    words = fields.matches_after(_ANY_TIME).explain()
    # cronsim writes "21th" and "32th".
    return re.sub(r"(?<=[2-5])([123])th\b", lambda found: _ORDINALS[found[1]], words)


def _at_one_time(fields: CronFields) -> str | None:
    clock = (fields.hour, fields.minute, fields.second)
    days = _days(fields)
    if not days or not all(part.isdigit() for part in clock):
        return None
    hour, minute, second = map(int, clock)
    return f"Every {days} at {format_time_of_day(time(hour, minute, second))}"


def _days(fields: CronFields) -> str | None:
    match fields.day, fields.month, fields.weekday:
        case "*", "*", "*":
            return "day"
        case "*", "*", "1-5":
            return "weekday"
        case "*", "*", weekdays if weekdays.replace(",", "").isdigit():
            *others, last = dict.fromkeys(WEEKDAYS[int(n) % 7] for n in weekdays.split(","))
            return f"{', '.join(others)} and {last}" if others else last
        case "L", "*", "*":
            return "month on the last day"
        case day, "*", "*" if day.isdigit() and int(day) <= 28:
            return f"month on day {day}"
    return None


def _all_day(fields: CronFields) -> str | None:
    if (fields.day, fields.month, fields.weekday) != ("*", "*", "*"):
        return None
    match fields.second, fields.minute, fields.hour:
        case second, "*", "*" if not second.isdigit():
            return _every(second, "second", cycle=60)
        case "0", minute, "*" if not minute.isdigit():
            return _every(minute, "minute", cycle=60)
        case "0", minute, hour if minute.isdigit():
            hours = _every(hour, "hour", cycle=24)
            return hours and f"{hours} at :{int(minute):02}"
    return None


def _every(field: str, unit: str, *, cycle: int) -> str | None:
    if field == "*":
        return f"Every {unit}"
    step = field.removeprefix("*/")
    # "*/45" is not every 45 minutes: it starts again on the hour.
    if step != field and step.isdigit() and cycle % int(step) == 0:
        return f"Every {step} {unit}s"
    return None
