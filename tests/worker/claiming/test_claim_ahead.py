import pytest

from flask_jobs.execution.claim import Claim
from flask_jobs.model.runs import Ending, Outcome
from flask_jobs.worker.claiming.capacity import QuickJobs


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("seconds", "options", "claimed"),
    [
        (0.0009, {}, 9),
        (0.001, {}, 1),
        (0.005, {}, 1),
        (0.0001, {"rerun_interrupted": False}, 1),
        (0.0001, {"rate": "50/s"}, 1),
        (0.0001, {"concurrency": 5}, 4),
    ],
)
def test_only_a_job_that_takes_under_a_millisecond_and_may_repeat_is_claimed_ahead(
    jobs, shop, claim, seconds, options, claimed
):
    jobs.job(repr, **options).enqueue_many([(number,) for number in range(10)])
    first = Claim(shop.extensions["jobs"], *claim(1))
    first.outcome = Outcome(first.run, Ending.SUCCEEDED, seconds=seconds)
    quick_jobs = QuickJobs()
    quick_jobs.learn(first)
    assert len(claim(1, ahead=quick_jobs.ahead([], 1))) == claimed


@pytest.mark.sqlite_only
def test_a_job_with_large_arguments_is_not_claimed_ahead(jobs, shop, claim):
    jobs.job(len).enqueue_many([("x" * 100_000,)] * 5)
    first = Claim(shop.extensions["jobs"], *claim(1))
    first.outcome = Outcome(first.run, Ending.SUCCEEDED, seconds=0.0001)
    quick_jobs = QuickJobs()
    quick_jobs.learn(first)
    assert len(claim(1, ahead=quick_jobs.ahead([], 1))) == 1
