"""What a web request pays for the extension, and for a backlog in its process."""

import sys
import time
from contextlib import closing
from http.client import HTTPConnection

from tests.benchmarks.databases import SQLITE, value
from tests.benchmarks.experiments import percentiles
from tests.benchmarks.remote import PATIENCE, SampleFailed
from tests.benchmarks.seeds import Seed
from tests.support.processes import Process
from tests.support.servers import ServerProcess

_BACKLOG_PER_SECOND = 80_000
_WARM_UP = 20
_SUCCEEDED = "SELECT coalesce(sum(runs), 0) FROM flask_jobs.stats WHERE measure = 'succeeded'"
_ANY_WAITING = "SELECT EXISTS (SELECT 1 FROM flask_jobs.runs WHERE stage = 'ready')"


def request_cost(sample, mode, seconds):
    url = sample.database(SQLITE).url
    program = "tests.benchmarks.experiments.request_cost"
    command = [sys.executable, "-m", program, url, mode, sample.scaled(seconds, at_least=1)]
    process = sample.enter_context(Process(command, log=sample.lab.new_path(".log")))
    if process.wait(PATIENCE):
        raise SampleFailed(process.output)
    return {"cost": float(process.output.split()[-1])}


def request_times(sample, kind, seconds, *, draining):
    """One visitor on a kept-alive connection, who pauses for a moment after each response."""
    seconds = sample.scaled(seconds, at_least=1)
    backlog = seconds * _BACKLOG_PER_SECOND if draining else 1
    database = sample.database(kind, Seed("waiting", backlog))
    server = ServerProcess(
        "gunicorn-gthread",
        module="tests.benchmarks.experiments.served_app",
        env={"BENCH_DATABASE_URL": database.url},
        log=sample.lab.new_path(".log"),
        cwd=sample.lab.folder,
    )
    sample.enter_context(server)
    server.wait_until(lambda: value(database, _SUCCEEDED), what="the first run succeeded")

    times = []
    with closing(HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)) as visitor:
        for _ in range(_WARM_UP):
            _time_request(visitor)
        done_before, began = value(database, _SUCCEEDED), time.monotonic()
        while time.monotonic() < began + seconds:
            times.append(_time_request(visitor))
            time.sleep(0.002)
    rate = (int(value(database, _SUCCEEDED)) - int(done_before)) / (time.monotonic() - began)
    if draining and not (rate and value(database, _ANY_WAITING)):
        raise SampleFailed("The server was not draining for the whole of the sample.")
    return percentiles(times) | {"rate": rate}


def _time_request(visitor):
    began = time.perf_counter()
    visitor.request("GET", "/")
    if (body := visitor.getresponse().read()) != b"hello":
        raise SampleFailed(f"The server answered {body!r}.")
    return time.perf_counter() - began
