"""An async job takes the same path in every replay, or fails and says what to write."""

import asyncio
import itertools
from contextlib import suppress

import pytest

from flask_jobs import Fail, StepFailed, current_run

pytestmark = pytest.mark.sqlite_only
step = current_run.step_async


def stored(run):
    return {step.name: step.state for step in run.steps()}


def test_a_timeout_around_a_step_does_not_lead_to_paying_twice(jobs, drain):
    @jobs.job
    async def order():
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as limit:

                async def pay():
                    limit.reschedule(0)
                    await asyncio.sleep(0.05)

                await step("card", pay)
        await step("invoice", str)

    run = order.enqueue()
    drain()
    assert (run.refresh().state, stored(run)) == ("failed", {"card": "succeeded"})
    assert "using(timeout=)" in run.error


@pytest.mark.parametrize("cancels", [True, False])
def test_a_race_has_the_same_winner_in_a_replay_or_is_refused(jobs, drain, cancels):
    winners = []

    @jobs.job
    async def ship():
        has_won = asyncio.Event()
        slow = asyncio.create_task(step("slow", has_won.wait))
        quick = asyncio.create_task(step("quick", str, "quick"))
        done, _ = await asyncio.wait([slow, quick], return_when=asyncio.FIRST_COMPLETED)
        has_won.set()
        winners.append([task.result() for task in done])
        if cancels:
            slow.cancel()
        await step("book", str)
        await slow
        for _ in range(3):
            await current_run.wait_for_async("again")

    run = ship.enqueue()
    for _ in range(4):
        drain()
        run.notify("again")
    if cancels:
        assert ("race inside one step" in run.refresh().error, "book" in stored(run)) == (
            True,
            False,
        )
    else:
        assert (run.refresh().state, winners) == ("succeeded", [["quick"]] * 4)


def test_an_outcome_waits_for_an_earlier_one_that_the_job_asks_for_later(jobs, drain):
    orders = []

    @jobs.job
    async def both():
        orders.append(order := [])
        is_done = asyncio.Event()

        async def slow():
            await is_done.wait()
            await asyncio.sleep(0.5)

        async def late():
            await asyncio.sleep(0.01)
            order.append(await step("late", str, "late"))
            is_done.set()

        async def early():
            order.append(await step("slow", slow) or "slow")

        await asyncio.gather(early(), late())
        await current_run.wait_for_async("again")

    run = both.enqueue()
    drain()
    run.notify("again")
    drain()
    assert orders == [["late", "slow"]] * 2


def test_a_task_group_whose_step_fails_stores_the_one_beside_it_and_may_go_on(jobs, drain):
    @jobs.job
    async def order():
        has_begun = asyncio.Event()

        async def reserve():
            has_begun.set()
            while not await asyncio.to_thread(lambda: stored(run).get("charge")):
                await asyncio.sleep(0.01)

        async def charge():
            await has_begun.wait()
            raise Fail("declined")

        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(step("reserve", reserve))
                group.create_task(step("charge", charge))
        except* StepFailed:
            await step("release", str)
        await current_run.wait_for_async("again")

    run = order.enqueue()
    drain()
    run.notify("again")
    drain()
    assert run.refresh().state == "succeeded"
    assert list(stored(run).values()) == ["succeeded", "failed", "succeeded", "succeeded"]


def test_a_race_inside_one_step_is_fine(jobs, drain):
    async def first():
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.Event().wait(), 0.01)
        return "other"

    @jobs.job
    async def ship():
        return await step("carrier", first)

    run = ship.enqueue()
    drain()
    assert run.refresh().result == "other"


@pytest.mark.parametrize("is_shielded", [False, True])
def test_a_timer_that_cancels_no_step_leads_the_same_way_in_a_replay(jobs, drain, is_shielded):
    @jobs.job
    async def order():
        has_fallen_back = asyncio.Event()

        async def quote():
            await has_fallen_back.wait()
            await asyncio.sleep(0.3)

        async def fall_back():
            has_fallen_back.set()
            await asyncio.wait([task])

        task = asyncio.create_task(step("quote", quote))
        with suppress(TimeoutError):
            waiting = asyncio.shield(task) if is_shielded else asyncio.wait([task], timeout=0.01)
            await asyncio.wait_for(waiting, 0.02)
        await (step("book", str) if task.done() else step("fall back", fall_back))
        await current_run.wait_for_async("shipped")

    run = order.enqueue()
    drain()
    run.notify("shipped")
    drain()
    assert (run.refresh().state, [*stored(run)]) == ("succeeded", ["quote", "fall back", "shipped"])


async def in_a_timeout(task, seconds):
    async with asyncio.timeout(seconds):
        await asyncio.shield(task)


async def wait_with_a_timeout(task, seconds):
    if (await asyncio.wait([task], timeout=seconds))[1]:
        raise TimeoutError


WAYS_TO_TIME = {
    "timeout": in_a_timeout,
    "wait": wait_with_a_timeout,
    "wait_for": lambda task, limit: asyncio.wait_for(asyncio.shield(asyncio.gather(task)), limit),
    "as_completed": lambda task, limit: next(iter(asyncio.as_completed([task], timeout=limit))),
}


