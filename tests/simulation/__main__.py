"""Try seeds for as long as asked: `make simulate ARGS="--seconds 600 --database postgresql"`."""

import argparse
import itertools
import logging
import sys
import time
import traceback
from collections import Counter
from contextlib import ExitStack

from tests.simulation import programs, sabotage
from tests.simulation.checker import Broken
from tests.simulation.world import Failure, World
from tests.support.services import PostgreSQL


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--database", choices=["sqlite", "postgresql"], default="sqlite")
    parser.add_argument("--first", type=int, default=0, help="the seed to begin with")
    parser.add_argument("--workflows", action="store_true", help="kill random workflows instead")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--seconds", type=float, default=60, help="how long to go on")
    length.add_argument("--seeds", type=int, help="how many to try")
    length.add_argument("--replay", type=int, metavar="SEED", help="print one seed's whole trace")
    length.add_argument("--sabotage", action="store_true", help="look for faults that are put in")
    return parser.parse_args()


def replay(world, seed):
    try:
        print(world.play(seed).trace)
    except Failure as failure:
        print(f"{failure.trace}\n\n{failure}")
        return 1
    return 0


def find_sabotage(world, seeds):
    missed = 0
    for fault in sabotage.FAULTS:
        failure = sabotage.first_failure(world, fault, seeds)
        missed += failure is None
        print(f"{fault}: {str(failure).splitlines()[0] if failure else 'NOT FOUND'}", flush=True)
    return 1 if missed else 0


def try_seeds(world, seeds):
    """Prints the first failure of each kind."""
    began, tried, failed, counts = time.monotonic(), 0, {}, Counter()
    for seed in seeds:
        tried += 1
        try:
            counts += world.play(seed).checker.counts
        except Failure as failure:
            if failure.promise not in failed:
                print(f"{failure}\n", flush=True)
                if not isinstance(failure.__cause__, Broken):
                    traceback.print_exception(failure.__cause__)
            failed.setdefault(failure.promise, []).append(seed)
    print(", ".join(f"{what}: {count:,}" for what, count in sorted(counts.items())))
    for promise, its_seeds in failed.items():
        print(f"{promise}: {len(its_seeds)} seeds, such as {its_seeds[:10]}")
    broken = sum(map(len, failed.values()))
    print(f"{tried:,} seeds in {time.monotonic() - began:.0f} s, of which {broken} failed")
    return 1 if failed else 0


def try_workflows(seeds):
    """On SQLite. The first failure ends it."""
    logging.disable()
    kills = list(map(programs.check, seeds))
    print(f"{len(kills):,} workflows came out the same under {sum(kills):,} kills")
    return 0


def seeds_of(given):
    if given.seeds:
        return range(given.first, given.first + given.seeds)
    deadline = time.monotonic() + given.seconds
    return itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(given.first))


def main():
    given = parse_arguments()
    if given.workflows:
        return try_workflows(seeds_of(given))
    with ExitStack() as stack:
        server = given.database == "postgresql" and stack.enter_context(PostgreSQL())
        world = stack.enter_context(World(server and server.create_database()))
        if given.replay is not None:
            return replay(world, given.replay)
        if given.sabotage:
            return find_sabotage(world, range(given.first, given.first + 1000))
        return try_seeds(world, seeds_of(given))


if __name__ == "__main__":
    sys.exit(main())
