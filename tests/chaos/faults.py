"""Plans faults from a seed, and inflicts them."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

from tests.chaos import terms
from tests.chaos.evidence import FROZEN, KILLED, TERMINATED, Fault
from tests.support.waiting import wait_until

_BRIEFLY_FROZEN = "frozen briefly"


def _kill(process, site):
    process.kill()


def _terminate(process, site):
    process.terminate(timeout=60)


def _freeze(seconds, *, tries=1):
    """A process that holds SQLite's write lock stops all others. Further `tries` avoid that."""

    def freeze(process, site):
        try:
            process.signal_group(signal.SIGSTOP)
            for _ in range(tries - 1):
                if site.takes_writes(patience=0.2):
                    break
                process.signal_group(signal.SIGCONT)
                time.sleep(0.02)
                process.signal_group(signal.SIGSTOP)
            time.sleep(seconds)
        finally:
            process.signal_group(signal.SIGCONT)

    return freeze


_OF_PROCESSES = {
    KILLED: (30, _kill),
    TERMINATED: (16, _terminate),
    FROZEN: (14, _freeze(terms.LEASE * 1.8, tries=2)),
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
            future = self._pool.submit(timed, name, None, self._site.faults[name][1])
            future.result()
        else:
            order = self._random.sample(self._members, len(self._members))
            member = wait_until(lambda: _seize(order), 120, "two processes at work")
            future = self._pool.submit(_strike, name, member, self._site)
        self._under_way.append(future)

    def finish(self):
        """Wait for the faults to pass, and return them."""
        return [future.result() for future in self._under_way]


def _seize(members):
    """A member that is at work, and if possible in a job, while another is left to take over."""
    free = [member for member in members if member.is_working and not member.in_use.locked()]
    free.sort(key=lambda member: not member.is_in_a_job)
    if len(free) < 2 or not free[0].in_use.acquire(blocking=False):
        return None
    if free[0].is_working:
        return free[0]
    free[0].in_use.release()
    return None


def _strike(name, member, site):
    try:
        return timed(name, member.name, lambda: _OF_PROCESSES[name][1](member.process, site))
    finally:
        member.in_use.release()


def timed(name, process, cause):
    start = time.monotonic()
    cause()
    return Fault(name, process, start, time.monotonic())
