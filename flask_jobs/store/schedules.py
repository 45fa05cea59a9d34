"""Reading and writing schedules."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from flask_jobs.database.transaction import Transaction, text_pattern
from flask_jobs.model.schedules import ScheduleRecord

STRETCH = 10_000

_COLUMNS = ", ".join(ScheduleRecord._fields)
_ACTIVE = "next_at IS NOT NULL AND NOT retired"
_LAST_SUCCESS = """coalesce((SELECT finished_at FROM flask_jobs.runs
    WHERE schedule = its.name AND kept_until IS NULL AND finished_at IS NOT NULL
    AND finished_at > coalesce(its.succeeded_at, 0) AND unindexed(stage) = 'succeeded'
    ORDER BY finished_at DESC, id DESC LIMIT 1), its.succeeded_at)"""


class Declarer(NamedTuple):
    """The release that has declared a schedule."""

    schedule: str
    release: str
    retired: bool


def _select(db: Transaction, condition: str, /, **parameters: Any) -> list[ScheduleRecord]:
    rows = db.rows(f"SELECT {_COLUMNS} FROM flask_jobs.schedules WHERE {condition}", **parameters)
    return [ScheduleRecord._make(row) for row in rows]


def get(db: Transaction, name: str) -> ScheduleRecord | None:
    return next(iter(_select(db, "name = :name", name=name)), None)


def lock(db: Transaction, name: str) -> ScheduleRecord | None:
    """The schedule, locked. If there is none, nobody else can make it meanwhile."""
    db.lock(f"schedule {name}")
    return next(iter(_select(db, "name = :name FOR UPDATE", name=name)), None)


def save(db: Transaction, schedule: ScheduleRecord) -> None:
    if get(db, schedule.name) is None:  # Runs that have this name are a deleted schedule's.
        move_history(db, schedule.name, f"{schedule.name} (deleted)")
    db.upsert("schedules", ScheduleRecord._fields, schedule)
    db.wake_workers()


def advance(db: Transaction, fired: Sequence[ScheduleRecord]) -> None:
    """Save the new position of schedules that have just made runs."""
    db.update(
        "schedules",
        ("name", "next_at", "last_slot", "moved_at", "untrimmed"),
        [(s.name, s.next_at, s.last_slot, s.moved_at, True) for s in fired],
    )


def mark_untrimmed(db: Transaction, names: list[str]) -> None:
    """One that is locked is left to its next run, so that the end of a run waits for nobody."""
    db.rows(
        """UPDATE flask_jobs.schedules SET untrimmed = true WHERE name IN (
            SELECT name FROM flask_jobs.schedules
            WHERE name = ANY(:names) AND NOT untrimmed FOR UPDATE SKIP LOCKED)""",
        names=names,
    )


def mark_trimmed(db: Transaction, names: list[str]) -> None:
    """Unmark those of these schedules that have no run which is yet to become history."""
    statement = """UPDATE flask_jobs.schedules AS its SET untrimmed = false
        WHERE name = ANY(:names) AND NOT EXISTS
        (SELECT 1 FROM flask_jobs.runs
        WHERE schedule = its.name AND kept_until IS NULL AND finished_at IS NULL)"""
    db.rows(statement, names=names)


def last_successes(db: Transaction, limit: int, names: list[str] | None = None) -> dict[str, float]:
    """When these schedules, or any that are not retired, last had a run succeed."""
    condition = "NOT retired" if names is None else "name = ANY(:names)"
    rows = db.rows(
        f"""SELECT name, {_LAST_SUCCESS} FROM flask_jobs.schedules AS its
        WHERE {condition} ORDER BY name LIMIT :limit""",
        names=names,
        limit=limit,
    )
    return {name: at for name, at in rows if at}


def note_last_successes(db: Transaction, names: list[str]) -> None:
    """Keep their times, before the runs are pruned."""
    statement = f"UPDATE flask_jobs.schedules AS its SET succeeded_at = {_LAST_SUCCESS}"
    db.rows(f"{statement} WHERE name = ANY(:names)", names=names)


def move_history(db: Transaction, former: str, name: str) -> None:
    db.rows(
        """UPDATE flask_jobs.runs SET schedule = :name, shape = replace(shape, :old, :new)
        WHERE schedule = :former""",
        former=former,
        name=name,
        old=f"\n{former}\t",  # See `declared.argument_name`.
        new=f"\n{name}\t",
    )
    statement = "UPDATE flask_jobs.holds SET ref = :name WHERE kind = 'listener' AND ref = :former"
    db.rows(statement, former=former, name=name)


def delete(db: Transaction, name: str) -> None:
    db.rows("DELETE FROM flask_jobs.schedules WHERE name = :name", name=name)


def page(
    db: Transaction, limit: int, *, jobs: Sequence[str] = (), search: str = "", after: str = ""
) -> tuple[list[ScheduleRecord], str | None]:
    """Schedules by name, from just above `after`, and the next `after` if there may be more.

    `search` is part of a name, title or job. No index serves it, so one call reads only a stretch.
    """
    conditions, last = ["name > :after"], None
    if jobs:
        conditions.append("job = ANY(:jobs)")
    if search:
        conditions.append("(name || ' ' || job || ' ' || coalesce(title, '')) ~ :part")
    if jobs or search:
        stretch = "SELECT name FROM flask_jobs.schedules WHERE name > :after ORDER BY name"
        if last := db.value(f"{stretch} LIMIT 1 OFFSET :count", after=after, count=STRETCH):
            conditions.append("name <= :last")
    found = _select(
        db,
        f"{' AND '.join(conditions)} ORDER BY name LIMIT :limit",
        after=after,
        last=last,
        jobs=list(jobs),
        part=text_pattern(search),
        limit=limit + 1,
    )
    return found[:limit], found[limit - 1].name if len(found) > limit else last


def soonest(db: Transaction, limit: int) -> list[ScheduleRecord]:
    return _select(db, f"{_ACTIVE} ORDER BY next_at LIMIT :limit", limit=limit)


def lock_due(
    db: Transaction, fireable: list[str], postponed: list[str], limit: int
) -> list[ScheduleRecord]:
    return _select(
        db,
        f"""{_ACTIVE} AND next_at <= :now AND needs = ANY(:fireable)
        AND NOT (name = ANY(:postponed)) ORDER BY next_at LIMIT :limit FOR UPDATE SKIP LOCKED""",
        now=db.now,
        postponed=postponed,
        fireable=fireable,
        limit=limit,
    )


def lock_moved_after(
    db: Transaction, moment: float, fireable: list[str], limit: int
) -> list[ScheduleRecord]:
    return _select(
        db,
        "moved_at > :moment AND needs = ANY(:fireable) LIMIT :limit FOR UPDATE SKIP LOCKED",
        moment=moment,
        fireable=fireable,
        limit=limit,
    )


def lock_untrimmed(db: Transaction, after: str, limit: int) -> list[ScheduleRecord]:
    condition = "untrimmed AND name > :after ORDER BY name LIMIT :limit FOR UPDATE SKIP LOCKED"
    return _select(db, condition, after=after, limit=limit)


def lock_on_start(db: Transaction) -> list[ScheduleRecord]:
    return _select(db, "on_start AND NOT retired ORDER BY name FOR UPDATE")


def listening_to(db: Transaction, events: list[str]) -> list[ScheduleRecord]:
    """Those that are paused or retired are included."""
    return _select(db, "listens_to = ANY(:events) ORDER BY listens_to, name", events=events)


def expected(db: Transaction, limit: int) -> list[ScheduleRecord]:
    """Those that have `expect_within`."""
    return _select(db, "is_expected ORDER BY name LIMIT :limit", limit=limit)


def declared(db: Transaction) -> list[ScheduleRecord]:
    return _select(db, "release IS NOT NULL")


def declarers(db: Transaction) -> set[Declarer]:
    statement = "SELECT name, release, retired FROM flask_jobs.schedules WHERE release IS NOT NULL"
    return set(map(Declarer._make, db.rows(statement)))


def without_workers(db: Transaction, names: list[str]) -> list[ScheduleRecord]:
    """Those of these schedules that have retired only because no live worker declares them."""
    condition = "name = ANY(:names) AND retired AND needs <> '' ORDER BY name"
    return _select(db, condition, names=names)
