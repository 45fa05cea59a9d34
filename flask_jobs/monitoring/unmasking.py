"""Keeps a mask that an operator was shown from being saved over the argument that it hides."""

import re
from typing import Any

from flask_jobs.client.client import Client
from flask_jobs.masking import MASK
from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.masks import HIDDEN
from flask_jobs.model.schedules import SCHEDULE_FIELDS, Fields
from flask_jobs.model.values import typed_input, validators
from flask_jobs.model.values.declared import Declared
from flask_jobs.monitoring.safe_values import in_order
from flask_jobs.monitoring.serializers import Presenter
from flask_jobs.schedules.schedule import Schedule

_BYTES = re.compile(r"'\([\d,]+ bytes\)'")
"""What is shown in place of bytes, as `repr` has it."""


def with_real_arguments(client: Client, changes: Fields, known: Schedule | None) -> Fields:
    """`changes`, with each argument as its type, or as it is stored if that was not changed."""
    changes = dict(changes)
    shown = Presenter(client).schedule(known) if known else {}
    is_same_job = known is None or changes.get("job", known.job) == known.job
    job_name = str(changes.get("job") or (known and known.job)).strip()
    if _has_mask(key := changes.get("key")):
        if key != shown.get("key"):
            raise InvalidValue("key", f"type the real value in place of {MASK}.")
        del changes["key"]
    for field in ("args", "kwargs", "meta"):
        given = changes.get(field)
        if field not in changes or given == HIDDEN:
            changes.pop(field, None)
            # Under another job's parameter names, what is masked now could be on show.
            is_hidden = (
                shown.get(field) == HIDDEN if field == "meta" else _has_mask(shown.get(field))
            )
            if not is_same_job and is_hidden:
                raise InvalidValue(field, "type the hidden values again, since the job changes.")
        elif given is not None:
            given = validators.parse_value(field, given, SCHEDULE_FIELDS[field])
            if known:
                real = getattr(known.record.rule(), field)
                given = _restored(given, shown[field], real, is_in_place=is_same_job)
            if _has_mask(given):
                raise InvalidValue(field, f"type the real value in place of {MASK}.")
            if moved := _BYTES.search(repr(given)):
                raise InvalidValue(field, f"{moved[0]} stands for a value only where it was shown.")
            if field != "meta" and (job := client.catalog.jobs.get(job_name)):
                given = typed_input.from_json(job.parameters.annotations, field, given)
            changes[field] = given
    return changes


def _restored(given: Any, shown: Any, real: Any, *, is_in_place: bool) -> Any:
    """`given`, with each part that is still as it was `shown` replaced by the `real` one.

    A hidden value never moves, since under another name or position it might not be masked.
    """
    if _is_same(given, shown) and (is_in_place or not _has_mask(shown)):
        return real
    if isinstance(real, Declared):  # It is kept or replaced whole.
        return real if given == MASK and is_in_place else given
    # Keys that are masked alike are shown as one, and cannot be told apart.
    if isinstance(given, dict) and isinstance(shown, dict) and len(shown) == len(real):
        keys = dict(zip(shown, real, strict=True))
        return {
            keys.get(name, name): (
                _restored(item, shown[name], real[keys[name]], is_in_place=is_in_place)
                if name in keys
                else item
            )
            for name, item in given.items()
        }
    if isinstance(given, list) and isinstance(shown, list):
        return _restored_items(given, shown, in_order(real), is_in_place=is_in_place)
    return given


def _restored_items(
    given: list[Any], shown: list[Any], real: list[Any], *, is_in_place: bool
) -> list[Any]:
    is_in_place = is_in_place and len(given) == len(shown)
    kept = list(map(_is_same, given, shown))
    # An item with no mask, such as a date, keeps its type when the operator deletes one before it.
    movable = {repr(s): r for s, r in zip(shown, real, strict=True) if not _has_mask(s)}
    items = []
    for n, item in enumerate(given):
        is_kept = n < len(shown) and kept[n]
        if not is_kept and repr(item) in movable:
            item = movable[repr(item)]
        elif n < len(shown):
            # Where several have changed they may have been reordered, and must not swap secrets.
            stays = is_in_place and (is_kept or kept.count(False) == 1)
            item = _restored(item, shown[n], real[n], is_in_place=stays)
        items.append(item)
    return items


def _is_same(one: Any, other: Any) -> bool:
    return repr(one) == repr(other)  # Unlike ==, this tells 1 from true.


def _has_mask(value: Any) -> bool:
    text = repr(value)
    return MASK in text or HIDDEN in text
