"""`gather` and wide `after=`, on both databases."""

import itertools
import time
from datetime import timedelta

import pytest

from flask_jobs import Ending, Fail, JobsError, current_run, job_enqueued, job_finished
from flask_jobs.client import commands
from flask_jobs.client.selection import Selection
from flask_jobs.execution.claim import current_claim
from flask_jobs.execution.workflows import children
from flask_jobs.lifecycle import fan_outs, joins, steering
from flask_jobs.model import limits
from flask_jobs.monitoring.serializers import Presenter
from tests.support import driver


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(children, "_PAGE", 2)
    monkeypatch.setattr(fan_outs, "BATCH", 2)


@pytest.fixture
def declined():
    return set()


@pytest.fixture
def billed():
    return []


@pytest.fixture
def bill(jobs, declined, billed):
    @jobs.job(keep=0)
    def bill(number):
        billed.append(number)
        if number in declined:
            raise Fail("declined")
        return number * 10

    return bill


@pytest.mark.parametrize("count", [0, 2, 7])
def test_results_come_in_call_order(jobs, bill, drain, count):
    @jobs.job
    async def billing():
        calls = (bill.using(priority=n, key="acme").prepare(n) for n in range(count))
        return (await current_run.gather_async("bills", calls)).results()

    run, enqueued = billing.enqueue(), []
    with job_enqueued.connected_to(lambda app, run: enqueued.append(run.parent)):
        drain()
    assert run.refresh().result == [n * 10 for n in range(count)]
    assert enqueued == [run] * count
    assert jobs.runs.count(parent=run, key="acme", state="succeeded") == count
    assert (jobs.runs.count(), jobs.runs.count(key=7)) == (count + 1, 0)


