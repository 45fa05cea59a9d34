"""What an operator has paused, for all workers."""

from collections.abc import Collection
from typing import NamedTuple

Scope = tuple[str, str]
"""What a pause applies to: ("queue", name), ("job", name) or ("all", "")."""
_RESUMES_KEPT = 7 * 86400


class Pauses(NamedTuple):
    queues: frozenset[str] = frozenset()
    jobs: frozenset[str] = frozenset()
    everything: bool = False
    resumed: frozenset[tuple[Scope, float]] = frozenset()
    """The pauses that have lately ended, each with the time."""
    former_names: frozenset[tuple[str, str]] = frozenset()
    """Pairs of an alias and its paused job. An older release knows the job only by that alias."""

    def of_job(self, names: Collection[str]) -> frozenset[str]:
        """Those of `jobs` that pause the job with these names."""
        renamed = [job for alias, job in self.former_names if alias in names]
        return self.jobs.intersection([*names, *renamed])

    def with_job(self, name: str, aliases: Collection[str]) -> "Pauses":
        if self.of_job([name, *aliases]):
            return self
        pairs = {(alias, name) for alias in aliases if not alias.startswith("@")}
        return self._replace(jobs=self.jobs | {name}, former_names=self.former_names | pairs)

    def without_job(self, names: Collection[str]) -> "Pauses":
        jobs = self.jobs - self.of_job(names)
        former_names = frozenset((alias, job) for alias, job in self.former_names if job in jobs)
        return self._replace(jobs=jobs, former_names=former_names)

    def joined_with(self, other: "Pauses") -> "Pauses":
        return self._replace(
            queues=self.queues | other.queues,
            jobs=self.jobs | other.jobs,
            everything=self.everything or other.everything,
            former_names=self.former_names | other.former_names,
        )

    def holding(self, queue: str, job_names: Collection[str]) -> str | None:
        """The pause that keeps such runs from starting, in words."""
        if self.everything:
            return "All queues are paused."
        if queue in self.queues:
            return f"The queue {queue!r} is paused."
        job = min(self.of_job(job_names), default=None)
        return f"The job {job!r} is paused." if job else None

    def describe(self) -> list[str]:
        return [
            *(["all queues"] if self.everything else []),
            *(f"the queue {queue!r}" for queue in sorted(self.queues)),
            *(f"the job {job!r}" for job in sorted(self.jobs)),
        ]

    def scopes(self) -> set[Scope]:
        return {
            *([("all", "")] if self.everything else []),
            *(("queue", queue) for queue in self.queues),
            *(("job", job) for job in self.jobs),
        }

    def with_resumed(self, ended: Collection[Scope], now: float) -> "Pauses":
        times = dict(self.resumed) | dict.fromkeys(ended, now)
        recent = ((pause, at) for pause, at in times.items() if now - at < _RESUMES_KEPT)
        return self._replace(resumed=frozenset(recent))

    def resumed_at(self, queue: str, job_names: Collection[str]) -> float:
        """When such runs were last freed from a pause. Their wait until then is no stall."""
        holding = Pauses(frozenset([queue]), frozenset(job_names), everything=True).scopes()
        return max((at for pause, at in self.resumed if pause in holding), default=0.0)
