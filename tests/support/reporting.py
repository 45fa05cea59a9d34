"""A pytest plugin: skips for missing programs, none in CI, and child output on failure."""

import os

import pytest

from tests.support.programs import MissingProgram


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and call.excinfo.errisinstance(MissingProgram):
        path, line, _ = item.location
        report.outcome = "skipped"
        report.longrepr = (path, line + 1, str(call.excinfo.value))
    _refuse_skip_in_ci(report)
    if report.failed:
        for process in getattr(item, "spawned_processes", []):
            report.sections.append((" ".join(process.command), process.output[-20_000:]))
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    report = yield
    _refuse_skip_in_ci(report)
    return report


def _refuse_skip_in_ci(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped in CI. {report.longrepr[2]}"
