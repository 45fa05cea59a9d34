"""Annotations that cannot be evaluated where they stand, as on each version of Python."""

import sys
import types
from textwrap import dedent

import pytest

pytestmark = pytest.mark.sqlite_only

IMPORTS = """
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple, NotRequired, TypedDict
from flask_jobs import current_run
if TYPE_CHECKING:
    from elsewhere import Missing
"""


@pytest.fixture
def load(jobs, monkeypatch):
    """`load(source)` imports a module whose annotations are unquoted, and evaluated late."""

    def load(source):
        monkeypatch.setitem(sys.modules, "late", module := types.ModuleType("late"))
        module.jobs = jobs
        future = "" if sys.version_info >= (3, 14) else "from __future__ import annotations"
        exec(future + IMPORTS + dedent(source), vars(module))
        return module

    return load


def test_a_job_may_name_a_later_class_and_what_only_a_type_checker_imports(load, drain):
    late = load("""
        @jobs.job
        def price(lines: list[Line], shop: Missing | None = None) -> Line | None:
            return Line(2 * lines[0].cents)

        @dataclass
        class Line:
            cents: int
    """)
    run = late.price.enqueue([late.Line(4)], shop="north")
    drain()
    assert run.refresh().result == late.Line(8)


def test_a_step_keeps_its_return_type_beside_a_parameter_that_cannot_be_resolved(load, drain):
    late = load("""
        def fetch(shop: Missing) -> Line:
            return Line(4)

        @jobs.job
        def price():
            return current_run.step("fetch", fetch, "north").cents

        @dataclass
        class Line:
            cents: int
    """)
    run = late.price.enqueue()
    drain()
    assert run.refresh().result == 4
