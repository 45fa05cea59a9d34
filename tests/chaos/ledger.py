"""The ledger: what each process did, in its own words, outside the jobs database.

Times are by `time.monotonic()`, which all processes of a machine share.
"""

import json
import os
import time
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple


def write(kind, **facts):
    """Append a line in one system call, so that it survives `kill -9` whole or not at all."""
    line = json.dumps({"kind": kind, "at": time.monotonic(), **facts})
    os.write(_file(), f"{line}\n".encode())


@cache
def _file():
    return os.open(os.environ["CHAOS_LEDGER"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


@dataclass
class Execution:
    """One call of a job's function."""

    id: str
    process: str
    run: str
    job: str
    attempt: int
    start: float
    key: str | None = None
    slot: float | None = None
    end: float | None = None
    """None if its process ended first."""
    ending: str | None = None
    """"returned", "raised" or "stopped"."""


class StepNote(NamedTuple):
    run: str
    step: str
    id: str
    """The execution that called the step's function."""
    at: float
    process: str


@dataclass
class Ledger:
    acknowledged: dict[str, str] = field(default_factory=dict)
    """The job of each run whose `enqueue` returned."""
    acknowledged_at: dict[str, float] = field(default_factory=dict)
    parents: dict[str, str] = field(default_factory=dict)
    executions: list[Execution] = field(default_factory=list)
    """In the order in which they began."""
    announced: list[tuple[str, str, str | None]] = field(default_factory=list)
    """The run, state and result of each `job_finished`."""
    steps_begun: list[StepNote] = field(default_factory=list)
    steps_passed: list[StepNote] = field(default_factory=list)
    """Each time that `current_run.step` returned, which it does only once the step is stored."""
    gathered: list[tuple[str, int, int]] = field(default_factory=list)
    """A run, the children that it asked for, and those that it was told had ended."""
    moves: list[tuple[float, str]] = field(default_factory=list)
    """When, and in which process, a workflow went on."""


def read(folder):
    ledger, executions = Ledger(), {}
    for path in Path(folder).glob("*.ledger"):
        *whole_lines, _ = path.read_text().split("\n")
        for line in map(json.loads, whole_lines):
            kind, at = line.pop("kind"), line.pop("at")
            if kind == "acknowledged":
                ledger.acknowledged |= dict.fromkeys(line["runs"], line["job"])
                ledger.acknowledged_at |= dict.fromkeys(line["runs"], at)
                if line["parent"]:
                    ledger.parents |= dict.fromkeys(line["runs"], line["parent"])
            elif kind == "began":
                executions[line["id"]] = Execution(process=path.stem, start=at, **line)
            elif kind == "ended":
                executions[line["id"]].end, executions[line["id"]].ending = at, line["ending"]
            elif kind.startswith("step"):
                notes = ledger.steps_begun if kind == "step began" else ledger.steps_passed
                notes.append(StepNote(at=at, process=path.stem, **line))
            elif kind == "moved":
                ledger.moves.append((at, path.stem))
            elif kind == "gathered":
                ledger.gathered.append((line["run"], line["asked"], line["told"]))
            elif kind == "finished":
                ledger.announced.append((line["run"], line["state"], line["result"]))
    ledger.executions = sorted(executions.values(), key=lambda execution: execution.start)
    return ledger
