"""Sends `scheduler_started` once in a process whose workers come and go."""

import os
import weakref

from flask_jobs import signals
from flask_jobs.client.client import Client

_announced: weakref.WeakKeyDictionary[Client, dict[int, object]] = weakref.WeakKeyDictionary()


def announce_start(client: Client) -> None:
    # `setdefault` is atomic, and unlike a lock it is safe across a fork or a gevent patch.
    if _announced.setdefault(client, {}).setdefault(os.getpid(), mine := object()) is mine:
        client.send(signals.scheduler_started)
