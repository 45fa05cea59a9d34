"""Many async runs at once, each awaiting a slow answer from a server on loopback."""

import asyncio
import threading
import time
from contextlib import contextmanager

import psutil

from tests.benchmarks import probes
from tests.benchmarks.remote import next_note
from tests.benchmarks.systems import OURS


def awaiting(sample, kind, count, seconds):
    """From the start of the worker's loop until the database shows that all have finished."""
    database, count = sample.database(kind), sample.scaled(count)
    with _slow_server(seconds) as url:
        with sample.start_producer(OURS, database) as producer:
            probe = probes.probe_for(OURS, producer.ask("enqueue_calls_to", url, count))
        worker = sample.start_ours(database)
        worker.ask("prepare_calls", count)
        process, began = psutil.Process(worker.pid), time.monotonic()
        worker.send("start_work")
        next_note(worker)  # The last run has begun.
        threads = process.num_threads()
        with database.connect() as connection:
            finished = probes.time_of_finish(database, connection, probe)
    probes.check_succeeded(database, probe, count)
    threads = max(threads, process.num_threads())
    return {"seconds": finished - began, "threads": threads, "memory": probes.peak_memory(worker)}


@contextmanager
def _slow_server(seconds):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        await asyncio.sleep(seconds)
        writer.write(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
        writer.close()

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(answer, "127.0.0.1", backlog=2048))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
        loop.close()
