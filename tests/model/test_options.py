"""Each option is declared once. What type checkers need repeated must agree with that."""

import re
from datetime import UTC, date, datetime, time, timedelta
from uuid import uuid4
from zoneinfo import ZoneInfo

import pytest

from flask_jobs.client.run_options import RUN_OPTIONS, RunKeywords
from flask_jobs.model.options import JOB_IDENTITY, JOB_OPTIONS, JobKeywords
from flask_jobs.model.schedule_fields import ScheduleChanges, ScheduleKeywords
from flask_jobs.model.schedules import SCHEDULE_FIELDS, SCHEDULE_OPTIONS
from flask_jobs.model.values import hints

pytestmark = pytest.mark.sqlite_only

OF_EVERY_DECORATOR = JOB_IDENTITY | JOB_OPTIONS
KEYWORDS = [
    (JobKeywords, OF_EVERY_DECORATOR),
    (RunKeywords, RUN_OPTIONS),
    (ScheduleChanges, SCHEDULE_FIELDS),
]
SAMPLES = [
    5,
    True,
    1.5,
    timedelta(1),
    date(2030, 1, 31),
    datetime.now(UTC),
    time(2),
    uuid4(),
    ZoneInfo("UTC"),
]


@pytest.mark.parametrize(("keywords", "options"), KEYWORDS)
def test_type_checkers_know_exactly_the_options_that_exist(keywords, options):
    assert keywords.__annotations__.keys() == options.keys()


def test_type_checkers_know_exactly_the_options_of_a_schedules_decorator():
    known = {"schedule_name", *OF_EVERY_DECORATOR, *SCHEDULE_OPTIONS}
    assert ScheduleKeywords.__annotations__.keys() == known


@pytest.mark.parametrize(("keywords", "options"), KEYWORDS)
def test_each_type_that_a_type_checker_allows_is_accepted(keywords, options):
    allowed = [
        (name, sample)
        for name, hint in keywords.__annotations__.items()
        for sample in SAMPLES
        if type(sample) in hints.choices_of(hint)
    ]
    assert len(allowed) > 10
    assert [name for name, sample in allowed if options[name](sample) is None] == []


def test_the_form_and_the_commands_offer_what_is_declared_for_them(jobs, shop):
    shop.register_blueprint(jobs.blueprint)
    jobs.admin_guard(lambda: True)
    page = shop.test_client().get("/admin/jobs/new-schedule").text
    inputs = set(re.findall(r' name="(\w+)"', page))
    assert inputs & SCHEDULE_FIELDS.keys() == {n for n, o in SCHEDULE_FIELDS.items() if o.label}

    for command, options in [("enqueue", RUN_OPTIONS), ("schedule", SCHEDULE_FIELDS)]:
        offered = {
            param.name for param in shop.cli.commands["jobs"].get_command(None, command).params
        }
        assert offered & options.keys() == {name for name, o in options.items() if o.help}
