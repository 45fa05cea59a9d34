"""Each of the checker's checks can fail, and a fault excuses only what it could have caused."""

import pytest

from tests.chaos.checker import Checker
from tests.chaos.evidence import FROZEN, KILLED, TERMINATED, Evidence, Fault, Stored
from tests.chaos.ledger import Execution, StepNote


def execute(evidence, run, job="quick", start=10.0, process="web-0", key=None, slot=None):
    """Add an execution that takes a second and whose success is stored."""
    name = f"execution {len(evidence.ledger.executions)}"
    execution = Execution(name, process, run, job, 1, start, key, slot, start + 1, "returned")
    evidence.ledger.executions.append(execution)
    evidence.ledger.acknowledged[run] = job
    evidence.stored[run] = Stored(job, "succeeded", name, slot=slot)


@pytest.fixture
def evidence():
    execute(evidence := Evidence(), "first")
    assert not Checker(evidence).broken
    return evidence


def several(job, count, *, apart=0, slot=lambda number: None):
    def add(evidence):
        for number in range(count):
            execute(evidence, f"run {number}", job, 10 + number * apart, slot=slot(number))

    return add


def start_too_early(evidence):
    execute(evidence, "second", "follower", start=10.5)
    evidence.ledger.parents["second"] = "first"


def stop_firing(evidence):
    execute(evidence, "second", "overlapping", slot=5)
    evidence.calm_from = 60


def take_a_step(begun_at, results):
    def add(evidence):
        evidence.ledger.steps_begun += [StepNote("first", "x", "a", at, "web") for at in begun_at]
        evidence.ledger.steps_passed += [StepNote("first", "x", r, 2, "web") for r in results]

    return add


def gather(*numbers):
    def add(evidence):
        evidence.ledger.gathered.append(("first", 2, 2))
        for place, number in enumerate(numbers):
            execute(evidence, child := f"child {place}")
            evidence.stored[child] = evidence.stored[child]._replace(parent="first", args=(number,))

    return add


def roll_back_an_order(evidence):
    execute(evidence, "second", "receipt")
    evidence.stored["second"] = evidence.stored["second"]._replace(args=("order",))


def start_during_a_pause(evidence):
    roll_back_an_order(evidence)
    execute(evidence, "third", "listener")
    evidence.stored["third"] = evidence.stored["third"]._replace(args=("order",))
    evidence.orders.add("order")
    evidence.pauses.append((5, 15))


def pay(times, thanked):
    def add(evidence):
        evidence.stored["payment"] = Stored("payment", "succeeded")
        evidence.payments += ["payment"] * times
        for number in range(thanked):
            execute(evidence, f"thanks {number}", "thanks", key="payment")

    return add


def stand_still(evidence):
    execute(evidence, "second", "stuck", start=40, process="worker-0")
    evidence.ledger.acknowledged_at["second"] = 20
    evidence.health.append((30, 30.1, True))


def store(*fields):
    return lambda evidence: evidence.stored.update(first=Stored("quick", *fields))


@pytest.mark.parametrize(
    ("promise", "spoil"),
    [
        ("no acknowledged run is lost", lambda e: e.ledger.acknowledged.update(second="quick")),
        ("everything drains", store("running")),
        ("a slot makes one run", several("overlapping", 2, slot=lambda number: 5)),
        ("a slot makes one run", several("every_slot", 2, apart=2, slot=lambda n: 5 + 2 * n)),
        ("schedules outlive the faults", stop_firing),
        ("a run has one outcome", lambda e: e.ledger.announced.append(("first", "failed", None))),
        ("a run ends as its job did", store("succeeded", "another's result")),
        ("a run ends as its job did", store("failed", None, "Its worker crashed 5 times")),
        ("only a fault repeats a run", lambda e: execute(e, "first", start=20)),
        ("a run waits for those before it", start_too_early),
        ("live workers keep to concurrency", several("limited", 3)),
        ("live workers keep to concurrency", several("skipping", 2)),
        ("live workers keep to rate", several("rated", 31, apart=0.04)),
        ("a stored step is not repeated", take_a_step(begun_at=[1, 3], results="aa")),
        ("a stored step is not repeated", take_a_step(begun_at=[1], results="ab")),
        ("a child is made once", gather(0)),
        ("a child is made once", gather(0, 1, 1)),
        ("no process ends by itself", lambda e: e.exits.update({"web-0": 1})),
        ("an order and its runs commit together", lambda e: e.orders.add("order")),
        ("an order and its runs commit together", roll_back_an_order),
        ("a step with session= writes once", pay(0, thanked=1)),
        ("a step with session= writes once", pay(2, thanked=1)),
        ("a run's end reaches its listener once", pay(1, thanked=0)),
        ("a run's end reaches its listener once", pay(1, thanked=2)),
        ("a paused queue starts nothing", start_during_a_pause),
        ("health is not green while work stands still", stand_still),
        ("the database and its backups are whole", lambda e: e.damage.append("malformed")),
        ("no command crashes", lambda e: e.crashes.append("Traceback")),
    ],
)
def test_each_broken_promise_is_named(evidence, promise, spoil):
    spoil(evidence)
    assert Checker(evidence).broken == {promise}


@pytest.mark.parametrize(
    ("fault", "is_excuse"),
    [
        (Fault(KILLED, "web-0", 11, 11), True),
        (Fault(FROZEN, "web-0", 10.5, 16), True),
        (Fault(TERMINATED, "web-0", 10, 13), True),
        (Fault(KILLED, "web-2", 11, 11), False),
        (Fault(KILLED, "web-0", 21, 21), False),
        (Fault(FROZEN, "web-0", 1, 6), False),
        (Fault(TERMINATED, "web-0", 11, 11.2), False),
        (Fault("frozen briefly", "web-0", 10.5, 11), False),
        (Fault("connections cut", None, 11, 11), False),
    ],
)
def test_only_a_fault_that_could_cost_a_claim_excuses_a_repeat(evidence, fault, is_excuse):
    execute(evidence, "first", start=20, process="web-1")
    evidence.faults.append(fault)
    assert Checker(evidence).broken == (set() if is_excuse else {"only a fault repeats a run"})


def test_a_restore_excuses_only_what_came_after_its_backup(evidence):
    execute(evidence, "first", start=20)
    execute(evidence, "second")
    evidence.rolled_back = {"first": evidence.stored["first"], "second": evidence.stored["second"]}
    del evidence.stored["second"]
    assert not Checker(evidence).broken
    evidence.backed_up = {"first", "second"}
    assert Checker(evidence).broken == {"no acknowledged run is lost"}