@pytest.mark.sqlite_only
def test_the_summary_runs_however_the_children_end(jobs, bill, declined, drain, clock):
    @jobs.job
    def billing():
        calls = [bill.using(delay=n // 3 * 60).prepare(n) for n in range(5)]
        bills = current_run.gather("bills", calls)
        return [bills.succeeded, bills.failed, bills.cancelled, [b.state for b in bills]]

    declined.add(1)
    run = billing.enqueue()
    drain()
    assert (run.refresh().state, run.progress) == ("queued", (3, 5))
    jobs.runs.list(parent=run.id)[0].cancel()
    clock.now += timedelta(minutes=1)
    drain()
    states = ["succeeded", "failed", "succeeded", "succeeded", "cancelled"]
    assert (run.refresh().result, run.progress) == ([3, 1, 1, states], (5, 5))


@pytest.mark.sqlite_only
def test_a_retry_by_hand_retries_the_children_that_did_not_succeed(
    jobs, shop, bill, billed, declined, drain, clock
):
    billing = jobs.job(
        lambda: current_run.gather("bills", map(bill.prepare, range(7))).results(), name="billing"
    )
    declined.update([1, 5, 6])
    run = billing.enqueue()
    drain()
    assert run.refresh().attempts == 1
    assert run.error.startswith("RunFailed: Only 4 of the 7 children of 'bills' succeeded.")

    clock.now += timedelta(days=30)
    driver.delete_expired(shop)
    declined.clear()
    jobs.runs.list(parent=run)[0].retry()
    drain()
    assert run.retry()
    drain()
    assert (run.refresh().result, billed[7:]) == ([n * 10 for n in range(7)], [6, 1, 5])


def test_cancelling_reaches_children_and_theirs_and_a_retry_brings_them_back(
    jobs, bill, drain, clock
):
    @jobs.job
    def region(depth):
        calls = [region.prepare(0)] * 3 if depth else [bill.using(delay=60).prepare(1)] * 3
        return sum(current_run.gather("parts", calls).results())

    run = region.enqueue(1)
    drain()
    assert run.cancel()
    assert jobs.runs.count(state="cancelled") == jobs.runs.count() == 13
    assert run.retry()
    drain()
    assert run.refresh().result == 90


@pytest.mark.sqlite_only
def test_a_child_is_kept_while_its_parent_may_need_it(jobs, bill, drain):
    @jobs.job
    def billing():
        current_run.gather("bills", [bill.prepare(1)])
        current_run.wait_for("approval")

    run = billing.enqueue()
    drain()
    [child] = jobs.runs.list(parent=run)
    assert not child.discard()
    run.cancel()
    assert not child.discard()
    assert run.discard()
    assert child.discard()


@pytest.mark.parametrize("trouble", ["crash", "error", "cancel"])
def test_children_are_made_once_although_the_calls_differ_next_time(
    jobs, shop, bill, billed, drain, trouble
):
    tries = itertools.count(100, 100)

    def calls(base):
        for number in range(8):
            if (base, number) == (100, 7):
                assert jobs.runs.count(job=bill) == 0
                if trouble == "error":
                    raise ConnectionError
                if trouble == "cancel":
                    run.cancel()
                    current_claim.get().stop(Ending.CANCELLED)
                else:
                    driver.rescue(shop)
            yield bill.prepare(base + number)

    @jobs.job(retry_in=0)
    def billing():
        return len(current_run.gather("bills", calls(next(tries))))

    run = billing.enqueue()
    drain()
    if trouble == "cancel":
        assert jobs.runs.list() == [run]
        run.retry()
        drain()
    assert (run.refresh().result, billed) == (8, list(range(200, 208)))
    assert jobs.runs.count() == 9


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("limit", "most"), [("BATCH_RUNS", 10), ("BATCH_BYTES", 100)])
def test_too_many_children_are_refused_and_none_runs(
    jobs, bill, billed, drain, monkeypatch, limit, most
):
    monkeypatch.setattr(limits, limit, most)
    endless = (bill.using(key=number).prepare(number) for number in itertools.count())
    run = jobs.job(lambda: current_run.gather("bills", endless), name="billing").enqueue()
    drain()
    assert "The gather 'bills' takes up to" in run.refresh().error
    assert (billed, jobs.runs.list()) == ([], [run])


def test_a_child_whose_name_is_taken_leaves_no_other_child(jobs, bill, drain):
    other = bill.using(name="taken", delay="1h").enqueue(0)
    calls = [bill.using(name=name).prepare(1) for name in ("free", "taken")]
    billing = jobs.job(lambda: current_run.gather("bills", calls), name="billing", attempts=1)
    run = billing.enqueue()
    drain()
    assert (other.id in run.refresh().error, jobs.runs.list()) == (True, [run, other])


@pytest.mark.sqlite_only
def test_a_parent_waits_again_for_a_child_that_is_retried_meanwhile(jobs, bill, declined, drain):
    attempts = []

    @jobs.job
    def billing():
        attempts.append(1)
        calls = [bill.using(key="a").prepare(1), bill.using(delay="1h").prepare(2)]
        return current_run.gather("bills", calls).succeeded

    declined.add(1)
    run = billing.enqueue()
    drain()
    late, failed = jobs.runs.list(parent=run)
    declined.clear()
    bill.pause()
    assert (failed.retry(), late.cancel()) == (True, True)
    drain()
    assert (run.refresh().record.stage, run.progress) == ("blocked", (1, 2))
    bill.resume()
    drain()
    assert (run.refresh().result, len(attempts)) == (1, 2)


@pytest.mark.sqlite_only
def test_a_follower_may_start_however_the_others_end(jobs, bill, declined, billed, drain):
    declined.update([1, 2])
    early = bill.enqueue(1)
    drain()
    others = [early.id, bill.enqueue(2).id.upper(), bill.enqueue(3)]
    bill.using(after=others, when="finished", priority=9).enqueue(4)
    drain()
    assert billed == [1, 2, 3, 4]


@pytest.mark.sqlite_only
@pytest.mark.parametrize("ending", ["succeeded", "cancelled"])
def test_many_followers_are_settled_in_batches_by_whoever_comes(jobs, shop, bill, drain, ending):
    first = bill.enqueue(0)
    followers = bill.using(after=first).enqueue_many([(n,) for n in range(9)])
    last = bill.using(after=followers).enqueue(10)
    if ending == "cancelled":  # By a process that ends straight after its commit.
        assert len(shop.extensions["jobs"].database.write(steering.cancel, [first.id])) == 1
    drain()
    assert {run.refresh().state for run in (*followers, last)} == {ending}


def test_a_retry_takes_back_the_cancel_of_children_that_still_run(jobs, drain):
    @jobs.job
    def part():
        if current_claim.get().run.claims == 1:
            assert run.cancel()
            current_claim.get().stop(Ending.CANCELLED)
            assert run.retry()
            current_run.progress(1)
        return "done"

    run = jobs.job(
        lambda: current_run.gather("all", [part.prepare()]).results(), name="w"
    ).enqueue()
    drain()
    assert run.refresh().result == ["done"]


def test_a_retry_leaves_alone_a_gather_that_the_job_has_gone_past(
    jobs, bill, declined, billed, drain
):
    @jobs.job(attempts=1)
    def billing():
        current_run.gather("bills", [bill.prepare(1)])
        current_run.step("mail", lambda: 1 / (not declined))

    declined.add(1)
    run = billing.enqueue()
    drain()
    declined.clear()
    run.retry()
    drain()
    assert (run.refresh().state, billed) == ("succeeded", [1])


@pytest.mark.sqlite_only
def test_two_children_of_one_name_are_refused(jobs, bill, drain):
    calls = [bill.using(name="same").prepare(n) for n in (1, 2)]
    run = jobs.job(lambda: current_run.gather("bills", calls), name="billing").enqueue()
    drain()
    assert "Two children of 'bills' have the name 'same'" in run.refresh().error


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("is_storable", "state"), [(True, "succeeded"), (False, "failed")])
def test_a_result_that_was_dropped_is_not_passed_off_as_none(jobs, drain, is_storable, state):
    @jobs.job
    def fetch():
        return None if is_storable else object()

    @jobs.job
    def fetch_all():
        return current_run.gather("fetches", [fetch.prepare()]).results()

    run = fetch_all.enqueue()
    drain()
    [child] = jobs.runs.list(parent=run)
    assert (child.state, child.result, run.refresh().state) == ("succeeded", None, state)
    assert run.result == [None] if is_storable else "could not be stored" in run.error


