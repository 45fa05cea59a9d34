"""Scheduled and background jobs that live inside a Flask app."""

from flask_jobs.client.details import Attempt, Message, Progress, Step
from flask_jobs.client.job import Job, Prepared
from flask_jobs.client.queues import Queue
from flask_jobs.client.run import NameInUse, Run
from flask_jobs.execution.current_run import current_run
from flask_jobs.execution.workflows.children import Gathered
from flask_jobs.extension import JobScheduler
from flask_jobs.model.errors import (
    Cancelled,
    DatabaseError,
    Fail,
    InvalidArguments,
    InvalidValue,
    JobsError,
    NotFound,
    Retry,
    RunFailed,
    Snooze,
    StepFailed,
)
from flask_jobs.model.run_limits import Limit
from flask_jobs.model.runs import Ending, State
from flask_jobs.monitoring.problems import Health, Problem
from flask_jobs.schedules.schedule import Schedule
from flask_jobs.secrets import ConfigError, load_config, load_env
from flask_jobs.signals import (
    event_emitted,
    health_changed,
    job_cancelled,
    job_enqueued,
    job_failed,
    job_finished,
    job_message,
    job_progressed,
    job_retrying,
    job_started,
    job_succeeded,
    scheduler_started,
    scheduler_stopping,
    slot_skipped,
)
from flask_jobs.timing import Cron, Trigger

__all__ = [
    "Attempt",
    "Cancelled",
    "ConfigError",
    "Cron",
    "DatabaseError",
    "Ending",
    "Fail",
    "Gathered",
    "Health",
    "InvalidArguments",
    "InvalidValue",
    "Job",
    "JobScheduler",
    "JobsError",
    "Limit",
    "Message",
    "NameInUse",
    "NotFound",
    "Prepared",
    "Problem",
    "Progress",
    "Queue",
    "Retry",
    "Run",
    "RunFailed",
    "Schedule",
    "Snooze",
    "State",
    "Step",
    "StepFailed",
    "Trigger",
    "current_run",
    "event_emitted",
    "health_changed",
    "job_cancelled",
    "job_enqueued",
    "job_failed",
    "job_finished",
    "job_message",
    "job_progressed",
    "job_retrying",
    "job_started",
    "job_succeeded",
    "load_config",
    "load_env",
    "scheduler_started",
    "scheduler_stopping",
    "slot_skipped",
]
