"""The handle to one schedule."""

from datetime import datetime

from flask_jobs.model import limits
from flask_jobs.model.runs import to_datetime
from flask_jobs.model.schedule_fields import ScheduleFields
from flask_jobs.model.schedules import (
    APPLICATION_START,
    SCHEDULE_FIELDS,
    TRIGGER_FIELDS,
    ScheduleRecord,
)
from flask_jobs.model.values import codec, declared, validators
from flask_jobs.registry.catalog import Catalog
from flask_jobs.timing import Cron, Interval, upcoming


class Schedule(ScheduleFields):
    """A schedule as it was when read. Each of its fields, such as `cron`, is an attribute."""

    title: str
    """Its name, unless it was given a title."""
    enabled: bool
    """False if it is paused or retired."""

    def __init__(self, catalog: Catalog, record: ScheduleRecord) -> None:
        self._catalog = catalog
        self.record = record
        self._rule = rule = record.rule()
        fields = {name: getattr(rule, name) for name in SCHEDULE_FIELDS}
        fields.update(title=rule.title or record.name, enabled=rule.enabled and not self.retired)
        super().__init__(**declared.with_values(fields, catalog.fields_of(record.name)))

    def __repr__(self) -> str:
        return f"<Schedule {self.name}: {self.describe()}>"

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def retired(self) -> bool:
        """Whether the code or config that declared it has been removed."""
        return bool(self.record.retired)

    @property
    def declared(self) -> bool:
        """Whether it comes from code or config, so that it can be reset but not deleted."""
        return self.record.declared is not None and not self.retired

    @property
    def edited(self) -> frozenset[str]:
        """The fields where a run-time edit overrides code or config."""
        if not self.declared:
            return frozenset()
        edits, given = codec.decode(self.record.edits), codec.decode(self.record.declared)
        # A trigger is stored whole, with the parts of it that nobody has changed.
        same = {name for name in TRIGGER_FIELDS if edits.get(name) == given.get(name)}
        return frozenset(edits.keys() - same or edits)

    @property
    def next_at(self) -> datetime | None:
        return None if self.retired else to_datetime(self.record.next_at)

    @property
    def last_slot(self) -> datetime | None:
        return to_datetime(self.record.last_slot)

    def upcoming(self, count: int = 5) -> list[datetime]:
        """Its next slots, in UTC."""
        count = validators.parse_value("count", count, validators.whole_number(0, limits.PAGE_SIZE))
        if self.next_at is None or not count:
            return []
        try:
            trigger = self._catalog.trigger(self.record, self._rule)
        except ValueError:  # `describe` says why.
            return []
        slots = [self.next_at, *(upcoming(trigger, self.next_at, count - 1) if trigger else ())]
        return [slot for slot in slots if self._rule.is_open_at(slot.timestamp())]

    def describe(self) -> str:
        """When it runs, in words."""
        rule = self._rule
        parts = [rule.custom] if rule.custom else []
        try:
            trigger = rule.trigger(to_datetime(self.record.anchor))
        except ValueError as error:  # Saved by a host that knows more time zones than this one.
            return f"Not on this host: {error}"
        if isinstance(trigger, Cron | Interval):
            zone = f" ({rule.timezone})" if rule.follows_the_wall_clock else ""
            words = trigger.describe()
            if rule.starting_at and (start := f"{rule.starting_at:%H:%M}") not in words:
                words += f" from {start}"
            parts.append(words + zone)
        if rule.run_on_start or rule.on == APPLICATION_START:
            parts.append("when the app starts")
        if rule.on and rule.on != APPLICATION_START:
            parts.append(f"on the event {rule.on}")
        words = ", and ".join(parts) or "never"
        for word, bound in (("from", rule.start), ("until", rule.end)):
            if isinstance(bound, datetime):
                words += f", {word} {bound:%Y-%m-%d %H:%M %Z}".rstrip()
            elif bound:
                words += f", {word} {bound}"
        return words[0].upper() + words[1:]
