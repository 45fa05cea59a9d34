import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from flask_jobs import current_run
from tests.support.project import Project

HUSH = "open" + "sesame"


@pytest.fixture
def provider(jobs, shop):
    made = TracerProvider()
    jobs.use_opentelemetry(made)
    jobs.use_opentelemetry(made)  # As an app factory does.
    return made


@pytest.fixture
def spans(provider):
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    return exporter.get_finished_spans


def paths(spans):
    by_id = {span.context.span_id: span for span in spans}

    def path(span):
        name = f"{span.kind.name.lower()} {span.name}"
        return f"{path(by_id[span.parent.span_id])} > {name}" if span.parent else name

    return sorted(map(path, spans))


@pytest.mark.parametrize("is_async", [False, True])
def test_one_trace_goes_from_the_view_through_steps_to_the_children(
    jobs, provider, spans, drain, is_async
):
    child = jobs.job(repr, queue="small")

    def parent():
        current_run.step("load", dict)
        current_run.gather("all", [child.prepare(1)])

    async def async_parent():
        await current_run.step_async("load", dict)
        await current_run.gather_async("all", [child.prepare(1)])

    with provider.get_tracer("shop").start_as_current_span("view"):
        run = jobs.job(async_parent if is_async else parent, name="parent").enqueue()
    drain()

    attempt = "internal view > producer send default > consumer process default"
    assert paths(spans())[2:] == [
        attempt,
        attempt,  # After its wait. The step is not executed again.
        f"{attempt} > internal step load",
        f"{attempt} > producer send small",
        f"{attempt} > producer send small > consumer process small",
    ]
    sent, last = spans()[0], spans()[-1]
    assert dict(last.attributes) == {
        "messaging.system": "flask_jobs",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "default",
        "messaging.message.id": run.id,
        "flask_jobs.job": "parent",
        "flask_jobs.attempt": 1,
        "flask_jobs.ending": "succeeded",
    }
    assert sent.attributes["messaging.message.id"] == run.id
    assert last.links[0].context.span_id == sent.context.span_id
    assert {span.status.status_code for span in spans()} == {StatusCode.UNSET}


def test_a_trace_follows_events_and_does_not_make_calls_differ(jobs, spans, drain):
    job = jobs.on("paid", name="thank")(lambda: None)
    jobs.emit("paid")
    assert job.using(unique=True).enqueue() == job.using(unique=True).enqueue()
    drain()
    assert "producer send paid > consumer process default" in paths(spans())


@pytest.mark.parametrize("sensitive", [False, True])
def test_each_failed_attempt_is_marked_and_tells_no_secret(jobs, spans, drain, sensitive):
    @jobs.job(attempts=2, retry_in=0, sensitive=sensitive)
    def login(password, user):
        current_run.step(f"ask for {user}", int, f"{user} {password}")

    login.enqueue(HUSH, "ada-" + "lovelace")
    drain()

    failed = [span for span in spans() if span.status.status_code is StatusCode.ERROR]
    assert [span.attributes["error.type"] for span in failed] == ["ValueError", "StepFailed"] * 2
    exported = "".join(span.to_json() for span in spans())
    assert (HUSH in exported, "ada-lovelace" in exported) == (False, not sensitive)


def test_an_isolated_job_has_its_span_although_its_process_dies(
    tmp_path, database_url, spawn, serve
):
    project = Project(tmp_path, database_url, spawn, serve)
    project.write("""
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    class Noting(SpanProcessor):
        def on_end(self, span):
            parent = span.parent and span.parent.span_id
            note(span.name, id=span.context.span_id, parent=parent, is_ok=span.status.is_ok)

    (provider := TracerProvider()).add_span_processor(Noting())
    jobs.use_opentelemetry(provider)

    @jobs.job(isolated=True, attempts=1)
    def crash():
        current_run.step("first", dict)
        os._exit(3)
    """)
    project.python("-c", "from app import *; crash.enqueue(); jobs.run_and_block(app)")
    [attempt], [step] = project.wait("process default"), project.notes("step first")
    assert (attempt.is_ok, attempt.parent) == (False, project.notes("send default")[0].id)
    assert step.parent == attempt.id
