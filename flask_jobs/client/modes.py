"""The run-time switch between timer and request mode, for all processes."""

from flask_jobs.client.client import Client
from flask_jobs.model import values
from flask_jobs.model.settings import Mode
from flask_jobs.store import marks

CHOICES = {"timer": Mode.TIMER, "request": Mode.REQUEST, "config": None}
"""The words that an operator may give, and what each means to `switch_mode`."""


def switched_mode(client: Client) -> Mode | None:
    """The mode that an operator chose, if any. It does not affect a process that is `off`."""
    stored = client.database.read(marks.get, marks.MODE)
    return Mode(stored) if stored else None


def switch_mode(client: Client, mode: str | None) -> None:
    """Overrule `JOBS_MODE` or, given None, go back to it."""
    if mode is None:
        client.database.write(marks.remove, marks.MODE)
    else:
        word = values.parse_value("mode", mode, values.choice([Mode.TIMER, Mode.REQUEST]))
        client.database.write(marks.put, marks.MODE, word)
    client.wake()
