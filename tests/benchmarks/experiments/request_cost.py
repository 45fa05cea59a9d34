"""A program that prints how much the extension adds to a trivial request, in percent.

Two apps in one process take turns at short batches, so that drift in the machine's speed meets
both alike. The mode "control" compares two bare apps, which shows the method's own error.
"""

import io
import random
import statistics
import sys
import threading
import time

from werkzeug.test import create_environ

from flask_jobs import scheduler_started
from tests.benchmarks.systems.ours import System, make_app

_BATCH = 10
_PAIRS = 8
"""Two equal apps can differ by 1% through where they lie in memory. Several pairs even it out."""
_ENVIRON = create_environ("/") | {"wsgi.input": io.BytesIO()}


def _start_response(status, headers, exc_info=None):
    assert status == "200 OK"


def time_batch(app):
    """In CPU time, which other processes on the machine disturb least."""
    began = time.thread_time()
    for _ in range(_BATCH):
        body = app(_ENVIRON.copy(), _start_response)
        b"".join(body)
        body.close()
    return time.thread_time() - began


def started_app(url, mode):
    system = System(url, JOBS_MODE=mode)
    system.install()
    started = threading.Event()
    with scheduler_started.connected_to(lambda sender: started.set(), system.app):
        time_batch(system.app)  # Under a server that it does not know, a request starts the host.
        assert started.wait(30), "The host did not start"
    return system.app


def compare(pairs, seconds):
    ratios = [[] for _ in pairs]
    process_before, thread_before = time.process_time(), time.thread_time()
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for found, (bare, other) in zip(ratios, pairs, strict=True):
            # A fixed order could fall into step with the system's time slices.
            times = {app: time_batch(app) for app in random.sample([bare, other], 2)}
            found.append(times[other] / times[bare])
    serving = time.thread_time() - thread_before
    # The ratios hold only this thread's time, so that of one host's threads is added.
    background = (time.process_time() - process_before - serving) / len(pairs)
    return 100 * (statistics.mean(map(statistics.median, ratios)) - 1 + background / serving)


def main(url, mode, seconds):
    make_other = make_app if mode == "control" else lambda: started_app(url, mode)
    pairs = [(make_app(), make_other()) for _ in range(_PAIRS)]
    time.sleep(0.3)  # A host's first round needs the interpreter, which the batches would hog.
    compare(pairs, 0.5)
    print(compare(pairs, float(seconds)))


if __name__ == "__main__":
    main(*sys.argv[1:])
