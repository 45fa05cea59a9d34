import pytest

from flask_jobs import Fail, current_run
from flask_jobs.cli.terminal import width


@pytest.fixture
def charge(jobs):
    @jobs.job
    def charge(amount, options=None):
        current_run.log(f"charging {amount}")
        if amount < 0:
            raise Fail("declined")
        return amount

    return charge


def test_runs_are_listed_newest_first_by_filter_and_page(cli, charge, drain):
    good, bad = charge.enqueue(1), charge.enqueue(-1)
    drain()

    assert [run["id"] for run in cli.json("runs")["runs"]] == [bad.id, good.id]
    assert [run["id"] for run in cli.json("runs --state FAILED")["runs"]] == [bad.id]
    assert [run["id"] for run in cli.json(f"runs --before {bad.id}")["runs"]] == [good.id]
    assert [run["id"] for run in cli.json("runs --argument=-1")["runs"]] == [bad.id]
    assert (
        cli.json("runs --meta a=1 --meta b=2")["runs"]
        == cli.json("runs --waiting-for paid")["runs"]
        == []
    )
    assert "declined" in cli("runs").stdout
    assert "Did you mean 'charge'?" in cli("runs --job chrage", code=1).stderr
    assert "is not one of" in cli("runs --state done", code=2).stderr


def test_show_gives_arguments_traceback_and_messages(cli, charge, drain):
    charge.using(name="Big charge").enqueue(-5, options={"fast": True})
    drain()

    text = cli("show 'Big charge'").stdout

    assert '-5, options={"fast": true}' in text
    assert 'raise Fail("declined")' in text
    assert "charging -5" in text
    assert "no run with the id" in cli("show nothing", code=1).stderr


def test_show_says_why_a_run_waits(cli, charge):
    first = charge.enqueue(1)
    second = charge.using(after=first).enqueue(2)

    assert "No worker is live." in cli(f"show {first.id}").stdout
    assert cli.json(f"show {second.id}")["waiting"]["runs"] == [first.id]
    assert cli.json(f"show {first.id} --follow --timeout 0.1s", code=3)["run"]["attempts"] == 0


def test_runs_are_steered_by_id(jobs, cli, charge, drain):
    run = charge.enqueue(-1)

    assert "its state is queued" in cli(f"discard {run.id}", code=1).stderr
    cli(f"cancel {run.id} mistyped", code=1)
    assert run.refresh().state == "queued"
    cli(f"cancel {run.id}")
    assert run.refresh().state == "cancelled"
    cli(f"retry {run.id}")
    drain()
    assert run.refresh().state == "failed"
    assert cli.json(f"discard {run.id}")["count"] == 1
    assert jobs.runs.get(run.id) is None


def test_steering_by_filter_asks_first(jobs, cli, charge, drain):
    charge.enqueue_many([(1,), (-1,), (-2,)])
    drain()

    cli("discard", code=2)
    cli("discard --job '' --yes", code=2)
    assert "Discard 3 finished runs?" in cli("discard --all", code=1, input="n\n").output
    assert "Retried 2 runs." in cli("retry --job charge", input="y\n").stdout
    assert cli.json("cancel --all --yes")["count"] == 2
    assert [run.state for run in jobs.runs.list()] == ["cancelled", "cancelled", "succeeded"]


@pytest.mark.parametrize("form", ["", "--json"])
def test_secrets_and_sensitive_runs_are_not_shown(jobs, cli, charge, drain, form):
    @jobs.job(sensitive=True)
    def diagnose(note):
        current_run.log(note)
        raise Fail(note)

    plain = charge.enqueue(1, options={"auth": [{"password": "hunter2"}]})
    sensitive = diagnose.enqueue("hunter2")
    jobs.schedules.save("a", job=charge, every="1h", args=[1, {"token": "hunter2"}], enabled=False)
    jobs.schedules.save("b", job=diagnose, every="1h", args=["hunter2"], enabled=False)
    drain()

    for line in ("runs", "list", "next a", "next b", "run a", f"show {plain.id}"):
        assert "hunter2" not in cli(f"{line} {form}").output
    assert "hunter2" not in cli(f"show {sensitive.id} {form}").output
    assert "hunter2" not in cli(f"run b {form}", code=1).stdout