def test_the_children_of_a_sensitive_run_are_sensitive_at_any_depth(jobs, shop, drain):
    @jobs.job
    def charge(card, depth):
        if not depth:
            raise Fail(f"{card} was declined")
        current_run.gather("inner", [charge.prepare(card, depth - 1)])

    @jobs.job(sensitive=True)
    def check_out(card):
        current_run.gather("charges", [charge.prepare(card, 1)])

    check_out.enqueue("4111 1111")
    drain()
    presenter = Presenter(shop.extensions["jobs"])
    shown = [presenter.run_in_full(run) for run in jobs.runs.list()]
    assert [run["sensitive"] for run in shown] == [True] * 3
    assert "4111 1111" not in str(shown)


@pytest.fixture
def billing(jobs, bill):
    @jobs.job(attempts=1)
    def billing():
        bills = current_run.gather("bills", [bill.prepare(number) for number in (1, 2, 3)])
        return current_run.step("report", lambda: sum(bills.results()))

    return billing


@pytest.mark.sqlite_only
def test_a_parent_that_has_gone_on_sees_the_children_that_were_retried(
    jobs, billing, declined, billed, drain
):
    declined.add(2)
    run = billing.enqueue()
    drain()
    assert run.retry()
    drain()
    assert (run.refresh().state, sorted(billed)) == ("failed", [1, 2, 3])

    declined.clear()
    assert (jobs.runs.retry_all(parent=run), run.retry()) == (1, True)
    drain()
    assert (run.refresh().result, sorted(billed)) == (60, [1, 2, 2, 3])


@pytest.mark.sqlite_only
@pytest.mark.parametrize("timeout", [None, 0])
def test_a_parent_that_ended_at_a_later_wait_sees_the_children_that_were_retried(
    jobs, bill, declined, drain, timeout
):
    @jobs.job(attempts=1)
    def order():
        bills = current_run.gather("bills", [bill.prepare(1), bill.prepare(2)])
        current_run.wait_for("approval", timeout=timeout)
        return bills.failed

    declined.add(2)
    run = order.enqueue()
    drain()
    run.cancel()
    declined.clear()
    assert (jobs.runs.retry_all(parent=run), run.retry()) == (1, True)
    run.notify("approval")
    drain()
    assert run.refresh().result == 0


