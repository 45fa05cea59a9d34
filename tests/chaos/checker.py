"""Holds the evidence of a chaos run against the promises. It imports nothing of Flask-Jobs."""

from bisect import bisect_left
from collections import Counter, defaultdict
from itertools import pairwise

from tests.chaos import terms
from tests.chaos.evidence import KILLED, TERMINATED, UPGRADED
from tests.chaos.excuses import LAG, Excuses

_ONE_AT_A_TIME = ("every_slot", "skipping")
_SCHEDULED = (*_ONE_AT_A_TIME, "overlapping")
_STILL = terms.MAX_WAIT + terms.LEASE + 1
"""Health learns that a worker stands still from its heartbeats, or else when its lease ends."""


class Checker:
    def __init__(self, evidence):
        self._evidence, self._ledger, self._stored = evidence, evidence.ledger, evidence.stored
        self._excuses, self._rolled_back = Excuses(evidence), evidence.rolled_back
        self._gone = self._rolled_back.keys() - self._stored.keys() - evidence.backed_up
        """The runs that were made after a backup, and that its restore has taken away."""
        self._of_run = _grouped(self._ledger.executions, lambda execution: execution.run)
        self._by_id = {execution.id: execution for execution in self._ledger.executions}
        self._flows_that_ended = {run for run, _, _ in self._ledger.gathered}
        self.repeats = Counter()
        """How many executions were repeats, by what accounts for them."""
        promises = {
            "no acknowledged run is lost": self._lost,
            "everything drains": self._unfinished,
            "a slot makes one run": self._slots,
            "schedules outlive the faults": self._stalled,
            "a run has one outcome": self._outcomes,
            "a run ends as its job did": self._endings,
            "only a fault repeats a run": self._repeats,
            "a run waits for those before it": self._dependencies,
            "live workers keep to concurrency": self._concurrency,
            "live workers keep to rate": self._rate,
            "a stored step is not repeated": self._steps,
            "a child is made once": self._children,
            "no process ends by itself": self._exits,
            "an order and its runs commit together": self._orders,
            "a step with session= writes once": self._payments,
            "a run's end reaches its listener once": self._thanks,
            "a paused queue starts nothing": self._pauses,
            "health is not green while work stands still": self._health,
            "the database and its backups are whole": lambda: evidence.damage,
            "no command crashes": lambda: evidence.crashes,
        }
        self.violations = {promise: list(find()) for promise, find in promises.items()}

    @property
    def broken(self):
        return {promise for promise, found in self.violations.items() if found}

    def _lost(self):
        known = self._ledger.acknowledged.keys() | self._of_run.keys() | self._evidence.backed_up
        for run in known - self._stored.keys() - self._gone:
            acknowledged = self._ledger.acknowledged.get(run), self._ledger.acknowledged_at.get(run)
            yield f"{run} is not in the database, after {acknowledged} and {self._of_run.get(run)}"

    def _unfinished(self):
        if self._evidence.gave_up:
            yield self._evidence.gave_up
        for run, stored in self._stored.items():
            if stored.state in ("queued", "running"):
                yield f"{run} of {stored.job} is still {stored.state}"

    def _slots(self):
        made = {(s.job, s.slot, run) for run, s in self._stored.items() if s.slot}
        made |= {(e.job, e.slot, e.run) for e in self._ledger.executions if e.slot}
        counts = Counter((job, slot) for job, slot, run in made if run not in self._gone)
        for (job, slot), count in counts.items():
            if count > 1:
                yield f"{job} has {count} runs for the slot {slot}"
        owed = sorted((s.slot, s.missed) for s in self._stored.values() if s.job == "every_slot")
        for (before, _), (slot, missed) in pairwise(owed):
            if slot - before > 1 + missed:
                yield f"every_slot has no run between {before} and {slot}"

    def _stalled(self):
        scheduled = [stored for stored in self._stored.values() if stored.slot]
        for job, runs in _grouped(scheduled, lambda stored: stored.job).items():
            if max(run.slot for run in runs) < self._evidence.calm_from:
                yield f"{job} has not fired since the faults ended"

    def _outcomes(self):
        for run, told in _grouped(self._ledger.announced, lambda line: line[0]).items():
            stored = run not in self._rolled_back and self._stored.get(run)
            if stored and told != [(run, stored.state, stored.result)]:
                yield f"{run} is {stored.state} with {stored.result}, and was announced as {told}"

    def _endings(self):
        for run, stored in self._stored.items():
            if stored.state not in ("queued", "running") and not self._fits(run, stored):
                yield f"{run} is {stored}, after {self._of_run.get(run)}"

    def _fits(self, run, stored):
        executions, error = self._of_run.get(run, []), stored.error or ""
        if stored.job == "payment":
            return stored.state == "succeeded"
        if stored.job == "flow":
            return stored.state == "succeeded" and run in self._flows_that_ended
        if stored.state == "succeeded":
            source = self._by_id.get(stored.result)
            return source in executions and source.ending == "returned"
        if stored.state in ("skipped", "cancelled"):
            has_run = executions and run not in self._rolled_back
            return not has_run and stored.job in ("skipping", "every_slot", "follower")
        if error == "ValueError: planned":
            return stored.job == "doomed" and {e.attempt for e in executions} == {1, 2}
        # It was given up on: at its first interruption if it may only run once, else at its fifth
        # crash. A crash may come before the job's first line, and then leaves no execution.
        struck = [e for e in executions if self._excuses.for_repeat(e, float("inf"))]
        if stored.job == "once":
            return "rerun_interrupted" in error and struck == executions
        return "crashed 5 times" in error and len(struck) >= 3

    def _repeats(self):
        for run, executions in self._of_run.items():
            if executions[0].job == "once" and executions[1:] and run not in self._rolled_back:
                yield f"{run} may run only once: {executions}"
            for earlier, later in pairwise(executions):
                if earlier.ending == "raised" and later.attempt == earlier.attempt + 1:
                    continue
                excuse = self._excuses.for_repeat(earlier, later.start)
                if excuse or self._excuses.is_straggler(later):
                    self.repeats[excuse or "thawed with a lapsed claim"] += 1
                else:
                    yield f"{earlier} was followed by {later}"

    def _dependencies(self):
        for run, parent in self._ledger.parents.items():
            if run not in self._stored or parent not in self._stored or run in self._rolled_back:
                continue
            success = self._by_id.get(self._stored[parent].result)
            for execution in self._of_run.get(run, []):
                if not (success and success.end and success.end < execution.start):
                    yield f"{execution} did not wait for {parent}: {success}"
            if success and self._stored[run].state == "cancelled":
                yield f"{run} was cancelled, though {parent} succeeded"

    def _steps(self):
        begun = _grouped(self._ledger.steps_begun, lambda note: (note.run, note.step))
        for step, passed in _grouped(self._ledger.steps_passed, lambda n: (n.run, n.step)).items():
            if step[0] in self._rolled_back:
                continue
            if len({note.id for note in passed}) > 1:
                yield f"{step} has had several results: {passed}"
            stored_by = min(note.at for note in passed)
            for note in begun[step]:
                if note.at > stored_by and not self._excuses.has_just_thawed(note.process, note.at):
                    yield f"{note} came after the step was stored"

    def _children(self):
        children = _grouped([s for s in self._stored.values() if s.parent], lambda s: s.parent)
        for run, asked, told in set(self._ledger.gathered):
            made = sorted(child.args for child in children.get(run, []))
            is_whole = run in self._gone or made == [(number,) for number in range(asked)]
            if told != asked or not is_whole:
                yield f"{run} asked for {asked} children, was told of {told}, and has {made}"

    def _concurrency(self):
        limits = {"limited": terms.CONCURRENCY} | dict.fromkeys(_ONE_AT_A_TIME, 1)
        live = [e for e in self._ledger.executions if e.job in limits and self._excuses.is_live(e)]
        for (job, _), executions in _grouped(live, lambda e: (e.job, e.key)).items():
            going = []
            for execution in executions:
                going = [other for other in going if other.end > execution.start] + [execution]
                if len(going) > limits[job]:
                    yield f"{going} ran at the same time"

    def _rate(self):
        # A start is counted when it is claimed, so the ledger's times are good to within LAG.
        rated = [e for e in self._ledger.executions if e.job == "rated"]
        starts = [execution.start for execution in rated if self._excuses.is_live(execution)]
        for first, last in zip(starts, starts[3 * terms.RATE :], strict=False):
            if last - first < 3 - LAG:
                yield f"{3 * terms.RATE + 1} runs started within {last - first:.2f} s"

    def _exits(self):
        causes = (*self._evidence.faults, *self._evidence.operations)
        ended = {f.process for f in causes if f.name in (KILLED, TERMINATED, UPGRADED)}
        for process, code in self._evidence.exits.items():
            if process not in ended and not process.startswith("tick"):
                yield f"{process} exited with code {code}"

    def _orders(self):
        ever_stored = (self._rolled_back | self._stored).values()
        for job in ("receipt", "listener"):
            made = Counter(s.args[0] for s in ever_stored if s.job == job)
            for order in made.keys() | self._evidence.orders:
                if made[order] != (wanted := int(order in self._evidence.orders)):
                    yield f"order {order} has {made[order]} runs of {job}, and not {wanted}"

    def _payments(self):
        paid = Counter(self._evidence.payments)
        for run in paid.keys() | self._runs_of("payment"):
            if paid[run] != 1 or not (run in self._stored or run in self._gone):
                yield f"{run} has paid {paid[run]} times"

    def _thanks(self):
        told = {(e.key, e.run) for e in self._ledger.executions if e.job == "thanks"}
        thanked = Counter(payment for payment, run in told if run not in self._gone)
        for run in thanked.keys() | self._runs_of("payment"):
            if thanked[run] != 1:
                yield f"the end of {run} has made {thanked[run]} runs of its listener"

    def _runs_of(self, job):
        return {run for run, stored in self._stored.items() if stored.job == job}

    def _pauses(self):
        receipts = [e for e in self._ledger.executions if e.job == "receipt"]
        for execution in filter(self._excuses.is_live, receipts):
            if any(start + LAG < execution.start < end for start, end in self._evidence.pauses):
                yield f"{execution} began during a pause"

    def _health(self):
        """Any process may take `quick`, and only the stand-alone worker `stuck`."""
        for job, takers in (("quick", ""), ("stuck", "worker")):
            moves, waits = self._moves(takers), self._waits(job)
            for asked, answered, is_green in self._evidence.health:
                since = asked - _STILL
                is_still = bisect_left(moves, since) == bisect_left(moves, answered + LAG)
                if is_green and is_still and any(a < since and answered < b for a, b in waits):
                    yield f"at {asked:.1f}, runs of {job} had waited {_STILL} s with nothing moving"

    def _moves(self, takers):
        moves = [at for at, process in self._ledger.moves if process.startswith(takers)]
        for execution in self._ledger.executions:
            if execution.process.startswith(takers) and execution.job not in _SCHEDULED:
                moves += [execution.start, execution.end or execution.start]
        return sorted(moves)

    def _waits(self, job):
        """From when each run of a job was acknowledged, until it first began."""
        return [
            (at, self._of_run[run][0].start if run in self._of_run else float("inf"))
            for run, at in self._ledger.acknowledged_at.items()
            if self._ledger.acknowledged[run] == job and run not in self._gone
        ]


def _grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
