"""The blueprint: every route, and the hooks that all of them pass through."""

from collections.abc import Callable
from functools import partial
from typing import Any

from flask import Blueprint

from flask_jobs.admin import auth, csrf, errors, requests, responses
from flask_jobs.admin.views import access, commands, jobs, probes, queues, runs, schedules, system
from flask_jobs.model.errors import JobsError

_RUN_COMMAND = "<any(retry, cancel, discard):command>"
_SCHEDULE_COMMAND = "<any(pause, resume, run, reset, delete):command>"

_Route = tuple[str, str, Callable[..., Any]]

_WITH_JSON: list[_Route] = [
    ("GET", "/", system.overview),
    ("GET", "/runs", runs.runs),
    ("GET", "/failures", runs.failures),
    ("GET", f"/runs/all/{_RUN_COMMAND}", commands.confirm_all),
    ("POST", f"/runs/all/{_RUN_COMMAND}", commands.steer_all),
    ("GET", "/runs/all/notify", commands.confirm_notify_all),
    ("POST", "/runs/all/notify", commands.notify_all),
    ("GET", "/runs/<run_id>", runs.run),
    ("GET", "/runs/<run_id>/retry", commands.confirm_retry_from),
    ("POST", f"/runs/<run_id>/{_RUN_COMMAND}", commands.steer_run),
    ("POST", "/runs/<run_id>/notify", commands.notify),
    ("POST", "/runs/<run_id>/end-wait", commands.end_wait),
    ("GET", "/jobs", jobs.jobs),
    ("GET", "/jobs/<job_name>", jobs.job),
    ("GET", "/queues", queues.queues),
    ("POST", "/queues/<any(pause, resume):command>", queues.steer_queues),
    ("GET", "/schedules", schedules.schedules),
    ("GET", "/schedules/<schedule_name>", schedules.schedule),
    ("POST", f"/schedules/<schedule_name>/{_SCHEDULE_COMMAND}", schedules.steer_schedule),
    ("GET", "/schedules/<schedule_name>/backfill", schedules.confirm_backfill),
    ("POST", "/schedules/<schedule_name>/backfill", schedules.backfill),
    ("GET", "/workers", system.workers),
    ("POST", "/mode", system.switch_mode),
    ("GET", "/config", system.config),
    ("POST", "/config/encrypt", system.encrypt_section),
]
"""Each of these is served twice: as a page, and as JSON under /api."""

_OTHER_ROUTES: list[_Route] = [
    ("GET", "/new-schedule", schedules.new_schedule),
    ("POST", "/new-schedule", schedules.submit_new_schedule),
    ("POST", "/schedules/<schedule_name>", schedules.submit_schedule),
    ("POST", "/api/schedules/<schedule_name>", schedules.api_save_schedule),
    ("POST", "/jobs/<job_name>", jobs.submit_run),
    ("POST", "/api/runs", jobs.api_enqueue),
    ("GET", "/api/csrf", access.api_csrf),
    ("GET", "/assets/<filename>", access.asset),
    ("GET", "/enter", access.enter),
    ("POST", "/leave", access.leave),
    ("GET", "/status/<token>", probes.run_status),
    ("GET", "/health", probes.health),
    ("GET", "/metrics", probes.metrics),
    ("GET POST", "/tick", probes.tick),
]


class AdminBlueprint(Blueprint):
    """`jobs.blueprint`. A route is closed unless `auth` names another way in for it."""

    def __init__(self) -> None:
        super().__init__("jobs", __name__, url_prefix="/admin/jobs")
        add = partial(self.add_url_rule, provide_automatic_options=False)
        for methods, rule, view in (*_WITH_JSON, *_OTHER_ROUTES):
            add(rule, view.__name__, view, methods=methods.split())
        for methods, rule, view in _WITH_JSON:
            add(f"/api{rule}", f"api_{view.__name__}", view, methods=methods.split())

        self.url_defaults(requests.escape_names)
        self.url_value_preprocessor(self._prepare)
        self.before_request(auth.check)
        self.before_request(responses.answer_repeat)
        self.after_request(responses.finish)
        for kind in (errors.RequestError, JobsError, 413):
            self.register_error_handler(kind, errors.explain)

    def _prepare(self, endpoint: str | None, arguments: dict[str, Any] | None) -> None:
        """Runs ahead of the app's `before_request` hooks, which may read the body or check it."""
        requests.limit_size()
        requests.unescape_names(arguments or {})
        csrf.take_over(self)
