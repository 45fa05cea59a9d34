"""What happened in a trial, in the order in which it did."""

from tests.simulation.snapshot import keywords

_LINES_SHOWN = 30


class Trace:
    def __init__(self, scheduler):
        self._scheduler = scheduler
        self._lines = []
        self._numbers = {}

    def note(self, text, run_id=None):
        thread = self._scheduler.current()
        who = f"{thread.process.name} {thread.name.removeprefix('jobs-')}" if thread else ""
        about = f"{self._name(run_id)} " if run_id else ""
        self._lines.append((run_id, f"{self._scheduler.now:8.4f}  {who:24}{about}{text}"))

    def changed(self, old, run):
        if old is None:
            given = {name: value for name, value in keywords(run).items() if value}
            given |= {f: getattr(run, f) for f in ("key", "parent", "options") if getattr(run, f)}
            text = f"{run.job} {given} is {run.stage}"
            for run_id in self._numbers:
                text = text.replace(run_id, self._name(run_id))
            self.note(text, run.id)
        elif (old.stage, old.claims) != (run.stage, run.claims):
            self.note(f"{old.stage} -> {run.stage}{' ahead' * run.ahead}", run.id)
        elif old.cancel_requested != run.cancel_requested:
            self.note("is to stop" if run.cancel_requested else "is to go on", run.id)

    def about(self, run_ids):
        """The last lines about these runs, with the faults that came just before each."""
        shown, faults = [], []
        for run_id, line in self._lines:
            if run_id is None:
                faults.append(line)
            elif run_id in run_ids or not run_ids:
                shown += [*faults[-2:], line]
                faults = []
        names = " ".join(map(self._name, dict.fromkeys(run_ids)))
        return "\n".join([*(shown + faults[-2:])[-_LINES_SHOWN:], f"About: {names}"])

    def __str__(self):
        return "\n".join(line for _, line in self._lines)

    def _name(self, run_id):
        return f"#{self._numbers.setdefault(run_id, len(self._numbers) + 1)}"
