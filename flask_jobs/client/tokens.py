"""Signed tokens that open the admin pages, or one door of them. Each kind has its own salt."""

import hmac
import secrets
import time
from datetime import timedelta
from enum import StrEnum
from typing import Any

from flask import Flask
from itsdangerous import BadData

from flask_jobs.client.client import Client
from flask_jobs.client.status_links import signer
from flask_jobs.model.errors import JobsError
from flask_jobs.store import marks
from flask_jobs.store.transaction import Transaction

LINK_LIFE = timedelta(minutes=5)
VISIT_LIFE = timedelta(hours=12)

_LINK = "admin-link"
_VISIT = "admin-visit"


class Door(StrEnum):
    """What a program's token opens."""

    TICK = "tick"
    MONITOR = "monitor"


def new_link(app: Flask) -> str:
    return _expiring(app, _LINK, LINK_LIFE)


def spend_link(client: Client, token: str) -> bool:
    """True once, in any process, for a link that has not expired."""
    nonce = _unexpired(client.app, _LINK, token)
    seconds = 2 * LINK_LIFE.total_seconds()  # Hosts' clocks may differ.
    return nonce is not None and client.database.write(marks.take, f"{_LINK} {nonce}", seconds)


def new_visit(app: Flask) -> str:
    """What a browser keeps once it has come in by a link."""
    return _expiring(app, _VISIT, VISIT_LIFE)


def is_visit(app: Flask, token: str) -> bool:
    return _unexpired(app, _VISIT, token) is not None


def issue(client: Client, door: Door) -> str:
    """The door's token, which stays the same until it is revoked."""

    def nonce(db: Transaction) -> str:
        db.lock(_mark(door))
        if (known := marks.get(db, _mark(door))) is None:
            marks.put(db, _mark(door), known := secrets.token_urlsafe(16))
        return known

    return signer(client.app, _salt(door)).dumps(client.database.write(nonce))


def revoke(client: Client, door: Door) -> None:
    client.database.write(marks.remove, _mark(door))


def opens(client: Client, door: Door, token: str) -> bool:
    """The signature is checked first, so that a stranger costs no query and learns of no outage."""
    if (nonce := _payload(client.app, door, token)) is None:
        return False
    return hmac.compare_digest(nonce, client.database.read(marks.get, _mark(door)) or "")


def _expiring(app: Flask, kind: str, life: timedelta) -> str:
    payload = [secrets.token_urlsafe(12), int(time.time() + life.total_seconds())]
    return signer(app, _salt(kind)).dumps(payload)


def _unexpired(app: Flask, kind: str, token: str) -> str | None:
    nonce, expires_at = _payload(app, kind, token) or (None, 0)
    return nonce if time.time() < expires_at else None


def _payload(app: Flask, kind: str, token: str) -> Any:
    try:
        return signer(app, _salt(kind)).loads(token.strip())
    except (BadData, JobsError):
        return None


def _salt(kind: str) -> str:
    return f"flask-jobs.{kind}"


def _mark(door: Door) -> str:
    return f"{door} token"
