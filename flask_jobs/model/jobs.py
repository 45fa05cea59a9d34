"""What any process may know about a job, even one that lacks its code."""

from dataclasses import dataclass
from typing import Any

from flask_jobs.model.options import JobOptions
from flask_jobs.model.parameters import Parameters
from flask_jobs.timing import parse_rate

_SHARED = ("queue", "priority", "category", "keep", "sensitive", "concurrency")


def consumer_alias(queue: str) -> str:
    """The job name of a message whose sender does not know the queue's consumer."""
    return f"@{queue}"


@dataclass(frozen=True, slots=True)
class JobInfo:
    """A job without its code. `Definition` adds that."""

    name: str
    aliases: tuple[str, ...]
    """Its former names, and the `consumer_alias` of each queue that it consumes."""
    parameters: Parameters
    options: JobOptions

    @property
    def names(self) -> tuple[str, ...]:
        """Every name that its runs may be stored under."""
        return (self.name, *self.aliases)

    def outline(self) -> dict[str, Any]:
        """What a release publishes about this job."""
        return {
            "names": self.names,
            "parameters": self.parameters.outline(),
            "rate": self.options.rate and str(self.options.rate),
            **{option: getattr(self.options, option) for option in _SHARED},
        }

    @staticmethod
    def from_outline(outline: dict[str, Any]) -> "JobInfo":
        options = JobOptions(
            rate=outline["rate"] and parse_rate(outline["rate"]),
            **{option: outline[option] for option in _SHARED},
        )
        name, *aliases = outline["names"]
        return JobInfo(
            name, tuple(aliases), Parameters.from_outline(outline["parameters"]), options
        )
