"""The spans of attempts and steps, and the report of a run that has failed."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar

from flask_jobs.client.client import Client
from flask_jobs.execution.claim import Claim
from flask_jobs.log import about_run, logger
from flask_jobs.masking import Masker
from flask_jobs.model.errors import Snooze
from flask_jobs.model.masks import HIDDEN, masker_of
from flask_jobs.model.runs import Ending, Outcome, RunRecord
from flask_jobs.model.values import codec
from flask_jobs.model.values.text import describe_error
from flask_jobs.registry.hooks import Attributes, Failure, SpanKind, Spans, messaging, spans

Headers = dict[str, dict[str, str]]

_entered: ContextVar[str | None] = ContextVar("flask_jobs.traced_run", default=None)
_UNTRACED = nullcontext(Spans())


def attempt(claim: Claim) -> AbstractContextManager[Spans]:
    """Pass what it yields to `end`."""
    # Sentry may be watching a sensitive run although the app has not called `use_sentry`.
    return _attempt(claim) if claim.client.registry.tracers or claim.run.sensitive else _UNTRACED


def headers(client: Client) -> Headers:
    """The current span, for an isolated job's process."""
    return {tracer.meta_key: tracer.headers() for tracer in client.registry.tracers}


def end(span: Spans, outcome: Outcome) -> Outcome:
    if span:
        span.describe({"flask_jobs.ending": outcome.ending.value})
        if outcome.ending in (Ending.FAILED, Ending.TIMED_OUT):
            is_timeout = outcome.ending is Ending.TIMED_OUT
            summary = f"timeout: {outcome.error}" if is_timeout else outcome.error
            span.fail(_failure(outcome.run, summary or "", outcome.traceback))
    return outcome


def step(claim: Claim, name: str) -> AbstractContextManager[object]:
    return _step(claim, name) if claim.client.registry.tracers else _UNTRACED


@contextmanager
def _step(claim: Claim, name: str) -> Iterator[None]:
    tracers = claim.client.registry.tracers
    name = "" if claim.run.sensitive else claim.masker(name)  # A loop puts its data into names.
    attributes: Attributes = {"flask_jobs.job": claim.run.job}
    with spans(tracers, SpanKind.STEP, f"step {name}".strip(), attributes) as span:
        try:
            yield
        except Exception as error:
            if not isinstance(error, Snooze):
                summary, traceback = describe_error(error, claim.masker)
                span.fail(_failure(claim.run, summary, traceback))
            raise


@contextmanager
def reporting(
    client: Client, run: RunRecord, text: str, error: BaseException | None
) -> Iterator[None]:
    """Report a run that has failed for good. Log it inside, where tracers know it as the same."""
    with ExitStack() as stack:
        try:
            if client.registry.tracers and _entered.get() != run.id:
                _enter(stack, client, run, masker_of(run, client.catalog.jobs.get(run.job)))
            for tracer in client.registry.tracers:
                tracer.report(text, error)
        except Exception:
            logger.exception("The failure of run %s could not be reported.", run.id)
        yield


@contextmanager
def _attempt(claim: Claim) -> Iterator[Spans]:
    run = claim.run
    attributes: Attributes = {
        **messaging(SpanKind.PROCESS, run.queue),
        "messaging.message.id": run.id,
        "flask_jobs.job": run.job,
        "flask_jobs.attempt": run.attempt,
    }
    if run.schedule:
        attributes["flask_jobs.schedule"] = run.schedule
    with ExitStack() as stack:
        stack.enter_context(about_run(lambda: claim.masker, is_sensitive=run.sensitive))
        span = Spans()
        try:
            _enter(stack, claim.client, run, claim.masker, claim.outer_span)
            if claim.outer_span is None:
                tracers, name = claim.client.registry.tracers, f"process {run.queue}"
                span = stack.enter_context(spans(tracers, SpanKind.PROCESS, name, attributes))
        except Exception:  # Such as the app's own sampler.
            logger.exception("Run %s goes on without its trace.", run.id)
        yield span


def _enter(
    stack: ExitStack, client: Client, run: RunRecord, masker: Masker, span: Headers | None = None
) -> None:
    meta = span or codec.decode(run.meta) or {}
    stack.callback(_entered.reset, _entered.set(run.id))
    for tracer in client.registry.tracers:
        stack.enter_context(tracer.entering(run, meta.get(tracer.meta_key) or {}, masker))


def _failure(run: RunRecord, summary: str, traceback: str | None) -> Failure:
    kind, _, text = summary.partition(": ")
    return Failure(kind, HIDDEN) if run.sensitive else Failure(kind, text, traceback)
