"""Threads and time, simulated on one real thread.

Each simulated thread is a greenlet. It gives way only where it waits, and the seed decides who
goes next, so a seed always plays out in the same way. Time jumps to the next thing that is due.
"""

import heapq
import itertools
import math
import queue
from collections import deque
from functools import partialmethod
from types import SimpleNamespace

from greenlet import getcurrent, greenlet

EPOCH = 1_900_000_000


class Killed(BaseException):
    """Unwinds the threads of a dead process, which can do nothing that others would see."""


class Process:
    def __init__(self, name):
        self.name = name
        self.threads = []
        self.is_dead = False
        self.frozen_until = 0.0


class Scheduler:
    def __init__(self, random):
        self.random = random
        self.now = 0.0
        self.error = None
        """The first that has escaped from a thread, or was given to `fail`."""
        self.main = getcurrent()
        self._due = []
        self._order = itertools.count()
        self._dying = []

    def current(self):
        """The simulated thread that is running, if any."""
        return getattr(getcurrent(), "thread", None)

    def start(self, process, target, name):
        Thread(self, target=target, name=name).start(process)

    def run(self, until):
        """Let the threads run until this time. Raises what has gone wrong in any of them."""
        while self._due and self._due[0][0] <= until and not self.error:
            self.now, _, thread, wait = heapq.heappop(self._due)
            if wait == thread.wait and thread.is_alive() and not thread.process.is_dead:
                if thread.process.frozen_until > self.now:
                    self.wake(thread, thread.process.frozen_until - self.now)
                else:
                    thread.greenlet.switch()
            self.reap()
        if self.error:
            raise self.error
        self.now = until

    def fail(self, error):
        """End the trial. Raising would not do, since the product catches what jobs raise."""
        self.error = self.error or error

    def kill(self, process):
        process.is_dead = True
        self._dying.append(process)

    def reap(self):
        while self._dying:
            for thread in self._dying.pop().threads:
                if thread.greenlet:  # It has begun, and not ended.
                    thread.greenlet.throw(Killed)

    def raise_if_dead(self):
        if self.current().process.is_dead:
            raise Killed

    def sleep(self, seconds=0.0):
        """Give way until woken, or for this long."""
        thread = self.current()
        self.raise_if_dead()
        if seconds < math.inf:
            self.wake(thread, seconds)
        self.main.switch()
        thread.wait += 1  # Whatever else was to end this wait is now out of date.

    def wake(self, thread, after=0.0):
        """A thread takes a moment to get going, and now and then much longer."""
        lag = self.random.expovariate(20 if self.random.random() < 0.02 else 3000)
        entry = (self.now + max(after, 0) + lag + 1e-6, next(self._order), thread, thread.wait)
        heapq.heappush(self._due, entry)

    def modules(self):
        """Stand-ins for `threading` and `queue`, with as much of them as a worker uses."""
        threading = SimpleNamespace(
            Thread=type("Thread", (Thread,), {"__init__": partialmethod(Thread.__init__, self)}),
            Event=lambda: Event(self),
            Lock=lambda: Lock(self),
            Condition=lambda: Condition(self),
            current_thread=self.current,
        )
        return threading, SimpleNamespace(SimpleQueue=lambda: Queue(self), Empty=queue.Empty)


class Condition:
    """It needs no lock, since only one thread runs at a time."""

    def __init__(self, scheduler):
        self._scheduler = scheduler
        self._waiters = []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass

    def wait_for(self, predicate, timeout=None):
        scheduler = self._scheduler
        deadline = math.inf if timeout is None else scheduler.now + timeout
        while not predicate():
            self._waiters.append(scheduler.current())
            try:
                scheduler.sleep(deadline - scheduler.now)
            finally:
                self._waiters.remove(scheduler.current())
            if scheduler.now >= deadline:
                break
        return predicate()

    def notify_all(self):
        for thread in self._waiters:
            self._scheduler.wake(thread)


class Event:
    def __init__(self, scheduler):
        self._changed = Condition(scheduler)
        self._is_set = False

    def is_set(self):
        return self._is_set

    def set(self):
        self._is_set = True
        self._changed.notify_all()

    def wait(self, timeout=None):
        return self._changed.wait_for(self.is_set, timeout)


class Lock:
    def __init__(self, scheduler):
        self._changed = Condition(scheduler)
        self._is_locked = False

    def locked(self):
        return self._is_locked

    def acquire(self, timeout=None):
        was_free = self._changed.wait_for(lambda: not self._is_locked, timeout)
        self._is_locked = True
        return was_free

    def release(self):
        self._is_locked = False
        self._changed.notify_all()


class Queue:
    def __init__(self, scheduler):
        self._changed = Condition(scheduler)
        self._items = deque()

    def qsize(self):
        return len(self._items)

    def empty(self):
        return not self._items

    def put(self, item):
        self._items.append(item)
        self._changed.notify_all()

    def get(self, timeout=None):
        self._changed.wait_for(self.qsize, timeout)
        return self.get_nowait()

    def get_nowait(self):
        if not self._items:
            raise queue.Empty
        return self._items.popleft()


class Thread:
    def __init__(self, scheduler, target, name, daemon=True):
        self.name = name
        self.wait = 0
        """Counts its waits."""
        self._scheduler = scheduler
        self._target = target
        self._ended = Event(scheduler)

    def start(self, process=None):
        self.process = process or self._scheduler.current().process
        self.greenlet = greenlet(self._run, parent=self._scheduler.main)
        self.greenlet.thread = self
        if not self.process.is_dead:
            self.process.threads.append(self)
            self._scheduler.wake(self)

    def is_alive(self):
        return not self.greenlet.dead

    def join(self, timeout=None):
        self._ended.wait(timeout)

    def _run(self):
        try:
            self.wait += 1
            self._target()
        except Killed:
            pass
        except Exception as error:  # noqa: BLE001  The trial ends with it.
            if not self.process.is_dead:
                self._scheduler.fail(error)
        self._ended.set()
