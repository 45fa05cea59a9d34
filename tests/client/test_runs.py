import copy
import pickle

import pytest

from flask_jobs import Fail, InvalidValue, NameInUse, NotFound, Retry


@pytest.fixture
def work(jobs):
    @jobs.job
    def work(ok=True):
        if not ok:
            raise Fail("as asked")

    return work


@pytest.mark.sqlite_only
def test_lists_are_filtered_newest_first_and_paged(jobs, work, drain):
    done, failed = work.enqueue(), work.using(category="mail").enqueue(False)
    drain()
    ready, later = work.using(queue="slow").enqueue(), jobs.job(repr).using(delay="1h").enqueue(1)

    assert jobs.runs.list() == [later, ready, failed, done]
    assert jobs.runs.list(state="Queued") == [later, ready]
    assert jobs.runs.list(state="later") == jobs.runs.list(job="repr") == [later]
    assert jobs.runs.list(job=work, state="failed") == jobs.runs.list(category="mail") == [failed]
    assert jobs.runs.list(queue="slow") == [ready]
    assert jobs.runs.list(queue="default", limit=2) == [later, failed]
    assert jobs.runs.list(before=ready, limit=1) == jobs.runs.list(before=ready.id)[:1] == [failed]
    with pytest.raises(InvalidValue, match="'done' is not one of"):
        jobs.runs.list(state="done")


@pytest.mark.sqlite_only
@pytest.mark.parametrize("text", [None, "", " ", "nope", "' OR 1=1 --", "\0", "\ud800", "x" * 5000])
def test_looking_up_any_text_or_none_finds_nothing(jobs, shop, work, text):
    work.using(name="a name").enqueue()
    assert jobs.runs.get(text) is jobs.runs.find(text) is jobs.schedules.get(text) is None


@pytest.mark.sqlite_only
def test_looking_up_what_is_not_text_is_refused(jobs, shop):
    for look_up in (jobs.runs.get, jobs.runs.find, jobs.schedules.get, jobs.schedules.pause):
        with pytest.raises(InvalidValue, match="42 is not text"):
            look_up(42)


@pytest.mark.sqlite_only
def test_a_state_and_an_id_are_read_in_any_case_and_with_spaces(jobs, shop, work):
    first, second = work.enqueue(), work.enqueue()
    typed = f" {second.id.upper()} "
    assert jobs.runs.get(typed) == second
    assert jobs.runs.list(state=" QUEUED ", before=typed) == [first]
    assert jobs.runs.cancel_all(state="Ready ") == 2


@pytest.mark.sqlite_only
def test_waiting_gives_up_at_its_timeout(shop, work):
    with pytest.raises(TimeoutError, match="still queued"):
        work.enqueue().wait(timeout="20ms")


@pytest.mark.sqlite_only
def test_a_waiting_run_is_cancelled_once_and_can_be_retried(work, drain):
    run = work.enqueue()
    assert (run.cancel(), run.state, run.cancel()) == (True, "cancelled", False)
    drain()
    assert run.refresh().attempts == 0
    assert (run.retry(), run.state, run.retry()) == (True, "queued", False)
    drain()
    assert (run.wait().state, run.retry()) == ("succeeded", False)


@pytest.mark.sqlite_only
def test_a_retry_cannot_take_a_name_that_is_now_anothers(work, drain):
    first = work.using(name="import").enqueue(False)
    drain()
    second = work.using(name="import").enqueue()
    with pytest.raises(NameInUse) as error:
        first.retry()
    assert error.value.run == second


@pytest.mark.sqlite_only
def test_only_a_finished_run_can_be_discarded(work, drain):
    run = work.enqueue(False)
    assert not run.discard()
    drain()
    assert run.discard()
    assert run.history() == []
    with pytest.raises(NotFound, match="pruned or discarded"):
        run.refresh()


def test_bulk_commands_reach_all_that_match_and_nothing_else(jobs, work, drain):
    work.enqueue_many([(False,)] * 3 + [(True,)])
    drain()
    work.using(queue="bulk").enqueue_many([()] * 450)

    assert jobs.runs.cancel_all(queue="bulk") == 450
    assert jobs.runs.retry_all() == 3
    assert jobs.runs.retry_all(state="succeeded") == 0
    assert jobs.runs.discard_all(job=work) == 451
    assert [run.state for run in jobs.runs.list()] == ["queued"] * 3


@pytest.mark.sqlite_only
@pytest.mark.parametrize("limit", [-1, 0, "x", None, 10**30])
def test_a_bad_limit_on_messages_is_refused(shop, work, limit):
    with pytest.raises(InvalidValue, match=r"limit: .* not a whole number"):
        work.enqueue().messages(limit=limit)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("duplicate", [copy.copy, lambda error: pickle.loads(pickle.dumps(error))])
def test_errors_can_be_copied_and_sent_to_another_process(shop, work, duplicate):
    holder = work.using(name="import").enqueue()
    for error in (NameInUse(holder), InvalidValue("every", "no."), NotFound("x"), Retry(after=5)):
        twin = duplicate(error)
        assert (type(twin), str(twin), vars(twin)) == (type(error), str(error), vars(error))
    assert duplicate(NameInUse(holder)).run.cancel()
