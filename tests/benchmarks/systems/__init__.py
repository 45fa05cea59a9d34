"""Flask-Jobs and its peers, each set up as its documentation advises, behind one interface.

A system's module is imported only by a process that uses it, so none pays for another's imports.
"""

from importlib import import_module

THREADS = 4
OURS = "Flask-Jobs"
RELEASED = "Flask-Jobs 0.2.0"
WITHOUT_STATS = "without statistics"

_MODULES = {
    OURS: "ours",
    RELEASED: "ours",
    WITHOUT_STATS: "ours_without_stats",
    "DBOS": "dbos",
    "huey": "huey",
    "Procrastinate": "procrastinate",
    "PgQueuer": "pgqueuer",
    "APScheduler": "apscheduler",
    "bare Flask": "bare_flask",
}


def load(name, url):
    return import_module(f"{__name__}.{_MODULES[name]}").System(url)


class Base:
    """A system has those of these methods that its measures need, and `work`, which blocks.

    `enqueue(seconds, mark)` and `enqueue_many(calls)` ask for `workload.perform`.
    `add_schedules(starts)` has `workload.note_slot` called each second from each of these times.
    """

    def install(self):
        """Make the tables."""

    def connect(self):
        """Get ready to enqueue from the calling thread."""
