"""Flask-Jobs and its peers, each set up as its documentation advises, behind one interface.

A system's module is imported only by a process that uses it, so none pays for another's imports.
"""

from importlib import import_module

THREADS = 4
OURS = "Flask-Jobs"
RELEASED = "Flask-Jobs 0.2.0"
WITHOUT_STATS = "without statistics"
BY_COMMAND, HUEY_BY_COMMAND = "`flask jobs worker`", "huey's defaults"
WITH_SESSION, DBOS_WITH_SESSION = "with `session=`", "DBOS transactions"
OUR_VARIANTS = (OURS, RELEASED, WITHOUT_STATS, BY_COMMAND, WITH_SESSION)

_MODULES = {
    OURS: "ours",
    RELEASED: "ours",
    WITHOUT_STATS: "ours_without_stats",
    BY_COMMAND: "ours_by_command",
    WITH_SESSION: "ours_with_session",
    "DBOS": "dbos",
    DBOS_WITH_SESSION: "dbos_with_session",
    "huey": "huey",
    HUEY_BY_COMMAND: "huey_by_command",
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
