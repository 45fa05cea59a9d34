"""Times and counts in words, and the chart's axis."""

from datetime import UTC, datetime, timedelta

import pytest

from flask_jobs.admin import chart
from flask_jobs.monitoring import formatting


@pytest.mark.parametrize(
    ("seconds", "words"),
    [
        (0, "<1 ms"),
        (0.25, "250 ms"),
        (0.9999, "1 s"),
        (10.04, "10 s"),
        (59.99, "1m"),
        (3725, "1h 2m"),
    ],
)
def test_a_span_is_rounded_to_what_a_reader_needs(seconds, words):
    assert formatting.span(seconds) == words


@pytest.mark.parametrize(("minutes", "words"), [(-90, "1h ago"), (125.5, "in 2h 5m")])
def test_a_time_is_told_from_now(minutes, words):
    assert (
        formatting.relative((datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()) == words
    )


def test_the_axis_holds_the_highest_bar_and_has_a_whole_middle():
    for highest in (*range(1200), 999_999, 10**9):
        top = chart.axis_top(highest)
        assert highest <= top <= max(2 * highest, 2)
        assert top % 2 == 0
