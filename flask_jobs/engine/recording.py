"""Stores what attempts have reported and how they ended, and says which signals that calls for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from blinker import Signal

from flask_jobs import signals
from flask_jobs.client.details import message_from
from flask_jobs.client.firing import Fired
from flask_jobs.client.notices import signals_for
from flask_jobs.engine.attempt import Attempt
from flask_jobs.model.runs import Outcome, Report, RunRecord
from flask_jobs.store import claims
from flask_jobs.store.transaction import Transaction


class Notice(NamedTuple):
    """A signal to send."""

    signal: Signal
    run: RunRecord
    more: dict[str, Any]


@dataclass
class Entry:
    """All that some attempts have to store at this moment."""

    reports: list[tuple[Attempt, Report]] = field(default_factory=list)
    checkpoints: list[RunRecord] = field(default_factory=list)
    """Those that an outage kept the job itself from storing."""
    outcomes: list[Outcome] = field(default_factory=list)
    changed: list[RunRecord] = field(default_factory=list)

    @classmethod
    def of(cls, ended: Sequence[Attempt], running: Sequence[Attempt] = ()) -> "Entry":
        entry = cls()
        for attempt in running:
            if report := attempt.pending_report():
                entry.reports.append((attempt, report))
        for attempt in ended:
            assert attempt.outcome is not None
            run = attempt.run
            if report := attempt.pending_report():
                entry.reports.append((attempt, report))
                run = report.run
            if attempt.checkpoint != run.checkpoint:
                entry.checkpoints.append(run._replace(checkpoint=attempt.checkpoint))
            outcome = attempt.outcome
            entry.outcomes.append(outcome if outcome.run is run else outcome._replace(run=run))
        return entry

    def __bool__(self) -> bool:
        return bool(self.reports or self.outcomes)

    def store(self, db: Transaction) -> None:
        if self.reports:
            claims.save_reports(db, [report for _, report in self.reports])
        for run in self.checkpoints:
            claims.save_checkpoint(db, run)
        if self.outcomes:
            self.changed = claims.settle(db, self.outcomes)

    def committed(self) -> list[Notice]:
        """Note that `store` went through, and return the signals to send."""
        notices = []
        for attempt, (run, messages, progressed) in self.reports:
            attempt.run = attempt.run._replace(
                progress=run.progress, message_count=run.message_count
            )
            if signals.job_message.receivers:
                notices += [
                    Notice(signals.job_message, run, {"message": message_from(message)})
                    for message in messages
                ]
            if progressed:
                notices.append(Notice(signals.job_progressed, run, {}))
        return [*notices, *notices_for(self.changed)]


def notices_for(changed: Sequence[RunRecord], *, new: bool = False) -> Iterator[Notice]:
    for run in changed:
        for signal in signals_for(run, new=new):
            if signal.receivers:
                yield Notice(signal, run, {})


def notices_after(fired: Fired) -> list[Notice]:
    return [*notices_for(fired.ended), *notices_for(fired.new, new=True)]
