"""`jobs.schedules`: reading, changing and backfilling schedules at run time."""

import builtins
from collections.abc import Callable, Mapping
from datetime import date, datetime, timedelta
from typing import Any, Unpack

from flask_jobs import masking
from flask_jobs.client.after_commit import after_commit
from flask_jobs.client.client import Client
from flask_jobs.client.run import Run
from flask_jobs.database.transaction import Transaction
from flask_jobs.lifecycle import enqueuing, pruning
from flask_jobs.model import limits
from flask_jobs.model.errors import InvalidArguments, InvalidValue, NotFound, did_you_mean
from flask_jobs.model.options import DEFAULT_KEEP
from flask_jobs.model.runs import RunRecord, to_datetime, to_seconds
from flask_jobs.model.schedule_fields import Named, Overlap, ScheduleChanges, name_of
from flask_jobs.model.schedules import (
    INTERVAL_FIELDS,
    Fields,
    Rule,
    ScheduleRecord,
    draft,
    parse_layer,
    stack,
)
from flask_jobs.model.values import codec, declared, validators
from flask_jobs.model.values.declared import Place
from flask_jobs.registry.catalog import Catalog, check_arguments, with_plain_arguments
from flask_jobs.schedules import events, firing
from flask_jobs.schedules.next_slot import with_next_slot
from flask_jobs.schedules.schedule import Schedule
from flask_jobs.schedules.sync import ensure_synced
from flask_jobs.store import schedules
from flask_jobs.timing import moment_of, parse_bound, slot_before, slots_after, stored_zone

_INSTANT = timedelta(microseconds=1)

Slots = list[tuple[float | None, float, float | None]]
"""Each with the one before it and the one after it."""


