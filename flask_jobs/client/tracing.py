"""The span in which runs are enqueued, which their attempts' spans then follow."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from flask_jobs.client.client import Client
from flask_jobs.registry.hooks import Failure, SpanKind, messaging, spans


def sending(client: Client, destination: str, job: str = "") -> AbstractContextManager[list[str]]:
    """`destination` is a queue or an event. Add the ids of the runs to the list that it yields."""
    return _sending(client, destination, job) if client.registry.tracers else nullcontext([])


@contextmanager
def _sending(client: Client, destination: str, job: str) -> Iterator[list[str]]:
    attributes = messaging(SpanKind.SEND, destination) | ({"flask_jobs.job": job} if job else {})
    ids: list[str] = []
    with spans(client.registry.tracers, SpanKind.SEND, f"send {destination}", attributes) as span:
        try:
            yield ids
        except Exception as error:
            span.fail(Failure(type(error).__name__, ""))  # Its text may quote the arguments.
            raise
        if len(ids) == 1:
            span.describe({"messaging.message.id": ids[0]})
        elif ids:
            span.describe({"messaging.batch.message_count": len(ids)})