@pytest.mark.parametrize("way", WAYS_TO_TIME)
def test_a_step_that_was_late_and_is_in_time_in_a_replay_leads_to_no_extra_work(jobs, drain, way):
    limits = iter([0.01, 60])  # However busy the machine is, the replay is in time.

    @jobs.job
    async def order():
        is_timed, was_quick = asyncio.Event(), False
        task = asyncio.create_task(step("quote", is_timed.wait))
        with suppress(TimeoutError):
            await WAYS_TO_TIME[way](task, next(limits))
            was_quick = True
        is_timed.set()
        await task
        await step("bonus" if was_quick else "apology", str)
        await current_run.wait_for_async("shipped")

    run = order.enqueue()
    drain()
    run.notify("shipped")
    drain()
    assert [*stored(run)] == ["quote", "apology", "shipped"]
    assert "has not come to 'apology' again" in run.refresh().error
    assert "using(timeout=)" in run.error


@pytest.mark.parametrize("has_a_ticker", [False, True])
@pytest.mark.parametrize("late_attempt", [1, 2])
def test_a_timeout_that_expires_after_its_step_in_one_attempt_only_fails_the_run(
    jobs, drain, late_attempt, has_a_ticker
):
    attempts = itertools.count(1)

    @jobs.job
    async def order():
        tickers = [asyncio.create_task(asyncio.sleep(60))] if has_a_ticker else []
        try:
            async with asyncio.timeout(None) as limit:
                if next(attempts) == late_attempt:
                    limit.reschedule(asyncio.get_running_loop().time() + 0.2)
                await step("card", str)
                await asyncio.sleep(60 if limit.when() else 0)
        except TimeoutError:
            await step("invoice", str)
        else:
            await step("receipt", str)
        await current_run.wait_for_async("shipped")
        return len(tickers)

    run = order.enqueue()
    drain()
    run.notify("shipped")
    drain()
    assert "using(timeout=)" in run.refresh().error
    assert has_a_ticker or not {"invoice", "receipt"} <= {*stored(run)}


def test_a_job_whose_timeouts_change_nothing_succeeds(jobs, drain):
    @jobs.job
    async def export():
        has_ticked = asyncio.Event()
        task = asyncio.create_task(step("export", has_ticked.wait))
        while (await asyncio.wait([task], timeout=0.05))[1]:
            has_ticked.set()
        await current_run.wait_for_async("approved")
        await step("publish", str)

    run = export.enqueue()
    drain()
    run.notify("approved")
    drain()
    assert run.refresh().state == "succeeded"


def test_steps_may_change_after_sleeps_and_after_timeouts_that_had_no_step_under_them(jobs, drain):
    names = ["old"]

    async def expire():
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.Event().wait(), 0.01)

    @jobs.job
    async def order():
        await asyncio.gather(step("inside", expire), asyncio.sleep(0.001))
        await expire()
        await step(names[0], str)
        await current_run.wait_for_async("shipped")

    run = order.enqueue()
    drain()
    names[0] = "new"
    run.notify("shipped")
    drain()
    assert (run.refresh().state, "new" in stored(run)) == ("succeeded", True)


def test_the_loser_of_a_race_does_not_win_when_it_is_tried_again(jobs, drain):
    @jobs.job(retry_in=0)
    async def ship():
        is_booked = asyncio.Event()

        async def ask_first():
            if current_run.attempt == 1:
                await is_booked.wait()
                raise ConnectionError
            return "first"

        async def ask_second_later():
            await asyncio.sleep(1.1 + current_run.attempt / 10)  # The replay lags a little.
            return await step("second", str, "second")

        racers = [*map(asyncio.create_task, [step("first", ask_first), ask_second_later()])]
        await step(f"book {await next(iter(asyncio.as_completed(racers)))}", str)
        is_booked.set()
        await asyncio.gather(*racers)

    run = ship.enqueue()
    drain()
    assert (run.refresh().state, [*stored(run)]) == (
        "succeeded",
        ["first", "second", "book second"],
    )


def test_a_failure_beside_it_does_not_excuse_a_later_timeout(jobs, drain):
    def give_up():
        raise Fail("No.")

    @jobs.job
    async def order():
        async def charge():
            await asyncio.wait([optional])
            await asyncio.sleep(0.01)
            limit.reschedule(0)
            await asyncio.sleep(0.01)

        optional = asyncio.create_task(step("optional", give_up))
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as limit:
                await step("card", charge)
        optional.exception()
        await step("invoice", str)

    run = order.enqueue()
    drain()
    assert "invoice" not in stored(run)
    assert "has cancelled 'card'" in run.refresh().error


def test_a_race_against_a_wait_is_refused_and_does_not_hang(jobs, drain):
    @jobs.job
    async def order():
        async def work():
            await asyncio.sleep(0.1)

        racers = step("work", work), current_run.wait_for_async("abort")
        _, losers = await asyncio.wait(
            map(asyncio.create_task, racers), return_when="FIRST_COMPLETED"
        )
        losers.pop().cancel()
        await step("next", str)

    run = order.enqueue()
    drain()
    assert "has cancelled 'abort'" in run.refresh().error
