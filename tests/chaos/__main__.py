"""`make chaos`: prints the figures of a run on each database, and exits with 1 on a violation."""

import argparse
import pickle
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.chaos.checker import Checker
from tests.chaos.excuses import Excuses
from tests.chaos.trial import run_trial

_DATABASES = ["sqlite", "postgresql"]
_SHOWN = 5


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--database", choices=_DATABASES, help="default: each in turn")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--runs", type=int, default=50_000)
    parser.add_argument("--faults", type=int, default=200, dest="fault_count")
    parser.add_argument("--only", metavar="NAME", help="repeat only this fault or operation")
    options = vars(parser.parse_args())
    kinds = [kind] if (kind := options.pop("database")) else _DATABASES
    verdicts = [_judge(kind, options) for kind in kinds]
    return 0 if all(verdicts) else 1


def _judge(kind, options):
    folder, began = Path(tempfile.mkdtemp(prefix="flask-jobs-chaos-")), time.monotonic()
    print(f"{kind}, seed {options['seed']}, in {folder}", flush=True)
    evidence = run_trial(kind, folder, **options)
    checker = Checker(evidence)
    print(f"  took          {time.monotonic() - began:.0f} s")
    _print_figures(evidence, checker)
    for promise, violations in checker.violations.items():
        print(f"  {f'BROKEN {len(violations):,}' if violations else 'kept':13} {promise}")
        for violation in violations[:_SHOWN]:
            print(f"      {violation}")
    if checker.broken:
        (folder / "evidence.pickle").write_bytes(pickle.dumps(evidence))
        print(f"  The ledgers, logs and evidence are kept in {folder}")
    else:
        shutil.rmtree(folder)
    sys.stdout.flush()
    return not checker.broken


def _print_figures(evidence, checker):
    executions = evidence.ledger.executions
    print(f"  acknowledged  {len(evidence.ledger.acknowledged):,}")
    print(f"  payments      {len(evidence.payments):,}")
    for label, counts in {
        "stored": Counter(run.state for run in evidence.stored.values()),
        "executions": Counter(execution.process.partition("-")[0] for execution in executions),
        "faults": Counter(fault.name for fault in evidence.faults),
        "operations": Counter(operation.name for operation in evidence.operations),
        "health": Counter("green" if is_green else "red" for *_, is_green in evidence.health),
        "repeats": checker.repeats,
    }.items():
        parts = ", ".join(f"{name} {count:,}" for name, count in counts.most_common())
        print(f"  {label:13} {counts.total():,} ({parts})")
    # The more that faults excuse, the less a clean run shows.
    clear = sum(map(Excuses(evidence).is_live, executions)) / max(1, len(executions))
    print(f"  no excuse     {clear:.0%} of executions ran with no fault that could cost a claim")
    print(f"  rolled back   {len(evidence.rolled_back):,}")
    print(f"  orders        {len(evidence.orders):,}")
    print(f"  slots         {sum(bool(run.slot) for run in evidence.stored.values()):,}")
    print(f"  unwritable    {sum(end - start for start, end in evidence.outages):.0f} s")


if __name__ == "__main__":
    sys.exit(main())
