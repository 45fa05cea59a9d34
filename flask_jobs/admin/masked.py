"""Keeps a mask that an operator was shown from being saved over the argument that it hides."""

import json
from typing import Any

from flask_jobs.client.presenting import HIDDEN, plain
from flask_jobs.client.schedule import Schedule
from flask_jobs.model import values
from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.rules import SCHEDULE_FIELDS, Fields
from flask_jobs.secrets import MASK


def with_real_arguments(changes: Fields, known: Schedule | None, shown: Fields) -> Fields:
    """`changes`, with the stored value put back wherever an argument is still as it was shown."""
    changes = dict(changes)
    is_same_job = known is None or changes.get("job", known.job) == known.job
    for field in ("args", "kwargs"):
        given = changes.get(field)
        if field not in changes or given == HIDDEN:
            changes.pop(field, None)
            # Under another job's parameter names, what is masked now could be on show.
            if not is_same_job and _has_mask(shown[field]):
                raise InvalidValue(field, "type the hidden values again, since the job changes.")
        elif given is not None:
            given = values.parse_value(field, given, SCHEDULE_FIELDS[field])
            if known and is_same_job:
                given = _restored(given, shown[field], getattr(known, field))
            if _has_mask(given):
                raise InvalidValue(field, f"type the real value in place of {MASK}.")
            changes[field] = given
    return changes


def _restored(given: Any, shown: Any, real: Any) -> Any:
    if _is_same(given, shown):
        return real
    if isinstance(given, dict) and isinstance(shown, dict):
        keys = {str(plain(key)): key for key in real}
        return {
            keys.get(name, name): _restored(v, shown[name], real[keys[name]]) if name in keys else v
            for name, v in given.items()
        }
    if isinstance(given, list) and isinstance(shown, list) and len(given) == len(shown):
        items = list(zip(given, shown, real, strict=True))
        # Where several have changed they may have been reordered, and must not swap secrets.
        is_one_edit = sum(not _is_same(g, s) for g, s, _ in items) == 1
        return [_restored(g, s, r) if is_one_edit or _is_same(g, s) else g for g, s, r in items]
    return given


def _is_same(one: Any, other: Any) -> bool:
    return json.dumps(one) == json.dumps(other)  # Unlike ==, this tells 1 from true.


def _has_mask(value: Any) -> bool:
    text = repr(value)
    return MASK in text or HIDDEN in text