@pytest.mark.parametrize("form", ["", "--json"])
def test_control_characters_do_not_reach_the_terminal(jobs, cli, drain, form):
    unruly = "a\x1b]0;title\x07\x9b2J\r\u202eb"

    @jobs.job
    def shout(text):
        current_run.log(text)
        current_run.message("said", text=text)
        raise Fail(text)

    run = shout.using(name="n\x9b\u202e").enqueue(unruly)
    drain()

    for line in ("runs", f"show {run.id}"):
        output = cli(f"{line} {form}", color=True).output
        assert "title" in output
        assert not [part for part in ("\x1b]", "\x07", "\x9b", "\r", "\u202e") if part in output]


def test_columns_line_up_with_wide_and_combining_characters(cli, charge):
    for name in ("日本語の報告", "cafe\u0301", "report"):
        charge.using(name=name).enqueue(1)

    starts = [line.partition("queued")[0] for line in cli("runs").stdout.splitlines()[1:]]

    assert len({width(start) for start in starts}) == 1
    plain, combining, wide = map(len, starts)
    assert (combining, wide) == (plain + 1, plain - 6)


def test_a_workflow_is_shown_notified_and_hurried(jobs, cli, drain):
    child = jobs.job(lambda: 1 / 0, name="child", attempts=1)

    @jobs.job
    def flow():
        current_run.gather("parts", [child.prepare()])
        parcel = current_run.wait_for("shipped")
        current_run.wait("a week", "7d")
        return parcel

    run = flow.using(name="order 7").enqueue()
    assert "is not waiting" in cli("end-wait 'order 7'", code=1).stderr
    drain()
    shown = cli("show 'order 7'").stdout
    assert (
        f"1 child, 1 failed. See `flask jobs runs --parent {run.id} --parent-step 1 --state failed`"
        in shown
    )
    assert "Wait for: shipped: waiting" in shown
    assert [found["job"] for found in cli.json(f"runs --parent {run.id}")["runs"]] == ["child"]

    assert "not valid JSON" in cli("notify 'order 7' shipped [7", code=2).stderr
    cli("notify 'order 7' shipped [7]")
    drain()
    assert "it is at a wait" in cli("retry 'order 7'", code=1).stderr
    cli("end-wait 'order 7'")
    drain()
    assert run.refresh().result == [7]


def test_waiting_runs_are_notified_together_and_one_is_retried_from_a_step(jobs, cli, drain):
    @jobs.job
    def order():
        current_run.step("charge", int)
        return current_run.wait_for("shipped")

    first, second = order.enqueue(), order.enqueue()
    drain()
    assert "has not finished" in cli(f"retry {first.id} --from-step charge", code=1).stderr
    assert "Notify 2 runs of 'shipped'?" in cli("notify-all shipped 7", input="n", code=1).stderr
    assert cli("notify-all shipped 7 --job order -y").stdout == "Notified 2 runs.\n"
    drain()
    assert second.refresh().result == 7
    assert "Wait for" not in cli(f"show {first.id} --steps-before 2").stdout

    assert "Did you mean 'charge'?" in cli(f"retry {first.id} --from-step chrage", code=1).stderr
    cli("retry --all --from-step charge", code=2)
    done = cli(f"retry {first.id} --from-step charge", input="y")
    assert "This repeats 2 steps:\n    charge\n    Wait for: shipped" in done.stderr
    for _ in range(2):
        cli(f"notify {first.id} paid --once evt_1")
    assert cli(f"show {first.id}").stdout.count("Unread notification") == 1
    assert "Discarded 1 run. Left 1 unfinished run" in cli("discard --job order -y").stdout
