"""Takes each safeguard out in turn, and exits with 1 unless the checker notices every time.

python -m tests.chaos.without_safeguards [NAME]...
"""

import sys
import tempfile
from pathlib import Path

from tests.chaos.checker import Checker
from tests.chaos.sabotage import SAFEGUARDS
from tests.chaos.trial import run_trial

_TRIES = 6


def violations_without(name, folder):
    """A fault does harm only if it strikes at the right moment, so each try has more of them."""
    safeguard = SAFEGUARDS[name]
    for seed in range(_TRIES):
        (own := folder / f"{name}-{seed}").mkdir()
        rounds = 2 ** (seed + 1)
        options = {
            "runs": 150 * rounds,
            "fault_count": rounds,
            "upgrades": False,
            "only": safeguard.shown_by,
        }
        evidence = run_trial("sqlite", own, seed=seed, without=name, **options)
        if found := Checker(evidence).violations[safeguard.promise]:
            return found
    return []


def main():
    missed = 0
    with tempfile.TemporaryDirectory(prefix="flask-jobs-chaos-") as folder:
        for name in sys.argv[1:] or SAFEGUARDS:
            found = violations_without(name, Path(folder))
            missed += not found
            verdict = f"caught, as in: {found[0]:.150}" if found else "MISSED"
            print(f"{name:12} {SAFEGUARDS[name].promise}: {verdict}", flush=True)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
