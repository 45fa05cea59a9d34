"""A process that ends while a receiver is at work says so."""

import pytest

SOURCE = """
    from flask_jobs.worker import signal_sender

    @scheduler_started.connect_via(app)
    def be_impatient(sender):
        signal_sender._HUNG_AFTER = 0.1

    @jobs.job
    def quick(): ...

    @job_succeeded.connect_via(app)
    def alert(sender, run):
        note("alert")
        wait_for("never")
"""


@pytest.mark.parametrize("host", ["gunicorn-sync", "tick"])
def test_a_receiver_that_the_end_of_the_process_cuts_off_is_logged(project, host):
    project.write(SOURCE, JOBS_SHUTDOWN_TIMEOUT=0)
    run = project.app.quick.enqueue()
    process = project.flask("jobs", "tick") if host == "tick" else project.serve(host)
    project.wait("alert")
    assert (process.wait() if host == "tick" else process.terminate()) == 0
    assert process.output.count(f"1 of its signals (1 job_succeeded). Their runs: {run.id}.") == 1
