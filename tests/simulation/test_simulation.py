"""A few seeds of the simulation. `make simulate` tries as many as there is time for."""

import contextvars
import sys
import threading
from collections import Counter

import pytest

from flask_jobs import shared_loop
from tests.simulation import programs, sabotage
from tests.simulation.world import World
from tests.support.processes import PROJECT_ROOT


def test_the_promises_hold_on_sqlite():
    with World() as world:
        counts = sum((world.play(seed).checker.counts for seed in range(10)), Counter())
    rare = ["claimed ahead", "rescue", "retry", "gather", "deleted", "error after a commit"]
    assert [what for what in rare if not counts[what]] == []


def test_a_trial_does_not_see_the_real_event_loop():
    release = threading.Event()

    async def block():
        release.wait(60)

    shared_loop.get().submit(block(), contextvars.Context())
    try:
        with World() as world:
            assert world.play(19).checker.counts["succeeded"]
    finally:
        release.set()


def test_the_promises_hold_on_postgresql(postgres_url):
    with World(postgres_url) as world:
        assert world.play(10).checker.counts["succeeded"]


def test_random_workflows_come_out_the_same_under_a_kill_at_any_point():
    assert sum(map(programs.check, [1, 2, 5, 6])) > 50


def test_a_seed_plays_the_same_in_another_process_and_after_other_seeds(spawn):
    replay = [sys.executable, "-m", "tests.simulation", "--replay", "20"]
    process = spawn(replay, cwd=PROJECT_ROOT, env={"PYTHONHASHSEED": "1"})
    with World() as world:
        *_, last = (world.play(seed) for seed in (19, 20))
    assert (process.wait(60), process.output) == (0, f"{last.trace}\n")


@pytest.mark.parametrize(
    ("fault", "promise"),
    [
        ("stored steps are not read", "a stored step is not repeated"),
        (
            "an ordered event overtakes held ones (f753dee)",
            "an ordered event waits behind held ones",
        ),
        ("a paused listener's events are lost (d87ecdd)", "a call that has returned has its run"),
    ],
)
def test_a_fault_is_found_and_shown_with_a_short_trace(fault, promise):
    with World() as world:
        failure = sabotage.first_failure(world, fault, range(100))
    assert failure.promise == promise
    assert 3 < len(str(failure).splitlines()) < 40
