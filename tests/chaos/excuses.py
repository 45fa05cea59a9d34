"""When a fault accounts for a run being executed again. Where none does, it is a violation.

A brief freeze, a cut connection, a lost answer and a stop that had time to drain excuse nothing.
Nor does any other everyday operation, but for a restore.
"""

from collections import defaultdict

from tests.chaos import terms
from tests.chaos.evidence import FROZEN, KILLED, STOPS

LAG = 1.5
"""Seconds that may pass between a claim and the job's first line, on a busy machine."""


class Excuses:
    def __init__(self, evidence):
        self._rolled_back = evidence.rolled_back
        self._of_process = defaultdict(list)
        for fault in (*evidence.faults, *evidence.operations):
            self._of_process[fault.process].append(fault)
        # A heartbeat may be a quarter of a lease old when an outage starts, and as late after it.
        self._outages = [(a, b) for a, b in _joined(evidence.outages) if b - a >= terms.LEASE / 2]

    def for_repeat(self, execution, until):
        """What could have cost this execution its claim before `until`, or None."""
        if execution.run in self._rolled_back:
            return "restore"
        for fault in self._of_process[execution.process]:
            if fault.start > until or fault.end < execution.start - LAG:
                continue
            if fault.name in (KILLED, FROZEN):
                return fault.name
            if fault.name in STOPS and fault.end - fault.start >= terms.SHUTDOWN_TIMEOUT:
                return fault.name
        if any(start < until and end > execution.start - LAG for start, end in self._outages):
            return "outage"
        return None

    def is_straggler(self, execution):
        """Whether it may have begun on a claim that had lapsed while its process was frozen."""
        return self.has_just_thawed(execution.process, execution.start)

    def has_just_thawed(self, process, at):
        return any(
            fault.name == FROZEN and fault.start < at < fault.end + LAG
            for fault in self._of_process[process]
        )

    def is_live(self, execution):
        """Whether it ran to its end on a claim that no fault put in doubt."""
        return execution.end is not None and not self.for_repeat(execution, execution.end)


def _joined(spells):
    """Outages with too little time between them for a heartbeat count as one."""
    joined = []
    for start, end in sorted(spells):
        if joined and start - joined[-1][1] < terms.LEASE / 4:
            start = joined.pop()[0]
        joined.append((start, end))
    return joined
