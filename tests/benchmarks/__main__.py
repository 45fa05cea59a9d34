"""Measure Flask-Jobs beside its peers, and say which targets it meets."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks import against_itself, against_peers, machine, of_sharing, of_workflows, table
from tests.benchmarks.lab import Lab
from tests.benchmarks.publishing import publish
from tests.benchmarks.sampling import sample_all
from tests.support.processes import PROJECT_ROOT

SECTIONS = {
    "Beside other libraries": against_peers.MEASURES,
    "Under load, and with a large database": against_itself.MEASURES,
    "Workflows and batches": of_workflows.MEASURES,
    "Many jobs, keys and queues": of_sharing.MEASURES,
}
MEASURES = [measure for measures in SECTIONS.values() for measure in measures]


def parse_arguments():
    names = ", ".join(measure.name + "*" * measure.by_name_only for measure in MEASURES)
    parser = argparse.ArgumentParser(
        prog="python -m tests.benchmarks",
        description=__doc__,
        epilog=f"Measures (* only when named): {names}",
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="MEASURE", help="a name, the start of several, or 'all'")
    add("--repeats", type=int, default=3, help="samples of each case (default: 3)")
    add("--scale", type=float, default=1, help="multiplies counts and durations (default: 1)")
    add("--folder", type=Path, default="/var/tmp", help="where databases go (default: /var/tmp)")
    add("--write", action="store_true", help="update the published tables and the chart")
    arguments = parser.parse_intermixed_args()

    if arguments.repeats < 1 or not 0 < arguments.scale <= 100:
        parser.error("--repeats must be at least 1, and --scale above 0 and at most 100.")
    if arguments.write and arguments.scale != 1:
        parser.error("--write needs --scale 1: the table names the full sizes.")
    if not arguments.folder.is_dir() or machine.file_system(arguments.folder) in ("tmpfs", "ramfs"):
        parser.error(f"{arguments.folder} is not a folder on a disk. Give one with --folder.")
    for name in arguments.names:
        if not any(is_picked(measure, [name]) for measure in MEASURES):
            parser.error(f"There is no measure called {name!r}. There are: {names}")
    return arguments


def is_picked(measure, names):
    if not names:
        return not measure.by_name_only
    return any(name == "all" or measure.name.startswith(name) for name in names)


def main():
    arguments = parse_arguments()
    began = time.monotonic()
    folder = arguments.folder.resolve()
    tempfile.tempdir = str(folder)  # PostgreSQL's files go there too.
    description, flush = machine.describe(folder), machine.flush_milliseconds(folder)
    print(f"{description}. A disk flush takes {flush:.2g} ms.", flush=True)

    picked = [measure for measure in MEASURES if is_picked(measure, arguments.names)]
    with Lab(arguments.scale) as lab:
        taken = {m.name: samples for m, samples in sample_all(lab, picked, arguments.repeats)}
    good = {name: samples for name, samples in taken.items() if samples}
    rows = table.rows_of((m, good[m.name]) for m in picked if m.name in good)

    print(f"\n{table.render(rows, aligned=True)}\n")
    if arguments.scale != 1:
        print(f"Counts and durations were {arguments.scale:g} times those named.")
    verdicts = [table.verdict(row, samples) for row, samples in rows if row.target]
    print(f"{sum(verdicts)} of {len(verdicts)} targets met, in {time.monotonic() - began:.0f} s.")
    if arguments.write and good:
        publish(PROJECT_ROOT, SECTIONS, good, description, flush)
    if failed := [name for name in taken if name not in good]:
        sys.exit(f"These measures failed, as shown above: {', '.join(failed)}")


if __name__ == "__main__":
    main()