def test_a_replay_sees_each_child_as_it_was_although_that_was_retried(jobs, bill, declined, drain):
    seen = []

    @jobs.job
    def order():
        bills = current_run.gather("bills", [bill.prepare(1), bill.prepare(2)])
        seen.append([(run.state, run.error, run.result) for run in bills])
        current_run.step("act", int)
        for _ in range(2):
            current_run.wait_for("go")

    declined.add(2)
    run = order.enqueue()
    drain()
    for _ in range(2):  # It fails once more, and then succeeds.
        assert jobs.runs.retry_all(parent=run) == 1
        drain()
        declined.clear()
        run.notify("go")
        drain()
    assert jobs.runs.count(parent=run, state="succeeded") == 2
    assert (run.refresh().state, seen) == ("succeeded", [seen[0]] * 3)
    assert [state for state, *_ in seen[0]] == ["succeeded", "failed"]


@pytest.mark.sqlite_only
def test_a_result_that_a_parent_may_still_need_is_not_worked_out_again(jobs, drain):
    child = jobs.job(lambda: current_run.step("draw", int), name="child")

    @jobs.job
    def parent():
        current_run.gather("all", [child.prepare()])
        current_run.wait_for("go")

    run = parent.enqueue()
    drain()
    [drawn] = jobs.runs.list(parent=run)
    with pytest.raises(JobsError, match="may still need it"):
        drawn.retry(from_step="draw")
    run.notify("go")
    drain()
    assert drawn.retry(from_step="draw")


def test_a_retry_does_not_undo_a_compensation(jobs, bill, declined, billed, drain):
    @jobs.job
    def order():
        if current_run.gather("bills", [bill.prepare(1), bill.prepare(2)]).failed:
            current_run.step("refund", lambda: billed.append("refunded"))
            raise Fail("not paid")
        current_run.step("ship", lambda: billed.append("shipped"))

    declined.add(2)
    run = order.enqueue()
    drain()
    declined.clear()
    assert jobs.runs.retry_all(state="failed") == 2
    drain()
    assert (run.refresh().state, billed[2:]) == ("failed", ["refunded", 2])


@pytest.mark.sqlite_only
def test_a_failed_child_is_discarded_only_with_its_failed_parent(jobs, billing, declined, drain):
    declined.add(2)
    run = billing.enqueue()
    drain()
    assert jobs.runs.discard_all(parent=run) == 0
    assert jobs.runs.discard_all(state="failed") == 2


def test_a_child_that_an_old_worker_has_pruned_is_not_passed_over(jobs, shop, bill, drain):
    @jobs.job
    def billing():
        bills = current_run.gather("bills", [bill.prepare(1), bill.prepare(2)])
        current_run.wait_for("go")
        return [child.result for child in bills]

    run = billing.enqueue()
    drain()
    gone = [(jobs.runs.list(parent=run)[1].id,)]
    shop.extensions["jobs"].database.write(lambda db: db.delete("runs", ("id",), gone))
    run.notify("go")
    drain()
    assert "have been deleted" in run.refresh().error


@pytest.mark.sqlite_only
def test_a_unique_call_is_not_merged_into_a_child(jobs, bill, billing, billed, drain):
    bill.pause()
    run = billing.enqueue()
    drain()
    own = bill.using(unique=True).enqueue(2)
    run.cancel()
    bill.resume()
    drain()
    assert (own.duplicate, billed) == (False, [2])


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("key", "state"), [("acme", "failed"), ("zeta", "succeeded")])
def test_an_ordered_run_cannot_wait_for_a_later_one_of_its_key(jobs, drain, key, state):
    @jobs.job(ordered=True)
    def book(is_first):
        if is_first:
            current_run.gather("middle", [between.prepare()]).results()

    @jobs.job
    def between():
        current_run.gather("last", [book.using(key=key).prepare(False)])

    run = book.using(key="acme").enqueue(True)
    drain()
    [middle] = jobs.runs.list(parent=run)
    assert run.refresh().state == state
    assert ("would wait for ever" in str(middle.error)) == (state == "failed")


@pytest.mark.parametrize("host", ["command", "tick"])
def test_a_worker_that_takes_only_what_is_awaited_takes_its_children(jobs, shop, host):
    @jobs.job
    def total(depth):
        if not depth:
            return 1
        return sum(
            current_run.gather("parts", [total.using(delay=0.01).prepare(depth - 1)] * 2).results()
        )

    @jobs.job
    def report():
        time.sleep(0.05)  # Until the tick takes no more runs in turn.
        total.using(delay=0.05, name="not awaited").enqueue(0)
        return total.using(delay=0.05).enqueue(2).wait(20).result

    if host == "tick":
        report.enqueue()
        driver.tick(shop, claim_for=0.01)
    else:
        shop.test_cli_runner().invoke(args=["jobs", "run", "report"])

    assert [run.result for run in jobs.runs.list(job=report)] == [4]
    if host == "tick":  # Or a job that enqueues its next run would keep the tick going for ever.
        assert jobs.runs.find("not awaited").record.stage == "later"


