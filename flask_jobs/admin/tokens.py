"""Signed tokens that open the admin pages, or some routes of them. Each kind has its own salt."""

import hmac
import secrets
from datetime import timedelta
from enum import StrEnum
from typing import Any

from flask import Flask
from itsdangerous import BadData

from flask_jobs import clock
from flask_jobs.client import nonces
from flask_jobs.client.client import Client
from flask_jobs.client.status_links import signer
from flask_jobs.model.errors import JobsError

LINK_LIFE = timedelta(minutes=5)
VISIT_LIFE = timedelta(hours=12)

_LINK = "admin-link"
_VISIT = "admin-visit"


class Scope(StrEnum):
    """What a program's token opens."""

    TICK = "tick"
    MONITOR = "monitor"
    API = "api"


def new_link(app: Flask) -> str:
    return _expiring(app, _LINK, LINK_LIFE)


def spend_link(client: Client, token: str) -> bool:
    """True once, in any process, for a link that has not expired."""
    nonce = _unexpired(client.app, _LINK, token)
    seconds = 2 * LINK_LIFE.total_seconds()  # Hosts' clocks may differ.
    return nonce is not None and nonces.use_once(client, f"{_LINK} {nonce}", seconds)


def new_visit(client: Client) -> str:
    """What a browser keeps once it has come in by a link.

    It counts only while it is stored, and so not in another app that has the same secret key.
    """
    token = _expiring(client.app, _VISIT, VISIT_LIFE)
    name = f"{_VISIT} {_unexpired(client.app, _VISIT, token)}"
    nonces.put(client, name, "open", VISIT_LIFE.total_seconds())
    return token


def is_visit(client: Client, token: str) -> bool:
    nonce = _unexpired(client.app, _VISIT, token)
    return nonce is not None and nonces.get(client, f"{_VISIT} {nonce}") == "open"


def end_visit(client: Client, token: str) -> None:
    """After this, no process accepts a copy of the cookie."""
    if nonce := _unexpired(client.app, _VISIT, token):
        nonces.remove(client, f"{_VISIT} {nonce}")


def issue(client: Client, scope: Scope) -> str:
    """The scope's token, which stays the same until it is revoked."""
    nonce = nonces.get_or_create(client, _nonce_name(scope))
    return signer(client.app, _salt(scope)).dumps(nonce)


def revoke(client: Client, scope: Scope) -> None:
    nonces.replace(client, _nonce_name(scope))


def opens(client: Client, scope: Scope, token: str) -> bool:
    """The signature is checked first, so that a forged token causes no query and sees no outage."""
    if (nonce := _payload(client.app, scope, token)) is None:
        return False
    return hmac.compare_digest(nonce, nonces.get(client, _nonce_name(scope)) or "")


def _expiring(app: Flask, kind: str, life: timedelta) -> str:
    payload = [secrets.token_urlsafe(12), int(clock.now() + life.total_seconds())]
    return signer(app, _salt(kind)).dumps(payload)


def _unexpired(app: Flask, kind: str, token: str) -> str | None:
    nonce, expires_at = _payload(app, kind, token) or (None, 0)
    return nonce if clock.now() < expires_at else None


def _payload(app: Flask, kind: str, token: str) -> Any:
    try:
        return signer(app, _salt(kind)).loads(token.strip())
    except (BadData, JobsError):
        return None


def _salt(kind: str) -> str:
    return f"flask-jobs.{kind}"


def _nonce_name(scope: Scope) -> str:
    return f"{scope} token"
