"""With OpenTelemetry's own instrumentation of the drivers, only the app's queries make spans."""

import json
import os
from contextlib import closing

import pytest

from tests.support.project import Project

# In a process of its own, since instrumentation patches the drivers for good.
SOURCE = """
    import json, sqlalchemy as sa
    from flask_sqlalchemy import SQLAlchemy
    from opentelemetry.instrumentation.psycopg import PsycopgInstrumentor
    from opentelemetry.instrumentation.sqlalchemy import SQLAlchemyInstrumentor
    from opentelemetry.instrumentation.sqlite3 import SQLite3Instrumentor
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    spans, stop, heard = [], threading.Event(), set()

    class Noting(SpanProcessor):
        def on_end(self, span):
            spans.append(span.attributes.get("db.statement", span.name))

    (provider := TracerProvider()).add_span_processor(Noting())
    db = SQLAlchemy(app)
    if app.config["TRACED"]:
        jobs.use_opentelemetry(provider)

    def query(word):
        db.session.execute(sa.text(f"SELECT '{word}'"))

    @jobs.job
    def plain():
        query("job")

    @jobs.job
    async def on_the_loop():
        query("async")

    @job_succeeded.connect_via(app)
    def succeeded(sender, run):
        query("receiver")
        heard.add(run.job)

    @scheduler_stopping.connect_via(app)
    def on_the_workers_own_thread(sender):
        query("stopping")

    def stop_after_some_rounds():
        rounds = []
        sa.event.listen(engine, "checkout", lambda *_: rounds.append(threading.current_thread()))
        while len(heard) < 2 or sum(thread.name == "jobs-outbox" for thread in rounds) < 2:
            time.sleep(0.02)
        stop.set()

    with app.app_context():
        engine = db.engine
        options = {"tracer_provider": provider, "skip_dep_check": True}
        SQLAlchemyInstrumentor().instrument(engine=engine, **options)
        PsycopgInstrumentor().instrument(**options)
        SQLite3Instrumentor().instrument(**options)
        plain.using(session=db.session).enqueue()
        on_the_loop.enqueue()
        db.session.commit()
    assert spans, "The drivers are not instrumented."
    spans.clear()
    threading.Thread(target=stop_after_some_rounds).start()
    jobs.run_and_block(app, stop=stop)
    print(json.dumps(spans))
"""


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_worker_makes_spans_only_for_jobs_and_receivers(request, tmp_path, spawn, serve, kind):
    shop = f"sqlite:///{tmp_path / 'shop.sqlite3'}"
    is_sqlite = kind == "sqlite"
    url = request.getfixturevalue("database_url" if is_sqlite else "postgres_url")
    project = Project(tmp_path, url, spawn, serve)
    project.write(SOURCE, SQLALCHEMY_DATABASE_URI=shop, JOBS_LEASE="2s", TRACED=not is_sqlite)
    process = project.python("app.py")

    assert process.wait(60) == 0
    queries = [f"SELECT '{word}'" for word in ("async", "job", "receiver", "stopping")]
    attempts = [] if is_sqlite else ["process default"]
    spans = json.loads(process.output)
    assert sorted(set(spans)) == [*queries, "connect", *attempts]
    assert spans.count("connect") == 5  # Two jobs and three calls of receivers. Not the outbox.


OTHER_HOSTS = """
    from opentelemetry.instrumentation.psycopg import PsycopgInstrumentor
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    class Noting(SpanProcessor):
        def on_end(self, span):
            note("span", name=span.name)

    if os.getpid() != app.config["TEST_PROCESS"]:
        (provider := TracerProvider()).add_span_processor(Noting())
        PsycopgInstrumentor().instrument(tracer_provider=provider)

    @jobs.job(isolated=app.config["ISOLATED"])
    def report():
        current_run.log("Done.")
"""


@pytest.mark.parametrize("host", ["gunicorn-sync", "tick"])
def test_nor_does_a_web_process_a_tick_or_an_isolated_job(
    tmp_path, postgres_url, spawn, serve, host
):
    with closing(Project(tmp_path, postgres_url, spawn, serve)) as project:
        project.write(OTHER_HOSTS, TEST_PROCESS=os.getpid(), ISOLATED=host == "tick")
        run = project.app.report.enqueue()
        process = project.flask("jobs", "tick") if host == "tick" else project.serve(host)
        assert run.wait(60).state == "succeeded"
        assert (process.wait() if host == "tick" else process.terminate()) == 0
        assert project.notes("span") == []
