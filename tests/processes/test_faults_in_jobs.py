"""Whatever a job or a receiver does, its outcome is recorded and other runs go on."""

import pytest

from flask_jobs.model import limits

SOURCE = r'''
    import logging, multiprocessing, signal

    @jobs.job
    def ordinary():
        return "done"

    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError("no text")

    class Response(Exception):
        """Looks its attributes up in a dict, as the errors of some API clients do."""
        def __getattr__(self, name):
            return {"status": 500}[name]

    class Throttled(Retry):
        def __init__(self):
            pass

    def throw(error):
        raise error

    def recurse():
        recurse()

    def fork_and(end):
        if (pid := os.fork()) == 0:
            return end()
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def terminate_a_child():
        context = multiprocessing.get_context("fork")
        started = context.Event()
        child = context.Process(target=lambda: (started.set(), time.sleep(15)))
        child.start()
        started.wait()
        child.terminate()
        child.join()
        return child.exitcode

    def leave_an_orphan():
        if os.fork() == 0:
            time.sleep(45)
        os._exit(4)

    def use_a_pool():
        with multiprocessing.get_context("fork").Pool(2) as pool:
            return pool.map(abs, [-1, -2])

    def nested(depth):
        return [nested(depth - 1)] if depth else []

    def write_odd_text():
        current_run.log("nul \0 and half \ud83d")
        logging.getLogger("shop").warning("nul \0 and half \ud83d")
        current_run.message("note", text="nul \0")
        current_run.save_checkpoint("nul \0")
        return "nul \0"

    def flood():
        print("x" * 2_000_000)
        for number in range(30_000):
            current_run.log(number)
        current_run.log("x" * 200_000)

    def break_logging():
        logging.getLogger("flask_jobs").addFilter(
            lambda record: "unloggable" not in record.getMessage() or 1 / 0
        )
        raise ValueError("unloggable")

    DEEDS = {
        "sys.exit": lambda: sys.exit(3),
        "os._exit": lambda: os._exit(3),
        "interrupt": lambda: throw(KeyboardInterrupt()),
        "cancelled": lambda: throw(asyncio.CancelledError()),
        "recursion": recurse,
        "unprintable": lambda: throw(Unprintable()),
        "odd attributes": lambda: throw(Response("bad gateway")),
        "odd syntax error": lambda: throw(SyntaxError("bad", ("file", 1, "two", 3))),
        "odd retry": lambda: throw(Throttled()),
        "odd error text": lambda: throw(ValueError("nul \0 and half \ud83d")),
        "huge error": lambda: throw(ValueError("x" * 200_000)),
        "broken logging": break_logging,
        "object": object,
        "huge result": lambda: "x" * 2_000_000,
        "deep result": lambda: nested(500),
        "half a character": lambda: "\ud83d",
        "huge number": lambda: 10**5000,
        "odd text": write_odd_text,
        "flood": flood,
        "fork and return": lambda: fork_and(lambda: "the copy"),
        "fork and exit": lambda: fork_and(lambda: sys.exit(3)),
        "terminate a child": terminate_a_child,
        "SIGTERM in a fork": lambda: fork_and(lambda: os._exit(signal.getsignal(15) != 0)),
        "pool": use_a_pool,
        "leave an orphan": leave_an_orphan,
    }

    @jobs.job(attempts=2, retry_in=0)
    def do(deed):
        note("do", deed=deed)
        return DEEDS[deed]()

    @jobs.job(attempts=1, isolated=True)
    def do_apart(deed):
        return DEEDS[deed]()
'''


def perform(project, deeds, job="do"):
    """Run each deed and then an ordinary job, all on the one thread of one worker."""
    project.write(SOURCE, JOBS_THREADS=1)
    runs = {deed: getattr(project.app, job).enqueue(deed) for deed in deeds}
    worker = project.worker()
    for run in runs.values():
        run.wait(30)
    assert project.app.ordinary.enqueue().wait(30).result == "done"
    assert worker.terminate() == 0
    return runs


def assert_failed(runs, errors, attempts):
    for deed, error in errors.items():
        run = runs[deed]
        assert (deed, run.state, run.attempts) == (deed, "failed", attempts)
        assert error in run.error


