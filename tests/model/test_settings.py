from datetime import timedelta

import pytest
from flask import Flask

from flask_jobs import InvalidValue, JobScheduler
from flask_jobs.model.settings import Settings


def test_text_from_the_environment_means_the_same_as_objects():
    typed = {
        "JOBS_MODE": " Request ",
        "JOBS_THREADS": " 8",
        "JOBS_TIMEZONE": "europe/berlin",
        "JOBS_QUEUES": "mail, reports,",
        "JOBS_LEASE": "2 Minutes",
        "JOBS_SHUTDOWN_TIMEOUT": "0",
        "JOBS_AUTO_MIGRATE": "False",
        "JOBS_DEFAULTS": '{"attempts": "3", "retry_in": "10s, 5m"}',
        "JOBS_SCHEDULES": '{"feed": {"every": "1h", "starting_at": "2:30 pm"}}',
        "JOBS_BASE_URL": "",
        "JOBS_PER_PAGE": "the app's own",
    }
    clean = {
        "JOBS_MODE": "request",
        "JOBS_THREADS": 8,
        "JOBS_TIMEZONE": "Europe/Berlin",
        "JOBS_QUEUES": ["mail", "reports"],
        "JOBS_LEASE": timedelta(minutes=2),
        "JOBS_SHUTDOWN_TIMEOUT": 0,
        "JOBS_AUTO_MIGRATE": False,
        "JOBS_DEFAULTS": {"attempts": 3, "retry_in": [10, 300]},
        "JOBS_SCHEDULES": {"feed": {"every": 3600, "starting_at": "14:30"}},
    }
    assert Settings.read(typed) == Settings.read(clean) != Settings.read({})


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("JOBS_DATABASE_URI", "sqlite:///a", "Did you mean 'JOBS_DATABASE_URL'"),
        ("JOBS_TIME_ZONE", "UTC", "Did you mean 'JOBS_TIMEZONE'"),
        ("JOBS_DEFAULTS", {"retries": 2}, "Did you mean 'attempts'"),
        ("JOBS_MODE", "sometimes", "'sometimes' is not one of 'timer'"),
        ("JOBS_THREADS", 0, "from 1 to"),
        ("JOBS_THREADS", True, "not a whole number"),
        ("JOBS_TIMEZONE", "Europe/Berln", "Europe/Berlin"),
        ("JOBS_LEASE", "10ms", "at least '1s'"),
        ("JOBS_MAX_POLL_INTERVAL", 0, "no time at all"),
        ("JOBS_AUTO_MIGRATE", "maybe", "neither true nor false"),
        ("JOBS_BASE_URL", "example.com", "https://example.com"),
        ("JOBS_QUEUES", 3, "not a list of names"),
        ("JOBS_DEFAULTS", {"atempts": 2}, "Did you mean 'attempts'"),
        ("JOBS_DEFAULTS", {"retry_in": "1,5s"}, "1,5s"),
        ("JOBS_SCHEDULES", {"feed": {"cron": "61 * * * *"}}, "feed: cron: "),
        ("JOBS_SCHEDULES", {"feed": {"cron": "@daily", "every": "1h"}}, "not both"),
        ("JOBS_SCHEDULES", ["feed"], "not a mapping"),
        ("JOBS_DATABASE_URL", "mysql://db/shop", "not a SQLite or PostgreSQL URL"),
    ],
)
def test_a_bad_value_stops_init_app_naming_its_key(key, value, cause):
    app = Flask("shop")
    app.config[key] = value
    with pytest.raises(InvalidValue) as error:
        JobScheduler(app)
    assert str(error.value).startswith(f"{key}: ")
    assert cause in str(error.value)
