"""Lays out results as a table, in Markdown that also reads well in a terminal."""

from statistics import median

from tests.benchmarks.model import values

TIMES = "\N{MULTIPLICATION SIGN}"
_HEADINGS = ("Measure", "Flask-Jobs", "Compared with", "Result", "Target", "Met")


def number(value):
    """Three significant digits, or all the whole ones."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{round(value, 3):.3g}"


def rows_of(results):
    """`results` are pairs of a measure and its samples."""
    return [(row, samples) for measure, samples in results for row in measure.rows]


def render(rows, *, aligned=False):
    """`rows` are pairs of a row and the samples of its measure."""
    lines = [_HEADINGS, ["---"] * len(_HEADINGS)]
    lines += [_cells(row, samples) for row, samples in rows]
    widths = [max(map(len, column)) if aligned else 0 for column in zip(*lines, strict=True)]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def verdict(row, samples):
    """Whether the row's target is met, or None if it has none."""
    return row.target and row.target.is_met(row.outcome(samples))


def _cells(row, samples):
    unit = TIMES if row.other and not row.by_excess else _spaced(row.unit)
    outcome = row.outcome(samples)
    return (
        row.label,
        _summary(values(samples, row.ours), row.unit),
        f"{row.other.case}: {_summary(values(samples, row.other), row.unit)}" if row.other else "",
        f"{'+' * (row.by_excess and outcome > 0)}{number(outcome)}{unit}" if row.other else "",
        f"{row.target.words}{unit}" if row.target else "",
        {True: "yes", False: "**no**", None: ""}[verdict(row, samples)],
    )


def _summary(found, unit):
    spread = f" ({number(min(found))} to {number(max(found))})" if len(found) > 1 else ""
    return f"{number(median(found))}{_spaced(unit)}{spread}"


def _spaced(unit):
    return unit if unit == "%" else f" {unit}"