def test_whatever_a_job_raises_is_recorded_and_retried(project):
    errors = {
        "sys.exit": "SystemExit: 3",
        "interrupt": "KeyboardInterrupt",
        "cancelled": "CancelledError",
        "recursion": "RecursionError",
        "unprintable": "Unprintable",
        "odd error text": r"ValueError: nul \x00 and half \ud83d",
        "huge error": "characters cut",
    }
    runs = perform(project, errors)

    assert_failed(runs, errors, attempts=2)
    for run in runs.values():
        assert len(run.error) < limits.ERROR_LENGTH + 50
        assert 0 < len(run.history()[-1].traceback) < limits.TRACEBACK_LENGTH + 50


def test_an_error_that_breaks_its_own_reporting_is_still_recorded(project):
    errors = {
        "odd attributes": "Response",
        "odd syntax error": "SyntaxError",
        "odd retry": "Throttled",
        "broken logging": "unloggable",
    }
    assert_failed(perform(project, errors), errors, attempts=2)


def test_a_result_that_cannot_be_stored_is_left_out_with_a_note(project):
    errors = {
        "object": "type object cannot be stored",
        "huge result": "over the limit of 1 MiB",
        "deep result": "nested more than 64 deep",
        "half a character": "surrogates not allowed",
        "huge number": "Cannot store the result",
    }
    for deed, run in perform(project, errors).items():
        assert (run.state, run.result) == ("succeeded", None)
        assert errors[deed] in run.messages()[-1].text


def test_odd_text_is_escaped_and_huge_output_is_cut_with_a_mark(each_project):
    odd, flood = perform(each_project, ["odd text", "flood"]).values()

    assert odd.result == "nul \0"
    logged, captured, typed = odd.messages()
    assert logged.text == captured.text == r"nul \x00 and half \ud83d"
    assert typed.data == {"text": "nul \0"}
    assert flood.state == "succeeded"
    mark, *kept = flood.messages()
    assert "20,001 earlier messages were dropped" in mark.text
    assert len(kept) == limits.MESSAGES_PER_RUN
    assert "characters cut" in kept[-1].text


def test_a_job_may_fork_and_its_children_behave_as_in_a_script(each_project):
    results = {"fork and return": 0, "fork and exit": 3, "terminate a child": -15, "pool": [1, 2]}
    results["SIGTERM in a fork"] = 0  # It has no handler.
    runs = perform(each_project, results)

    assert {deed: run.result for deed, run in runs.items()} == results
    assert len(each_project.notes("do")) == len(results)


def test_an_isolated_job_that_ends_its_process_harms_nothing_else(project):
    errors = {
        "os._exit": "exited with code 3",
        "sys.exit": "SystemExit: 3",
        "leave an orphan": "exited with code 4",
    }
    runs = perform(project, [*errors, "terminate a child"], job="do_apart")

    assert_failed(runs, errors, attempts=1)
    assert runs["terminate a child"].result == -15


def test_a_job_that_keeps_ending_its_worker_fails_and_the_others_succeed(project):
    project.write(SOURCE, JOBS_LEASE=1)
    before = project.app.ordinary.enqueue_many([()] * 20)
    culprit = project.app.do.enqueue("os._exit")
    after = project.app.ordinary.enqueue_many([()] * 20)

    for _ in range(5):
        assert project.worker().wait() == 3
    project.worker()

    assert culprit.wait(30).state == "failed"
    assert "crashed 5 times" in culprit.error
    assert {run.wait(30).state for run in [*before, *after]} == {"succeeded"}


RECEIVERS = """
    @jobs.job
    def numbered(number):
        return number

    @job_started.connect
    def troublesome(sender, run):
        if run.args == (0,):
            {trouble}

    @job_finished.connect
    def faithful(sender, run):
        note("finished", number=run.result)
"""


@pytest.mark.parametrize(
    ("trouble", "logged"),
    [
        ("raise ValueError('broken receiver')", "ValueError: broken receiver"),
        ("sys.exit('exiting receiver')", "SystemExit: exiting receiver"),
        ("wait_for('never')", "A receiver of job"),
    ],
    ids=["raises", "exits", "hangs"],
)
def test_a_bad_receiver_stops_no_run_no_later_signal_and_no_shutdown(project, trouble, logged):
    project.write(RECEIVERS.format(trouble=trouble))
    runs = project.app.numbered.enqueue_many([(number,) for number in range(10)])
    worker = project.worker()

    assert [run.wait(30).result for run in runs] == list(range(10))
    assert sorted(note.number for note in project.wait("finished", 10)) == list(range(10))
    assert logged in worker.output
    assert worker.terminate() == 0
