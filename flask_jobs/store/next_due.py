"""The one read that tells an idle worker whether, and when, there is anything to do."""

from typing import NamedTuple

from flask_jobs.model.pauses import UNTIL_RESUMED
from flask_jobs.store import runs
from flask_jobs.store.transaction import Transaction


class NextDue(NamedTuple):
    now: float
    next_slot: float | None
    next_later: float | None
    next_expiry: float | None
    next_deadline: float | None
    next_rate_opening: float | None
    next_resume: float | None
    mode: str | None
    """The mode that an operator has switched to."""
    has_fan_outs: bool

    @property
    def next_change(self) -> float | None:
        """When a run comes due, expires, or reaches its deadline."""
        times = (self.next_later, self.next_expiry, self.next_deadline)
        return min(filter(None, times), default=None)

    @property
    def next_at(self) -> float | None:
        times = (self.next_slot, self.next_change, self.next_rate_opening, self.next_resume)
        return min((at for at in times if at is not None), default=None)


def next_due(db: Transaction, fireable: list[str], postponed: list[str]) -> NextDue:
    """`fireable` are the values of a schedule's `needs` that the caller can fire."""
    [row] = db.rows(
        f"""SELECT
        (SELECT next_at FROM flask_jobs.schedules
            WHERE next_at IS NOT NULL AND NOT retired AND needs = ANY(:fireable)
            AND NOT (name = ANY(:postponed)) ORDER BY next_at LIMIT 1),
        (SELECT min(run_at) FROM flask_jobs.runs WHERE stage = 'later'),
        (SELECT min(start_by) FROM flask_jobs.runs WHERE {runs.UNSTARTED_WITH_EXPIRY}),
        (SELECT deadline FROM flask_jobs.runs WHERE {runs.QUEUED_WITH_DEADLINE}
            ORDER BY deadline LIMIT 1),
        (SELECT min(expires_at) FROM flask_jobs.rate_uses WHERE expires_at > :now),
        (SELECT min(until) FROM flask_jobs.pauses WHERE until > :now AND until < {UNTIL_RESUMED}),
        (SELECT value FROM flask_jobs.marks WHERE name = 'mode'),
        EXISTS (SELECT 1 FROM flask_jobs.fan_outs)""",
        fireable=fireable,
        postponed=postponed,
        now=db.now,
    )
    return NextDue(db.now, *row)
