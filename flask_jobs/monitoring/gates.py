"""What keeps ready runs from starting, as JSON values: pauses, and how full each limit is."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from flask_jobs.client.client import Client
from flask_jobs.client.queues import read_pauses
from flask_jobs.database.transaction import Transaction
from flask_jobs.masking import mask
from flask_jobs.model.pauses import UNTIL_RESUMED, Pause
from flask_jobs.model.run_limits import Limit
from flask_jobs.model.values import typed_input, validators
from flask_jobs.monitoring.safe_values import digest, iso, own_fields
from flask_jobs.store import limits, pauses, search
from flask_jobs.timing import stored_zone

_KEYS_SHOWN = 100


def paused(client: Client) -> dict[str, Any]:
    whole, keys = read_pauses(client), paused_keys(client, _KEYS_SHOWN + 1)
    # Jobs pause keys for a while all the time, which must not keep outdating a page.
    lasting = [*whole.active, *(pause for pause in keys if pause.until == UNTIL_RESUMED)]
    return {
        "all": whole.everything,
        "queues": sorted(whole.queues),
        "jobs": sorted(whole.jobs),
        "each": list(map(_pause, [*whole.active, *keys[:_KEYS_SHOWN]])),
        "has_more_keys": len(keys) > _KEYS_SHOWN,
        "version": digest([_pause(pause)["text"] for pause in lasting]),
    }


def paused_keys(client: Client, limit: int) -> list[Pause]:
    return client.database.read(pauses.of_all_keys, limit)


def in_words(shown: dict[str, Any]) -> list[str]:
    """Of what `paused` has returned."""
    return [pause["text"] for pause in shown["each"]] + ["more keys"] * shown["has_more_keys"]


def end_of_pause(client: Client, given: object) -> timedelta | datetime | None:
    """A duration or a time, as an operator types it."""

    def read(given: object) -> timedelta | datetime:
        if not (isinstance(given, str) and typed_input.is_moment(given)):
            return validators.positive_duration(given)
        now = datetime.now(stored_zone(client.settings.timezone))
        if (moment := typed_input.read_moment(given, now)) <= now:
            raise ValueError(f"{given!r} has passed.")
        return moment

    return None if given is None else validators.parse_value("until", given, read)


def fullness(client: Client, of: Iterable[Limit]) -> list[dict[str, Any]]:
    """A limit that counts each key by itself is as full as its fullest key."""

    def measure(db: Transaction, limit: Limit) -> dict[str, Any]:
        return own_fields(limit, "name", "concurrency", "rate", "per_key") | {
            "running": max(map(len, limits.running(db, limit).values()), default=0),
            "started": search.most_recent_starts(db, limit.counters) if limit.rate else None,
            "may_start": limit.rate and limit.rate.count,
        }

    return [client.database.read(measure, limit) for limit in of]


def _pause(pause: Pause) -> dict[str, Any]:
    shown = pause._replace(key=mask(pause.key))
    until = iso(pause.until) if pause.until < UNTIL_RESUMED else None
    return own_fields(shown, "scope", "name", "key") | {"until": until, "text": shown.describe()}
