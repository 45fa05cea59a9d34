"""What any process may know about a job, even one that lacks its code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from flask_jobs.model.errors import InvalidArguments
from flask_jobs.model.options import JOB_OPTIONS, JobOptions
from flask_jobs.model.run_limits import Limit
from flask_jobs.model.values import codec
from flask_jobs.model.values.annotations import Call
from flask_jobs.model.values.parameters import Parameters
from flask_jobs.timing import parse_rate

_PUBLISHED = [name for name, option in JOB_OPTIONS.items() if option.is_published]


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

    @property
    def limits(self) -> tuple[Limit, ...]:
        """Its own, and those that it shares."""
        options = self.options
        if not (options.concurrency or options.rate):
            return options.limits
        return (Limit("", options.concurrency, options.rate, True, self.names), *options.limits)

    def encode_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        """The arguments as they are stored, or `InvalidArguments`."""
        annotations, names = self.parameters.annotations, self.parameters.positional
        if not annotations.has_structured:
            try:  # The usual call needs no look at its annotations.
                return codec.encode_call(self.name, args, kwargs, names)
            except InvalidArguments:
                pass
        return codec.encode_call(self.name, *annotations.to_plain(self.name, args, kwargs), names)

    def decode_call(self, text: str) -> Call:
        """Stored arguments, as the types that the job's annotations name."""
        return self.parameters.annotations.rebuild(self.name, *codec.decode(text))

    def outline(self) -> dict[str, Any]:
        """What a release publishes about this job."""
        return {
            "names": self.names,
            "parameters": self.parameters.outline(),
            "types": self.parameters.annotations.simple_types(),
            "rate": self.options.rate and str(self.options.rate),
            "limits": [limit.outline() for limit in self.options.limits],
            **{option: getattr(self.options, option) for option in _PUBLISHED},
        }

    @staticmethod
    def from_outline(outline: dict[str, Any]) -> "JobInfo":
        options = JobOptions(
            rate=outline["rate"] and parse_rate(outline["rate"]),
            limits=tuple(Limit.shared(**limit) for limit in outline.get("limits", ())),
            **{option: outline[option] for option in _PUBLISHED if option in outline},
        )
        name, *aliases = outline["names"]
        parameters = Parameters.from_outline(outline["parameters"], outline.get("types", {}))
        return JobInfo(name, tuple(aliases), parameters, options)
