"""Messages reach a consumer in another process than their sender's."""

import pytest

CONSUMERS = """
    @jobs.consumer("serial", concurrency=1)
    def in_order(message):
        note("serial", message=message, step="begin")
        time.sleep(0.005)
        note("serial", message=message, step="end")

    @jobs.consumer("thumbnails", retry_in=0)
    def resize(message):
        note("resize", message=message)
        if not os.path.exists("mended.open"):
            raise OSError("not an image")

    @scheduler_started.connect_via(app)
    def started(sender):
        note("started")
"""


@pytest.fixture
def queues(each_project):
    """A project whose `app` knows nothing of the consumers, which are in `consumers`."""
    each_project.write(CONSUMERS, module="consumers")
    each_project.write()
    return each_project


def start_consumers(project, count):
    for _ in range(count):
        project.worker(module="consumers")
    project.wait("started", count)


@pytest.mark.sqlite_only
def test_a_serial_queue_is_worked_in_order_and_one_at_a_time(queues):
    start_consumers(queues, 2)
    for number in range(30):
        queues.jobs.send("serial", number)
    steps = [(note.message, note.step) for note in queues.wait("serial", 60)]
    assert steps == [(number, step) for number in range(30) for step in ("begin", "end")]


@pytest.mark.sqlite_only
def test_a_message_that_fails_five_times_is_kept_to_be_retried_or_discarded(queues):
    first, second = (queues.jobs.send("thumbnails", {"file": name}) for name in "ab")
    start_consumers(queues, 1)
    for run in (first, second):
        assert (run.wait(30).state, run.attempts) == ("failed", 5)
        assert run.error == "OSError: not an image"
    assert queues.jobs.runs.list(queue="thumbnails", state="failed") == [second, first]
    queues.open("mended")
    assert first.retry()
    assert second.discard()
    assert first.wait(30).state == "succeeded"
    assert queues.jobs.runs.list(queue="thumbnails") == [first]
    assert len(queues.notes("resize", message={"file": "a"})) == 6
