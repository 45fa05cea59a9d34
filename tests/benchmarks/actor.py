"""The program of a fresh process in which one system does what the harness asks."""

import os
import queue
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection

from tests.benchmarks import systems, workload


class Actor:
    """A command is a method of this class or, failing that, of the system."""

    def __init__(self, system):
        self.system = system
        self.work_options = queue.SimpleQueue()

    def obey(self, commands):
        try:
            while True:
                name, arguments, options = commands.recv()
                command = getattr(self, name, None) or getattr(self.system, name)
                commands.send(command(*arguments, **options))
        except Exception:  # noqa: BLE001  The harness sees the exit, and shows this output.
            traceback.print_exc()
            os._exit(1)

    def start_work(self, **options):
        self.work_options.put(options)

    def cpu_seconds(self):
        return time.process_time()

    def time_enqueue(self, count):
        began = time.perf_counter()
        for _ in range(count):
            self.system.enqueue(0, None)
        return time.perf_counter() - began

    def time_enqueue_many(self, count):
        calls = [(0, None)] * count
        began = time.perf_counter()
        self.system.enqueue_many(calls)
        return time.perf_counter() - began

    def enqueue_after(self, pauses):
        """Enqueue a run after each pause, marked with the time just before."""
        for pause in pauses:
            time.sleep(pause)
            self.system.enqueue(0, time.monotonic())


def main(name, url, commands, notes):
    workload.notes = Connection(int(notes), readable=False)
    actor = Actor(systems.load(name, url))
    threading.Thread(target=actor.obey, args=[Connection(int(commands))], daemon=True).start()
    # The workers want the main thread, for their signal handlers.
    actor.system.work(**actor.work_options.get())


if __name__ == "__main__":
    main(*sys.argv[1:])
