"""Plans faults from a seed, and inflicts them."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

from tests.chaos import terms
from tests.chaos.evidence import FROZEN, KILLED, TERMINATED, Fault
from tests.support.waiting import wait_until

_BRIEFLY_FROZEN = "frozen briefly"


def _kill(process):
    process.kill()


def _terminate(process):
    process.terminate(timeout=60)


def _freeze(seconds):
    def freeze(process):
        process.signal_group(signal.SIGSTOP)
        try:
            time.sleep(seconds)
        finally:
            process.signal_group(signal.SIGCONT)

    return freeze


_OF_PROCESSES = {
    KILLED: (30, _kill),
    TERMINATED: (16, _terminate),
    FROZEN: (14, _freeze(terms.LEASE * 1.8)),
    _BRIEFLY_FROZEN: (20, _freeze(terms.LEASE / 6)),
}


def plan(random, site, count):
    """The names of `count` faults: one of each kind first, so that a short run has them all."""
    shares = {name: share for name, (share, _) in (_OF_PROCESSES | site.faults).items()}
    drawn = random.choices(list(shares), list(shares.values()), k=count)
    return [*shares, *drawn][:count]


class Saboteur:
    """Faults of processes overlap one another and those of the database."""

    def __init__(self, random, site, members):
        self._random, self._site, self._members = random, site, members
        self._pool = ThreadPoolExecutor(len(members))
        self._under_way = []

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self._pool.shutdown()

    def inflict(self, name):
        if name in self._site.faults:
            future = self._pool.submit(_timed, name, None, self._site.faults[name][1])
            future.result()
        else:
            order = self._random.sample(self._members, len(self._members))
            member = wait_until(lambda: _seize(order), 120, "two processes at work")
            future = self._pool.submit(_strike, name, member)
        self._under_way.append(future)

    def finish(self):
        """Wait for the faults to pass, and return them."""
        return [future.result() for future in self._under_way]


def _seize(members):
    """The first member that is at work, as long as another is left to take over."""
    free = [member for member in members if member.is_working and not member.in_use.locked()]
    if len(free) < 2 or not free[0].in_use.acquire(blocking=False):
        return None
    if free[0].is_working:
        return free[0]
    free[0].in_use.release()
    return None


def _strike(name, member):
    try:
        return _timed(name, member.name, lambda: _OF_PROCESSES[name][1](member.process))
    finally:
        member.in_use.release()


def _timed(name, process, cause):
    start = time.monotonic()
    cause()
    return Fault(name, process, start, time.monotonic())
