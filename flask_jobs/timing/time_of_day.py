"""Read and write times of day."""

import re
from datetime import time

from flask_jobs.timing.refusals import Expected

_TIME_OF_DAY = Expected("a time of day", 'text like "02:30", "2:30 PM" or "02:30:15"')
_FORM = re.compile(
    r"(?P<hour>[0-9]{1,2})(?: ?: ?(?P<minute>[0-5][0-9])(?: ?: ?(?P<second>[0-5][0-9]))?)?"
    r"(?: ?(?P<half>[ap])\.? ?m\.?)?"
)


def parse_time_of_day(value: object) -> time:
    """Read a naive `time`, or text on the 24-hour or the 12-hour clock."""
    if isinstance(value, time):
        if value.tzinfo is not None:
            raise _TIME_OF_DAY.refuse(value, "its zone belongs in the timezone option")
        return value

    form = _FORM.fullmatch(_TIME_OF_DAY.text(value).lower())
    if not form or not (form["minute"] or form["half"]):
        raise _TIME_OF_DAY.refuse(value)
    hour = int(form["hour"])
    if form["half"]:
        if not 1 <= hour <= 12:
            raise _TIME_OF_DAY.refuse(value, "with AM or PM the hour is from 1 to 12")
        hour = hour % 12 + (12 if form["half"] == "p" else 0)
    elif hour > 23:
        raise _TIME_OF_DAY.refuse(value, "the hour is from 0 to 23")
    return time(hour, int(form["minute"] or 0), int(form["second"] or 0))


def format_time_of_day(at: time) -> str:
    """Write a time on the 24-hour clock, with seconds only if it has any."""
    return at.isoformat("seconds" if at.second else "minutes")
