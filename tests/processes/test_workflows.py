"""Workflows in real processes: under each host, and with wake-ups that race."""

import pytest

from tests.support.waiting import wait_until

SOURCE = """
    @jobs.job
    def double(number):
        return 2 * number

    def flow():
        current_run.step("first", note, "first")
        current_run.wait("nap", 0.05)
        count = current_run.wait_for("count")
        return current_run.gather("all", map(double.prepare, range(count))).results()

    plain, isolated = jobs.job(flow), jobs.job(flow, name="isolated", isolated=True)
"""


@pytest.mark.parametrize("host", ["request", "tick", "isolated"])
def test_a_flow_goes_through_its_waits(project, host):
    project.write(SOURCE, JOBS_MODE="request")
    run = (project.app.isolated if host == "isolated" else project.app.plain).enqueue()
    if host == "isolated":
        project.worker()
    server = project.serve("waitress") if host == "request" else None

    def is_at(step):
        if server:
            server.wait_until_listening()
            server.get("/")
        elif host == "tick":
            assert project.flask("jobs", "tick").wait(60) == 0
        return run.refresh().record.at_step == step and (step or run.finished)

    wait_until(lambda: is_at(3), 60)
    run.notify("count", 3)
    wait_until(lambda: is_at(None), 60)
    assert (run.result, len(project.notes("first"))) == ([0, 2, 4], 1)


def test_no_wake_up_is_lost_when_senders_children_and_workers_race(postgres_project):
    project = postgres_project
    project.write("""
        @jobs.job
        def answer(run_id, number):
            jobs.runs.get(run_id).notify("answer", number)

        @jobs.job
        def flow():
            total = 0
            for turn in range(3):
                current_run.step(f"ask {turn}", lambda: answer.enqueue(current_run.id, turn).id)
                total += current_run.wait_for("answer")
            current_run.gather("echoes", [answer.prepare(current_run.id, 0)] * 3)
            return total
    """)
    runs = project.app.flow.enqueue_many([()] * 40)
    project.worker()
    project.worker()
    assert [run.wait(60).result for run in runs] == [3] * 40
