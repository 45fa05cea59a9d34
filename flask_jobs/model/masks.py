"""The secrets in one run's own data, which must not show in its errors or messages either."""

from collections.abc import Mapping, Sequence
from typing import Any

from flask_jobs.masking import Masker
from flask_jobs.masking.secret_names import has_hint, is_secret
from flask_jobs.model.jobs import JobInfo
from flask_jobs.model.runs import RunRecord
from flask_jobs.model.values import codec

HIDDEN = "(hidden: this job is sensitive)"


def is_sensitive(run: RunRecord, job: JobInfo | None) -> bool:
    # A sender that does not know the consumer marks its message sensitive, to be safe.
    if job and run.job.startswith("@"):
        return job.options.sensitive
    return bool(run.sensitive or (job and job.options.sensitive))


def masker_of(run: RunRecord, job: JobInfo | None) -> Masker:
    masker = Masker()
    parameters = job.parameters.signature.parameters if job else ()
    if has_hint(" ".join([*parameters, run.arguments])):
        args, kwargs = codec.decode(run.arguments)
        for name, value in [*named(job, args), *kwargs.items()]:
            masker.learn(name, value)
    for encoded in (run.meta, run.result):
        learn(masker, "", encoded)
    return masker


def learn(masker: Masker, name: str, encoded: str | None) -> None:
    """From a stored value, such as a step's result."""
    if encoded and has_hint(f"{name} {encoded}"):
        value = codec.decode(encoded)
        # A step called "reset password" may return a summary, which is no secret.
        masker.learn(name if isinstance(value, str | int) else "", value)


def learn_keywords(masker: Masker, kwargs: Mapping[str, Any]) -> None:
    """From the call of a step, whose other arguments may be too large to look through."""
    for name in filter(is_secret, kwargs):
        masker.learn(name, kwargs[name])


def named(job: JobInfo | None, args: Sequence[Any]) -> list[tuple[str, Any]]:
    """Positional arguments with the names of their parameters."""
    return [(job.parameters.annotations.of(n)[0] if job else "", v) for n, v in enumerate(args)]