@pytest.mark.sqlite_only
def test_cancelling_all_lets_no_parent_or_follower_go_on(
    jobs, shop, bill, billed, drain, monkeypatch
):
    @jobs.job
    def billing():
        current_run.gather("bills", (bill.using(delay="1h").prepare(n) for n in range(3)))
        billed.append("closed")

    parents = billing.enqueue_many([(), ()])
    bill.using(after=parents[0], when="finished").enqueue(9)
    drain()
    monkeypatch.setattr(commands, "_BATCH", 1)

    with job_finished.connected_to(lambda app, run: drain()):  # A worker, between the batches.
        applied = commands.apply(Selection(shop.extensions["jobs"], {}), commands.Command.CANCEL)

    assert billed == []
    assert jobs.runs.count(state="cancelled") == 9
    assert applied == commands.Applied(changed=9)
    assert jobs.runs.retry_all(state="cancelled") == 9


@pytest.mark.sqlite_only
def test_cancelling_all_frees_no_run_of_an_ordered_job(jobs, drain, monkeypatch):
    booked = []
    jobs.job(lambda n: booked.append(n) or 1 / n, name="book", ordered=True).enqueue_many(
        [(0,), (1,)]
    )
    drain()
    monkeypatch.setattr(commands, "_BATCH", 1)
    with job_finished.connected_to(lambda app, run: drain()):
        assert jobs.runs.cancel_all() == 2
    assert booked == [0]


@pytest.mark.sqlite_only
def test_a_parent_and_its_children_may_be_named_in_one_command(
    jobs, shop, bill, drain, monkeypatch
):
    monkeypatch.setattr(commands, "_BATCH", 2)

    @jobs.job
    def billing():
        current_run.gather("bills", (bill.using(delay="1h").prepare(n) for n in range(3)))

    billing.enqueue()
    drain()
    ids = [run.id for run in jobs.runs.list()]

    answer = shop.test_cli_runner().invoke(args=["jobs", "cancel", *reversed(ids)])

    assert (answer.output, answer.exit_code) == ("Cancelled 4 runs.\n", 0)


@pytest.mark.sqlite_only
def test_an_awaited_child_is_found_behind_others_that_wait(jobs, shop, claim, drain, monkeypatch):
    listen = jobs.job(lambda: current_run.wait_for("go"), name="listen")

    @jobs.job
    def both():
        current_run.gather(
            "all", [listen.using(host="elsewhere").prepare(), listen.prepare(), listen.prepare()]
        )

    parent = both.enqueue()
    drain()
    (last := jobs.runs.list(parent=parent)[0]).notify("go")
    monkeypatch.setattr(joins, "_NEEDED_PER_LEVEL", 1)
    assert [run.id for run in claim(0, awaited=[parent.id])] == [last.id]


@pytest.mark.sqlite_only
def test_a_child_that_is_retried_early_waits_for_its_prerequisite(jobs, shop, drain):
    echo = jobs.job(repr)
    first = echo.using(delay="1h").enqueue(0)
    calls = [echo.using(after=first).prepare(number) for number in range(4)]
    parent = jobs.job(lambda: len(current_run.gather("all", calls)), name="parent").enqueue()
    client = shop.extensions["jobs"]
    driver.inline_worker(client).step()
    child = jobs.runs.list(parent=parent)[0]
    for command in (steering.cancel, steering.retry):
        client.database.write(command, [child.id])
    drain()
    assert child.refresh().state == "queued"
    first.retry()
    drain()
    assert (child.refresh().state, parent.refresh().result) == ("succeeded", 4)


def test_children_that_are_cancelled_from_the_start_are_announced_as_finished(jobs, drain):
    echo, finished = jobs.job(repr), []
    (first := echo.enqueue(0)).cancel()
    calls = [echo.using(after=first).prepare(number) for number in range(4)]
    jobs.job(lambda: len(current_run.gather("all", calls)), name="parent").enqueue()
    with job_finished.connected_to(lambda sender, run: finished.append(run.state)):
        drain()
    assert finished == ["cancelled"] * 4 + ["succeeded"]
