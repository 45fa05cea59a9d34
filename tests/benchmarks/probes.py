"""Asks each system's database whether the work is finished."""

import re
import time
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks.databases import value
from tests.benchmarks.remote import PATIENCE, SampleFailed
from tests.benchmarks.systems import HUEY_BY_COMMAND, OUR_VARIANTS


class Probe(NamedTuple):
    unfinished: str
    """Finds any one run that is yet to finish."""
    succeeded: str | None
    """Counts the runs that succeeded, if the system keeps a record of them."""


def probe_for(system, ids=None):
    """`ids` are the first and last of our runs that count."""
    if system in OUR_VARIANTS:
        runs = "FROM flask_jobs.runs WHERE id BETWEEN '{}' AND '{}'".format(*ids)
        return Probe(
            # From the newest, which is the likeliest to be unfinished.
            f"SELECT 1 {runs} AND finished_at IS NULL ORDER BY id DESC LIMIT 1",
            f"SELECT count(*) {runs} AND stage = 'succeeded'",
        )
    return {
        **dict.fromkeys(["huey", HUEY_BY_COMMAND], Probe("SELECT 1 FROM task LIMIT 1", None)),
        "Procrastinate": Probe(
            "SELECT 1 FROM procrastinate_jobs WHERE status IN ('todo', 'doing') LIMIT 1",
            "SELECT count(*) FROM procrastinate_jobs WHERE status = 'succeeded'",
        ),
        "PgQueuer": Probe(
            "SELECT 1 FROM pgqueuer LIMIT 1",
            "SELECT count(*) FROM pgqueuer_log WHERE status = 'successful'",
        ),
    }[system]


def time_of_finish(database, connection, probe):
    """When the first look that found nothing began: its snapshot is of that moment."""
    statement = database.translate(probe.unfinished)
    deadline = time.monotonic() + PATIENCE
    while (now := time.monotonic()) < deadline:
        if not connection.execute(statement).fetchall():
            return now
        time.sleep(0.002)
    raise SampleFailed(f"Some runs were still unfinished after {PATIENCE} s.")


def check_succeeded(database, probe, count):
    if probe.succeeded and (found := value(database, probe.succeeded)) != count:
        raise SampleFailed(f"{found} of {count} runs succeeded.")


def peak_memory(remote):
    """The most MiB that a process has had resident."""
    status = Path(f"/proc/{remote.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024
