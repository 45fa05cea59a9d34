"""When two calls are the same work, so that `unique` or `debounce` may make one run of them.

A merge must not make work run later, sooner, in another context, or not at all. So all that says
when, where and for whom a run executes has to be equal.
"""

import hashlib
from collections.abc import Sequence

from flask_jobs.model.runs import RunRecord, Stage
from flask_jobs.model.values import codec
from flask_jobs.model.values.parameters import split_shape


def fingerprint(run: RunRecord, call: str) -> str:
    """`call` is the arguments in a form that does not depend on how they were passed."""
    return _digest([run.job, call, run.name, _circumstances(run)])


def following(run: RunRecord, after: Sequence[RunRecord]) -> RunRecord:
    """`run`, with these prerequisites as the second part of its fingerprint, if it has one."""
    if not (run.fingerprint and after):
        return run
    first_part = run.fingerprint.partition(" ")[0]
    return run._replace(fingerprint=f"{first_part} {_digest(sorted({p.id for p in after}))}")


def is_same_call(new: RunRecord, other: RunRecord) -> bool:
    """Whether the run that has kept `new` out does its work, and does not just have its name."""
    has_fingerprint = new.fingerprint is not None and new.fingerprint == other.fingerprint
    return has_fingerprint or other.once in once_values(new)


def once_values(run: RunRecord) -> list[str]:
    """Those that an earlier run with the same idempotency key may have."""
    return [run.once, *(run.option("former_once") or ())] if run.once else []


def can_stand_for(waiting: RunRecord, new: RunRecord) -> bool:
    """For a run with the same job and arguments, which has no fingerprint to compare."""
    return new.name in (None, waiting.name) and _circumstances(waiting) == _circumstances(new)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]


def _circumstances(run: RunRecord) -> list[object]:
    # A key of `meta` that begins with _ describes the caller, as a request id does.
    meta = {k: v for k, v in (codec.decode(run.meta) or {}).items() if not k.startswith("_")}
    # An expiry that was given as a duration is among the options, and moves with each call.
    times = [
        None if run.stage == Stage.READY else run.run_at,
        None if run.option("expires") else run.start_by,
    ]
    return [
        None if run.option("debounce") else times,  # A debounce moves them with each call.
        *(split_shape(run.shape).hosts, run.retry),
        codec.canonical(codec.encode(meta, "meta")),
        *(run.queue, run.key, run.priority, run.category, run.kept_for, run.site, run.options),
    ]
