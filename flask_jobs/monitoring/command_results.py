"""Says in words what a command on runs did, and why it left some as they were."""

from collections.abc import Mapping
from typing import Any

from flask_jobs.client.client import Client
from flask_jobs.client.commands import Applied, Command
from flask_jobs.client.details import Step
from flask_jobs.client.run import Run
from flask_jobs.client.runs import Runs
from flask_jobs.lifecycle import steering
from flask_jobs.model.errors import Refused
from flask_jobs.model.runs import RETRYABLE_STAGES, Stage, State
from flask_jobs.monitoring.formatting import plural

PAST = {Command.RETRY: "retried", Command.CANCEL: "cancelled", Command.DISCARD: "discarded"}


def brings_forward(command: Command, state: str | None) -> bool:
    """Whether it is a retry of runs that are still queued, which only makes them due now."""
    return command is Command.RETRY and state in (Stage.LATER, State.QUEUED)


def describe(client: Client, command: Command, applied: Applied, filters: Mapping[str, Any]) -> str:
    past = "brought forward" if brings_forward(command, filters.get("state")) else PAST[command]
    scope = ", ".join(f"{name} {value}" for name, value in filters.items() if value)
    parts = []
    if applied.changed or not applied.stopping:
        which = f" ({scope})" if scope else ""
        parts.append(f"{past.capitalize()} {plural(applied.changed, 'run')}{which}.")
    if applied.stopping:
        running = plural(applied.stopping, "running run")
        parts.append(f"Asked {running} to stop. A job that ends first still succeeds.")
    if applied.followed:
        parts.append(f"That also changed {plural(applied.followed, 'run')} that depended on them.")
    if applied.refused:
        first = Runs(client).get(applied.refused[0])
        example = f", such as {first.id}: {why_refused(client, command, first)}" if first else ""
        parts.append(f"{plural(len(applied.refused), 'run')} could not be {past}{example}.")
    if applied.unfinished:
        parts.append(f"Left {plural(applied.unfinished, 'unfinished run')}, to be cancelled first.")
    return " ".join([*parts, *_rest(applied)])


def describe_notified(applied: Applied) -> str:
    return " ".join([f"Notified {plural(applied.changed, 'run')}.", *_rest(applied)])


def _rest(applied: Applied) -> list[str]:
    parts = []
    if applied.gone:
        parts.append(f"{plural(applied.gone, 'run')} no longer matched.")
    if not applied.is_complete:
        parts.append("More remain: repeat it to go on.")
    return parts


def why_refused(client: Client, command: Command, run: Run) -> str:
    """Why a command has not applied to a run."""
    if command is Command.DISCARD and run.finished:
        return "its parent, or a run that is to start after it, still needs it"
    if command is Command.RETRY and run.record.is_waiting:
        return "it is at a wait. End the wait to let it go on"
    if command is Command.RETRY and run.record.stage in RETRYABLE_STAGES:
        if reason := why_no_plain_retry(client, run):
            return reason[0].lower() + reason[1:].removesuffix(".")
        if run.name:
            return f"only one unfinished run may have the name {run.name!r}"
    return f"its state is {run.state}"


def why_no_plain_retry(client: Client, run: Run) -> str | None:
    if run.record.stage not in RETRYABLE_STAGES:
        return None
    reason = client.database.read(steering.refused_retries, [run.id]).get(run.id)
    return reason and reason.replace("from_step=", '"Retry from here" or --from-step')


def repeated_from(client: Client, run: Run, step: str | int) -> list[Step]:
    """What a retry from the step with this name or number would forget."""
    if not run.finished:
        raise Refused(f"Run {run.id} has not finished. Cancel it first.")
    found = client.database.read(steering.steps_from, run.id, step)
    return [Step(client.database, record) for record in found]


def enqueued(run: Run) -> str:
    if not run.duplicate:
        return f"Queued run {run.id} of {run.job}."
    if run.record.once:
        return f"Nothing was queued: run {run.id} has that key, and its state is {run.state}."
    return f"The same call is already waiting, as run {run.id} of {run.job}."


def ran_now(run: Run) -> str:
    """For what `jobs.schedules.run_now` has returned."""
    subject = f"the schedule {run.schedule}"
    if run.state == State.SKIPPED:
        return f"Skipped a run of {subject}. {run.error}"
    if run.scheduled_for:
        return f"A slot of {subject} was waiting for a retry. That was brought forward instead."
    return f"Queued a run of {subject}."


def notified(subject: str, *, is_in_time: bool) -> str:
    if is_in_time:
        return f"Notified {subject}."
    return f"Too late: the wait of {subject} has timed out. The value is kept for its next wait."
