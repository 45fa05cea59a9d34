"""The first page: what is wrong, what is going on, and what comes next."""

from werkzeug import Response

from flask_jobs.admin import requests, responses
from flask_jobs.monitoring import reports


def overview() -> Response:
    report = reports.overview(requests.current_client(), requests.period())
    return responses.show("overview.html", report)
