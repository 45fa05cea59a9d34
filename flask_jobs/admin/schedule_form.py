"""The form for a schedule: its fields as text, and which of them the operator changed."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.masks import HIDDEN
from flask_jobs.model.schedules import INTERVAL_FIELDS, SCHEDULE_FIELDS, TRIGGER_FIELDS, Fields
from flask_jobs.model.values import validators
from flask_jobs.monitoring.safe_values import digest

_OFFERED = {name: option for name, option in SCHEDULE_FIELDS.items() if option.label}
_SWITCHES = [name for name, option in _OFFERED.items() if option.is_flag]
_TRIGGERS = {"every": INTERVAL_FIELDS, "cron": ("cron",), "event": ()}
_REQUIRED = {
    "every": ("every", "say how often it runs, such as 10m or 1h 30m."),
    "cron": ("cron", "give a cron line, such as 30 2 * * mon-fri."),
    "event": ("on", "name the event that it runs on, such as order.paid."),
}
_OTHERS = [name for name in _OFFERED if name not in TRIGGER_FIELDS]
_FIELDS = ("name", "kind", *_OFFERED)


@dataclass
class ScheduleForm:
    texts: dict[str, str]
    was: dict[str, str]
    """A digest of each text as it was first shown. It travels with the form, so that a field which
    somebody else has changed since is not put back."""
    errors: dict[str, str] = field(default_factory=dict)
    options: ClassVar = _OFFERED

    @classmethod
    def blank(cls, timezone: str, job: str) -> Self:
        start = {"kind": "every", "enabled": "on", "catch_up": "once", "overlap": "skip"}
        form = cls._showing(start | {"timezone": timezone})
        form.texts["job"] = job
        return form

    @classmethod
    def of(cls, shown: Fields, job_options: Fields, *, has_custom_trigger: bool) -> Self:
        """The form for a schedule as `Presenter` shows it, with the options that its job gives."""
        shown = job_options | {
            k: v for k, v in shown.items() if v is not None or k not in job_options
        }
        texts = {name: _text(name, shown[name]) for name in _FIELDS if name in shown}
        kind = next((kind for kind in ("every", "cron") if shown[kind]), "event")
        title = "" if shown["title"] == shown["name"] else texts["title"]
        return cls._showing(
            texts | {"kind": "custom" if has_custom_trigger else kind, "title": title}
        )

    @classmethod
    def posted(cls, form: Mapping[str, str]) -> Self:
        texts = {name: form.get(name, "").replace("\r\n", "\n").strip() for name in _FIELDS}
        return cls(texts, {name: form.get(f"was.{name}", digest("")) for name in _FIELDS})

    @classmethod
    def _showing(cls, texts: dict[str, str]) -> Self:
        texts = dict.fromkeys(_FIELDS, "") | texts
        return cls(texts, {name: digest(text) for name, text in texts.items()})

    def merge_stored(self, current: Self) -> None:
        """An interval is saved whole. Refresh its untouched parts, or a newer edit is lost."""
        is_edited = any(map(self._is_changed, _TRIGGERS.get(self.texts["kind"], ())))
        if is_edited and current.was["kind"] not in (self.was["kind"], digest(self.texts["kind"])):
            problem = "the kind of trigger has been changed meanwhile. Save again to replace that."
            self.refuse(InvalidValue("kind", problem))
            self.was["kind"] = current.was["kind"]
        if current.texts["kind"] != "every":
            return
        for name in _TRIGGERS["every"]:
            if not self._is_changed(name):
                self.texts[name], self.was[name] = current.texts[name], current.was[name]

    @property
    def has_changes(self) -> bool:
        return any(map(self._is_changed, ("kind", *_OFFERED)))

    def set_enabled(self, is_enabled: bool) -> None:
        """The schedule has just been paused or resumed."""
        self.texts["enabled"] = _text("enabled", is_enabled)
        self.was["enabled"] = digest(self.texts["enabled"])

    def changes(self) -> Fields:
        """What to pass to `save`. Whatever is wrong with a field by itself goes into `errors`."""
        changes = {name: self._value(name) for name in _OTHERS if self._is_changed(name)}
        changes |= self._trigger_changes()
        for name, value in changes.items():
            if value not in (None, HIDDEN):
                try:
                    validators.parse_value(name, value, SCHEDULE_FIELDS[name])
                except InvalidValue as error:
                    self.refuse(error)
        required = [("job", "choose the job that it runs."), _REQUIRED.get(self.texts["kind"])]
        for name, problem in filter(None, required):
            if not self.texts[name]:
                self.refuse(InvalidValue(name, problem))
        return changes

    def refuse(self, error: InvalidValue) -> None:
        name = error.field if error.field in _FIELDS else "kind"
        first_word, space, rest = error.problem.partition(" ")
        first_word = first_word.capitalize() if first_word.isalpha() else first_word
        self.errors.setdefault(name, first_word + space + rest)

    def _trigger_changes(self) -> Fields:
        kind = self.texts["kind"]
        if kind not in _TRIGGERS or not any(map(self._is_changed, ("kind", *_TRIGGERS[kind]))):
            return {}
        if kind == "event":
            return dict.fromkeys((*_TRIGGERS["every"], "cron"))
        # A trigger is replaced whole, so its unchanged parts go along.
        parts = (name for name in _TRIGGERS[kind] if self.texts[name] or self._is_changed(name))
        return {name: self._value(name) for name in parts}

    def _is_changed(self, name: str) -> bool:
        return digest(self.texts[name]) != self.was[name]

    def _value(self, name: str) -> Any:
        return bool(self.texts[name]) if name in _SWITCHES else self.texts[name] or None


def _text(name: str, value: Any) -> str:
    if name in _SWITCHES:
        return "on" if value else ""
    if not value and value != 0:
        return ""
    if isinstance(value, list | tuple) and name != "args":
        return ", ".join(value)
    if name == "starting_at":
        return str(value).removesuffix(":00")
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else str(value)
