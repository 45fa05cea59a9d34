"""What follows a change to runs, once it is committed: waking workers, signals and fan-outs."""

from collections.abc import Iterable, Sequence
from functools import partial

from flask_jobs import clock
from flask_jobs.client.client import Client
from flask_jobs.client.details import message_from
from flask_jobs.client.signals import RunSignal, send_signal, signals_for
from flask_jobs.lifecycle import fan_out_batches, fan_outs
from flask_jobs.log import about_run
from flask_jobs.masking import Masker
from flask_jobs.model.masks import masker_of
from flask_jobs.model.runs import RunRecord, Stage

_PATIENCE = 2.0
"""Seconds without progress. A fan-out may be waiting for this very thread's open session."""


def after_commit(
    client: Client, changed: Sequence[RunRecord] = (), new: Sequence[RunRecord] = ()
) -> None:
    """Wake workers and send the signals for runs that this thread has just stored."""
    client.wake()
    if client.registry.reserved_queues:
        client.wake_celery({run.queue for run in (*changed, *new) if run.stage == Stage.READY})
    send_run_signals(client, signals_for(changed, new))


def send_run_signals(client: Client, run_signals: Iterable[RunSignal]) -> None:
    for signal, run, message in run_signals:
        more = {"message": message_from(message)} if message else {}
        with about_run(partial(_masker_of, client, run), is_sensitive=run.sensitive):
            send_signal(client.app, signal, run=client.handle(run), **more)


def _masker_of(client: Client, run: RunRecord) -> Masker:
    return masker_of(run, client.catalog.jobs.get(run.job))


def finish_fan_outs(client: Client, changed: Sequence[RunRecord]) -> dict[str, str]:
    """Carry a command on to the followers and children of these runs. Returns their stages by id.

    Workers help, and do the rest if this process ends first.
    """
    database, ids = client.database, [run.id for run in changed]
    stages: dict[str, str] = {}
    moved_at = clock.monotonic()
    while ids := ids and database.read(fan_outs.owners_among, ids):
        began = clock.monotonic()
        if (more := database.write(fan_out_batches.work)) is not None:
            moved_at = clock.monotonic()
        elif began - moved_at > _PATIENCE:
            break
        more = more or []
        after_commit(client, more)
        stages |= {run.id: run.stage for run in more}
        ids += [run.id for run in more]
        clock.sleep(max(0.002, (clock.monotonic() - began) / 2))  # Let other writers in.
    return stages
