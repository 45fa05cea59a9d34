"""The first page: what is wrong, what is going on, and what comes next."""

from dataclasses import asdict
from typing import Any

from werkzeug import Response

from flask_jobs.admin import requests, responses
from flask_jobs.client.runs import Runs
from flask_jobs.model.limits import COUNT_CAP
from flask_jobs.model.runs import Stage
from flask_jobs.model.stats import PERIODS
from flask_jobs.monitoring import stats
from flask_jobs.monitoring.health import read_status
from flask_jobs.monitoring.problems import Problem
from flask_jobs.monitoring.safe_values import plain
from flask_jobs.monitoring.serializers import Presenter, pauses_data, series_data

_LISTED = 5


def overview() -> Response:
    client = requests.current_client()
    presenter = Presenter(client)
    period = requests.period()
    status = read_status(client, COUNT_CAP)
    present = presenter.schedule if requests.wants_json() else presenter.schedule_in_brief
    running = (
        Runs(client).list(state="running", limit=_LISTED) if status.counts[Stage.RUNNING] else []
    )
    data = {
        "healthy": status.is_healthy,
        "problems": [problem_data(problem) for problem in status.problems],
        "mode": status.mode,
        "workers": len(status.workers),
        "counts": status.counts,
        "count_cap": COUNT_CAP,
        "period": period,
        "series": series_data(stats.over_time(client, PERIODS[period])),
        "queues": [asdict(queue) for queue in status.queues],
        "paused": pauses_data(status.pauses),
        "running": [presenter.run(run) for run in running],
        "next": [present(schedule) for schedule in stats.soonest_schedules(client, _LISTED)],
    }
    return responses.show("overview.html", data, pauses=status.pauses.describe())


def problem_data(problem: Problem) -> dict[str, Any]:
    return asdict(problem) | {"text": plain(problem.text), "is_outage": problem.is_outage}
