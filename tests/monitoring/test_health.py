from flask_jobs.monitoring.health import read_status
from flask_jobs.worker.heartbeat import Heartbeat


def test_an_app_that_never_imported_its_jobs_is_told_so(jobs, shop):
    client = shop.extensions["jobs"]
    Heartbeat(client, "worker", 4).beat()
    assert [problem.text for problem in read_status(client).problems] == ["No jobs are registered."]
    jobs.job(repr)
    assert read_status(client).problems == []
