"""Real clock changes of every shape, and shorthand for the timing tests."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from hypothesis import settings

quick = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


CLOCK_CHANGES = [
    (ZoneInfo(name), utc(instant))
    for name, instants in {
        "America/Los_Angeles": ["2022-03-13 10:00", "2022-11-06 09:00"],
        "Europe/Berlin": ["2024-03-31 01:00", "2024-10-27 01:00"],
        "Europe/Dublin": ["2024-03-31 01:00", "2024-10-27 01:00"],  # its DST is the winter
        "Australia/Lord_Howe": ["2024-04-06 15:00", "2024-10-05 15:30"],  # by half an hour
        "Antarctica/Troll": ["2024-03-31 01:00", "2024-10-27 01:00"],  # by two hours
        "Pacific/Chatham": ["2024-04-06 14:00", "2024-09-28 14:00"],  # at 02:45
        "America/Havana": ["2024-03-10 05:00", "2024-11-03 05:00"],  # midnight goes, or repeats
        "America/Santiago": ["2024-04-07 03:00", "2024-09-08 04:00"],  # back into yesterday
        "America/Nuuk": ["2024-03-31 01:00", "2024-10-27 01:00"],  # the gap ends at midnight
        "Asia/Kathmandu": ["1985-12-31 18:30"],  # by a quarter of an hour, for good
    }.items()
    for instant in instants
]