class Schedules:
    def __init__(self, client: Client) -> None:
        self._client = client

    def get(self, name: str | Named | None) -> Schedule | None:
        """The schedule with this name, or None."""
        wanted = validators.lookup_key("name", name_of(name))
        record = self._read(schedules.get, wanted) if wanted else None
        return Schedule(self._client.catalog, record) if record else None

    def require(self, name: str | Named) -> Schedule:
        """The schedule with this name, or `NotFound` with a suggestion."""
        return Schedule(self._client.catalog, self._read(self._existing, name, schedules.get))

    def list(
        self,
        *,
        job: object = None,
        limit: int = 100,
        after: str | Named | None = None,
        search: str | None = None,
    ) -> builtins.list[Schedule]:
        """Schedules in order of name. For the next page, pass the last one as `after`."""
        limit = validators.parse_value("limit", limit, validators.whole_number(1, limits.PAGE_SIZE))
        found, cursor = page(self._client, job=job, limit=limit, after=after, search=search)
        while cursor and len(found) < limit:
            more, cursor = page(
                self._client, job=job, limit=limit - len(found), after=cursor, search=search
            )
            found += more
        return found

    def save(self, name: str | Named, /, **fields: Unpack[ScheduleChanges]) -> Schedule:
        """Make a schedule, or change only the given fields of one. None clears a field."""
        return self._change(lambda db: self._edited(db, name, fields, schedules.lock))

    def preview(self, name: str | Named, /, **fields: Unpack[ScheduleChanges]) -> Schedule:
        """What `save` would return or raise, with nothing changed."""
        return Schedule(self._client.catalog, self._read(self._edited, name, fields, schedules.get))

    def pause(self, name: str | Named) -> Schedule:
        return self._revise(name, lambda known, edits: edits | {"enabled": False})

    def resume(self, name: str | Named) -> Schedule:
        """Go on from the next slot, without those that passed. Events that came are run."""

        def resumed(known: ScheduleRecord, edits: Fields) -> Fields:
            edits.pop("enabled", None)
            is_declared_off = (codec.decode(known.declared) or {}).get("enabled") is False
            return edits | {"enabled": True} if is_declared_off else edits

        return self._revise(name, resumed)

    def reset(self, name: str | Named) -> Schedule:
        """Drop all run-time edits, a pause included, and go back to code and config."""

        def emptied(known: ScheduleRecord, edits: Fields) -> Fields:
            if known.declared is None:
                raise InvalidValue(
                    "name",
                    f"{known.name!r} is not declared in code or config, so it cannot be reset.",
                )
            return {}

        return self._revise(name, emptied)

    def run_now(self, name: str | Named) -> Run:
        """Make a run outside the slots, even if paused. `overlap` may have it skipped.

        If a slot's run is waiting for a retry, that is brought forward instead.
        """

        def fire(db: Transaction) -> firing.Fired:
            schedule = self._existing(db, name)
            if retried := firing.bring_retry_forward(db, schedule):
                return firing.Fired(changed=retried)
            rule = schedule.rule()
            job = firing.job_of(db, self._client.catalog, rule)
            shape = job.parameters.shape(len(rule.args), rule.kwargs)
            if rule.on and not job.parameters.accepts(shape):
                raise InvalidArguments(
                    f"The schedule {schedule.name!r} gets its arguments from the event "
                    f"{rule.on!r}. Run its job, {job.name}, with arguments of your own."
                )
            job.parameters.check(job.name, rule.args, rule.kwargs)
            fired = firing.Fired()
            firing.admit(db, rule, [draft(schedule, rule, job, db.now)], fired)
            schedules.mark_untrimmed(db, [schedule.name])
            return firing.store(db, fired)

        fired: firing.Fired = self._write(fire)
        after_commit(self._client, fired.changed, fired.new)
        return Run(self._client, (fired.new or fired.changed)[0])

    def backfill(self, name: str | Named, start: date | str, end: date | str) -> builtins.list[Run]:
        """Make one more run for each slot from `start` up to and not including `end`."""
        slots, catalog = self._slots_between(name, start, end), self._client.catalog
        new = self._write(lambda db: _store_backfill(db, self._existing(db, name), catalog, slots))
        after_commit(self._client, new=new)
        return [Run(self._client, run) for run in new]

    def preview_backfill(
        self, name: str | Named, start: date | str, end: date | str
    ) -> builtins.list[datetime]:
        """The slots that `backfill` would make runs for."""
        return [to_datetime(slot) for _, slot, _ in self._slots_between(name, start, end)]

    def _slots_between(self, name: str | Named, start: date | str, end: date | str) -> Slots:
        schedule, now = self._read(lambda db: (self._existing(db, name, schedules.get), db.now))
        return _slots_between(schedule, self._client.catalog, start, end, now)

    def delete(self, name: str | Named) -> None:
        """Delete a schedule that is not declared. Its runs stay, and age like any others."""

        def remove(db: Transaction) -> None:
            known = self._existing(db, name)
            if known.declared and not known.retired:
                raise InvalidValue(
                    "name",
                    f"{known.name!r} is declared in code or config. Pause it, or remove it there.",
                )
            schedules.delete(db, known.name)
            pruning.expire_by_age(db, known.name, DEFAULT_KEEP.total_seconds())

        self._write(remove)
        events.settle_held(self._client)

    def _edited(
        self,
        db: Transaction,
        name: str | Named,
        fields: ScheduleChanges,
        load: Callable[..., ScheduleRecord | None],
    ) -> ScheduleRecord:
        catalog = self._client.catalog
        wanted = validators.parse_value("name", name_of(name), validators.name)
        changes = parse_layer(fields)
        known = load(db, wanted)
        schedule = known or ScheduleRecord(wanted)
        if schedule.retired and wanted not in catalog.declared:  # It becomes a run-time schedule.
            inherited = {k: v for k, v in schedule.fields().items() if k != "custom"}
            edits = codec.encode(inherited, "the schedule")
            schedule = schedule._replace(declared=None, release=None, retired=False, edits=edits)
        # A layer replaces the whole trigger, so the interval's other fields would be lost.
        if _is_part_of_an_interval(changes):
            changes = {k: v for k, v in schedule.fields().items() if k in INTERVAL_FIELDS} | changes
        if "timezone" in changes or not known:
            changes["timezone"] = changes.get("timezone") or self._client.settings.timezone

        rule = Rule.checked(stack(schedule.fields(), changes))
        if (job := catalog.find(db, rule.job)) is None:
            hint = did_you_mean(rule.job, catalog.jobs)
            raise InvalidValue("job", f"there is no job called {rule.job!r}.{hint}")
        check_arguments(job, rule)
        changes = with_plain_arguments(job, changes)
        changes = _without_secrets(changes, catalog.secrets.get(wanted, {}))
        layer = stack(codec.decode(schedule.edits), changes)
        schedule = schedule._replace(edits=codec.encode(layer, "the schedule"))
        _require_declared(schedule)
        return with_next_slot(schedule, known.rule() if known else None, catalog, db.now)

    def _revise(
        self, name: str | Named, edit: Callable[[ScheduleRecord, Fields], Fields]
    ) -> Schedule:
        def revised(db: Transaction) -> ScheduleRecord:
            known = self._existing(db, name)
            edits = codec.encode(edit(known, codec.decode(known.edits)), "the schedule")
            schedule = known._replace(edits=edits)
            return with_next_slot(schedule, known.rule(), self._client.catalog, db.now)

        return self._change(revised)

    def _change(self, make: Callable[[Transaction], ScheduleRecord]) -> Schedule:
        def change(db: Transaction) -> ScheduleRecord:
            schedule = make(db)
            schedules.save(db, schedule)
            return schedule

        record = self._write(change)
        events.settle_held(self._client)
        self._client.wake()
        return Schedule(self._client.catalog, record)

    def _existing(
        self,
        db: Transaction,
        name: str | Named,
        load: Callable[[Transaction, str], ScheduleRecord | None] = schedules.lock,
    ) -> ScheduleRecord:
        given = name_of(name)
        wanted = validators.lookup_key("name", given)
        if wanted and (known := load(db, wanted)):
            return known
        names = [schedule.name for schedule in schedules.page(db, 1000)[0]]
        raise NotFound(f"There is no schedule called {given!r}.{did_you_mean(wanted or '', names)}")

    def _read(self, work: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        ensure_synced(self._client)
        return self._client.database.read(work, *args, **kwargs)

    def _write(self, work: Callable[[Transaction], Any]) -> Any:
        ensure_synced(self._client)
        return self._client.database.write(work)


def _without_secrets(changes: Fields, secrets: Mapping[Place, Any]) -> Fields:
    """A declared secret can be left or moved, but only as a whole argument."""
    changes = declared.without_values(changes, secrets)
    edited = repr([*declared.arguments(changes).values()])
    for place, secret in secrets.items():
        if any(repr(text)[1:-1] in edited for text in masking.secrets_in(secret)):
            raise InvalidValue(
                "args" if isinstance(place, int) else "kwargs",
                "the edit would store a secret from code or config. Change that argument there.",
            )
    return changes


def _require_declared(schedule: ScheduleRecord) -> None:
    """Refuse an edit that stands for an argument which code and config no longer give."""
    given = declared.places(codec.decode(schedule.declared) or {})
    for place in declared.places(schedule.fields()):
        if place not in given:
            raise InvalidValue(
                "args" if isinstance(place, int) else "kwargs",
                "give their values, which came from code or config and were never stored.",
            )


def _is_part_of_an_interval(changes: Fields) -> bool:
    """`every` by itself, or where the interval begins without it."""
    given = changes.keys() & INTERVAL_FIELDS
    if changes.get("cron") or not given:
        return False
    return "every" not in given or (given == {"every"} and changes["every"] is not None)


def page(
    client: Client,
    *,
    limit: int,
    job: object = None,
    after: object = None,
    search: str | None = None,
) -> tuple[list[Schedule], str | None]:
    """One bounded query, and the `after` of the next. A page may be short and not the last."""
    ensure_synced(client)
    search = search.strip() if isinstance(search, str) else search
    given = {"job": name_of(job), "after": name_of(after), "search": search}
    texts = {
        k: validators.parse_value(k, v, validators.name) if v else "" for k, v in given.items()
    }
    jobs = client.catalog.names_of(texts.pop("job"))
    found, cursor = client.database.read(schedules.page, limit, jobs=jobs if job else (), **texts)
    return [Schedule(client.catalog, record) for record in found], cursor


# Makes one more run for each of a schedule's past slots in a range.


def _slots_between(
    schedule: ScheduleRecord, catalog: Catalog, start: date | str, end: date | str, now: float
) -> Slots:
    """From `start` up to and not including `end`. With no zone, they are in the schedule's."""
    rule = schedule.rule()
    if (trigger := catalog.trigger(schedule, rule)) is None:
        raise InvalidValue(
            "name", f"{schedule.name!r} has no slots that this process can work out."
        )
    zone = stored_zone(rule.timezone)
    first, until = (
        moment_of(validators.parse_value(field, given, parse_bound), zone, is_end=False)
        for field, given in (("start", start), ("end", end))
    )
    if until < first:
        raise InvalidValue("end", "it is before the start.")
    first = to_datetime(max(first.timestamp(), rule.window[0]))
    slots: list[float] = []
    following = None
    for slot in (slot.timestamp() for slot in slots_after(trigger, first - _INSTANT)):
        if slot >= until.timestamp() or not rule.is_open_at(slot):
            following = slot
            break
        if slot > now:
            raise InvalidValue("end", f"the slot {to_datetime(slot)} is yet to come.")
        if len(slots) == limits.BACKFILL_SLOTS:
            raise InvalidValue("end", f"that is over the limit of {limits.BACKFILL_SLOTS:,} slots.")
        slots.append(slot)
    previous = to_seconds(slot_before(trigger, first))
    return list(zip([previous, *slots], slots, [*slots[1:], following], strict=False))


def _store_backfill(
    db: Transaction, schedule: ScheduleRecord, catalog: Catalog, slots: Slots
) -> list[RunRecord]:
    rule = schedule.rule()
    job = firing.job_of(db, catalog, rule)
    job.parameters.check(job.name, rule.args, rule.kwargs)
    is_serial = rule.overlap != Overlap.ALLOW
    new = [
        draft(schedule, rule, job, db.now)._replace(
            previous_slot=previous,
            slot=slot,
            next_slot=following,
            backfill=True,
            serial=is_serial,
            kept_for=job.options.keep.total_seconds(),
        )
        for previous, slot, following in slots
    ]
    return enqueuing.add_in_line(db, new) if is_serial else enqueuing.add(db, new)
