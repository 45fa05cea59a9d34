"""Lets a worker enter PostgreSQL's index of ready runs past its dead entries.

While any old snapshot is open, as during `pg_dump`, the server keeps the entry of every run that
has left a lane, and each look at that lane reads them all. So once a look has been slow, a worker
goes on from where it last found each lane's front. A run can still turn up before that bookmark,
as a rescued one does, so now and then it looks at everything.
"""

from flask_jobs import clock
from flask_jobs.database.transaction import Transaction
from flask_jobs.model.runs import Lane
from flask_jobs.store import lanes

_SLOW = 0.002
"""Seconds. A look that passes no dead entries takes a tenth of this."""
_REST_FOR_EACH_SECOND, _LONGEST_REST = 100, 2.0
"""Seconds between looks at everything."""
_TIME_TO_COMMIT = 1.0
"""Seconds by which a bookmark stays behind the present: a run is seen only after its commit."""
_MOST_LANES = 200


class Bookmarks:
    def __init__(self) -> None:
        self.are_allowed = False
        """Not for a worker that ends once it finds nothing, since it has no later look."""
        self._fronts: dict[str, tuple[int, float]] = {}
        """For each lane, a priority, and the `run_at` before which that had no runs."""
        self._rests_until = 0.0

    @property
    def are_in_use(self) -> bool:
        return self.are_allowed and clock.monotonic() < self._rests_until

    def lanes(self, db: Transaction) -> list[Lane]:
        if not self.are_allowed:
            return lanes.lanes(db)
        if self.are_in_use:
            found = lanes.lanes_from(db, self._fronts)
        else:
            began = clock.monotonic()
            found = lanes.lanes(db)
            if (took := clock.monotonic() - began) > _SLOW:
                self._rests_until = began + min(took * _REST_FOR_EACH_SECOND, _LONGEST_REST)
        lately = db.now - _TIME_TO_COMMIT
        known = self._fronts if len(self._fronts) < _MOST_LANES else {}
        self._fronts = {lane: (priority, lately) for lane, (priority, _) in known.items()}
        self._fronts |= {lane.lane: (lane.priority, min(lane.run_at, lately)) for lane in found}
        return found
