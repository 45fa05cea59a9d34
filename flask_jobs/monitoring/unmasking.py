"""Keeps a mask that an operator was shown from being saved over the argument that it hides."""

from typing import Any

from flask_jobs.client.client import Client
from flask_jobs.masking import MASK
from flask_jobs.model import typed_input, validators
from flask_jobs.model.errors import InvalidValue
from flask_jobs.model.masks import HIDDEN
from flask_jobs.model.schedules import SCHEDULE_FIELDS, Fields
from flask_jobs.monitoring.safe_values import in_order, plain
from flask_jobs.monitoring.serializers import Presenter
from flask_jobs.schedules.schedule import Schedule


def with_real_arguments(client: Client, changes: Fields, known: Schedule | None) -> Fields:
    """`changes`, with each argument as its type, or as it is stored if that was not changed."""
    changes = dict(changes)
    shown = Presenter(client).schedule(known) if known else {}
    is_same_job = known is None or changes.get("job", known.job) == known.job
    job_name = str(changes.get("job") or (known and known.job)).strip()
    for field in ("args", "kwargs"):
        given = changes.get(field)
        if field not in changes or given == HIDDEN:
            changes.pop(field, None)
            # Under another job's parameter names, what is masked now could be on show.
            if not is_same_job and _has_mask(shown[field]):
                raise InvalidValue(field, "type the hidden values again, since the job changes.")
        elif given is not None:
            given = validators.parse_value(field, given, SCHEDULE_FIELDS[field])
            if known:
                real = getattr(known, field)
                given = _restored(given, shown[field], real, is_in_place=is_same_job)
            if _has_mask(given):
                raise InvalidValue(field, f"type the real value in place of {MASK}.")
            if job := client.catalog.jobs.get(job_name):
                given = typed_input.from_json(job.parameters.annotations, field, given)
            changes[field] = given
    return changes


def _restored(given: Any, shown: Any, real: Any, *, is_in_place: bool) -> Any:
    """`given`, with each part that is still as it was `shown` replaced by its `real` value.

    A date or bytes, say, may have moved. A secret is put back only where it was, since under
    another name or position it might not be masked.
    """
    if _is_same(given, shown) and (is_in_place or not _has_mask(shown)):
        return real
    # Keys that are masked alike are shown as one, and cannot be told apart.
    if isinstance(given, dict) and isinstance(shown, dict) and len(shown) == len(real):
        keys = {str(plain(key)): key for key in real}
        return {
            keys.get(name, name): (
                _restored(item, shown[name], real[keys[name]], is_in_place=is_in_place)
                if name in keys
                else item
            )
            for name, item in given.items()
        }
    if isinstance(given, list) and isinstance(shown, list):
        is_in_place = is_in_place and len(given) == len(shown)
        return _restored_items(given, shown, in_order(real), is_in_place=is_in_place)
    return given


def _restored_items(
    given: list[Any], shown: list[Any], real: list[Any], *, is_in_place: bool
) -> list[Any]:
    kept = {n for n, pair in enumerate(zip(given, shown, strict=False)) if _is_same(*pair)}
    # Where several have changed they may have been reordered, and must not swap secrets.
    is_one_edit = len(kept) == len(given) - 1
    places = {repr(item): n for n, item in enumerate(shown)}
    items = []
    for n, item in enumerate(given):
        was = n if n in kept else places.get(repr(item), n)
        stays = is_in_place and was == n and (n in kept or is_one_edit)
        is_new = was >= len(shown)
        items.append(item if is_new else _restored(item, shown[was], real[was], is_in_place=stays))
    return items


def _is_same(one: Any, other: Any) -> bool:
    return repr(one) == repr(other)  # Unlike ==, this tells 1 from true.


def _has_mask(value: Any) -> bool:
    text = repr(value)
    return MASK in text or HIDDEN in text
