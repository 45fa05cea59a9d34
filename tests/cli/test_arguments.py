from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import IntEnum
from pathlib import Path
from typing import Annotated, Literal
from uuid import UUID

import pytest


class Size(IntEnum):
    SMALL = 1
    LARGE = 2


@dataclass
class Box:
    size: Size
    due: date


def declare(jobs, annotation):
    def take(value): ...

    if annotation is not ...:
        take.__annotations__["value"] = annotation
    jobs.job(take)


@pytest.mark.parametrize(
    ("annotation", "text", "expected"),
    [
        (int, " 42 ", 42),
        (str, "007", "007"),
        (str, "[1]", "[1]"),
        (bool, "No", False),
        (float, "1.5", 1.5),
        (Decimal, "1.10", Decimal("1.10")),
        (date, "2030-01-31", date(2030, 1, 31)),
        (datetime, "2030-01-31T09:00Z", datetime(2030, 1, 31, 9, tzinfo=UTC)),
        (timedelta, "1h 30m", timedelta(minutes=90)),
        (Path, "a/b.csv", Path("a/b.csv")),
        (UUID, str(UUID(int=7)), UUID(int=7)),
        (bytes, "aGV5", b"hey"),
        (int | None, "null", None),
        (str | None, "none of them", "none of them"),
        (Literal["a", 2], "2", 2),
        (Annotated[int, "an id"], "3", 3),
        ("date | None", "2030-01-31", date(2030, 1, 31)),
        ("OnlyForTypeCheckers", "5", "5"),
        (list[date], '["2030-01-31"]', [date(2030, 1, 31)]),
        (list[str | None], '["null", null]', ["null", None]),
        (tuple[int, str], '[1, "a"]', (1, "a")),
        (set[int], "[1, 2]", {1, 2}),
        (dict[str, Decimal], '{"tea": "1.10"}', {"tea": Decimal("1.10")}),
        (list[timedelta], '["90s"]', [timedelta(seconds=90)]),
        (Size, "2", Size.LARGE),
        (Size, " large", Size.LARGE),
        (Box | None, '{"size": 1, "due": "2030-01-31"}', Box(Size.SMALL, date(2030, 1, 31))),
        (..., "007", "007"),
        (..., '{"id": 1}', {"id": 1}),
    ],
)
def test_a_value_gets_the_type_that_its_annotation_names(jobs, cli, annotation, text, expected):
    declare(jobs, annotation)

    [value] = jobs.runs.get(cli(["enqueue", "take", text]).stdout).args

    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("annotation", "words", "message"),
    [
        (int, ["1.5"], "value: '1.5' does not fit: input should be a valid integer"),
        (Decimal, ["1,5"], "valid decimal"),
        (float, ["nan"], "not a finite number"),
        (date, ["01/02/2030"], "is not a date, such as 2030-01-31"),
        (list[int], ['["x"]'], "0: input should be a valid integer"),
        (tuple[int, int], ["[1]"], "1: field required"),
        (datetime, ["2030"], "is not a date and time"),
        (Size, ["huge"], "should be 1 or 2"),
        (Box, ['{"size": 1}'], "due: field required"),
        (int, [], "missing a required argument"),
        (int, ["1", "2"], "too many"),
        (int, ["valeu=1"], "Did you mean 'value'?"),
        (int, ["value=1", "value=2"], "given twice"),
    ],
)
def test_a_call_that_does_not_fit_is_refused(jobs, cli, annotation, words, message):
    declare(jobs, annotation)

    assert message in cli(["enqueue", "take", *words], code=2).stderr
    assert jobs.runs.list() == []


def test_keywords_defaults_and_starred_parameters_are_typed_too(jobs, cli):
    @jobs.job
    def report(url: str, *ids: int, limit=10, **flags: bool): ...

    run = jobs.runs.get(cli("enqueue report /a?b=c 1 2 limit=5 draft=yes").stdout)

    assert (run.args, run.kwargs) == (("/a?b=c", 1, 2), {"limit": 5, "draft": True})


def test_from_json_types_a_job_without_annotations(jobs, cli):
    declare(jobs, ...)

    assert jobs.runs.get(cli("enqueue take --from-json -- -42").stdout).args == (-42,)


def test_a_schedules_json_arguments_are_typed_too(jobs, cli):
    @jobs.job
    def ship(box: Box, on: date, count: int): ...

    save = ["schedule", "daily", "--job=ship", "--every=1d", "--args"]
    box = '{"size": 2, "due": "2030-01-31"}'

    assert "'count' does not fit" in cli([*save, f'[{box}, "2030-02-01", "many"]'], code=2).stderr
    cli([*save, f'[{box}, "2030-02-01", "3"]'])

    expected = (Box(Size.LARGE, date(2030, 1, 31)), date(2030, 2, 1), 3)
    assert jobs.schedules.run_now("daily").args == expected
