"""Stored values by which all processes agree that a token has been used or revoked."""

import secrets

from flask_jobs.client.client import Client
from flask_jobs.database.transaction import Transaction
from flask_jobs.store import key_values

_BYTES = 16


def use_once(client: Client, name: str, seconds: float) -> bool:
    """True for the first caller, in any process, and false for all others for `seconds`."""
    return client.database.write(key_values.take, name, seconds)


def get(client: Client, name: str) -> str | None:
    return client.database.read(key_values.get, name)


def put(client: Client, name: str, value: str, seconds: float) -> None:
    client.database.write(key_values.put, name, value, seconds)


def get_or_create(client: Client, name: str) -> str:
    def work(db: Transaction) -> str:
        db.lock(name)
        if (nonce := key_values.get(db, name)) is None:
            nonce = secrets.token_urlsafe(_BYTES)
            key_values.put(db, name, nonce)
        return nonce

    return client.database.write(work)


def replace(client: Client, name: str) -> None:
    client.database.write(key_values.put, name, secrets.token_urlsafe(_BYTES))


def remove(client: Client, name: str) -> None:
    client.database.write(key_values.remove, name)
