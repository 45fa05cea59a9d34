"""Keeps the latest samples of each measure, and writes the docs' tables and chart from them."""

import json
from collections import defaultdict

from tests.benchmarks import chart, table

_IMAGE = "![Speed of Flask-Jobs as a multiple of each peer's](images/performance.svg)"


def publish(root, sections, new, machine, flush):
    """`new` has samples by the name of their measure. The other measures keep their last ones."""
    store = root / "tests/benchmarks/results.json"
    kept = json.loads(store.read_text("utf-8")) if store.exists() else {}
    for name, samples in new.items():
        kept[name] = {"machine": machine, "flush": flush, "samples": samples}
    measures = [measure for section in sections.values() for measure in section]
    # Samples of cases that have since been renamed no longer fit their rows.
    known = [m for m in measures if m.name in kept and kept[m.name]["samples"].keys() == {*m.cases}]
    kept = {measure.name: kept[measure.name] for measure in known}
    store.write_text(json.dumps(kept, indent=1) + "\n", "utf-8")

    results = [(measure, kept[measure.name]["samples"]) for measure in known]
    headlines = [table.render(pair for pair in table.rows_of(results) if pair[0].is_headline)]
    if bars := chart.bars_of(results):
        (root / "docs/images").mkdir(exist_ok=True)
        (root / "docs/images/performance.svg").write_text(chart.draw(bars), "utf-8")
        headlines.append(_IMAGE)
    _fill(root / "docs/performance.md", [*headlines, *_machine_lines(kept)])
    _fill(root / "tests/benchmarks/README.md", _sections(sections, results))


def _sections(sections, results):
    """A heading and a table for each, with the rows that are not headlines."""
    for title, measures in sections.items():
        rows = table.rows_of(result for result in results if result[0] in measures)
        yield f"### {title}"
        yield table.render((row, samples) for row, samples in rows if not row.is_headline)


def _fill(page, blocks):
    """Put `blocks` between the page's two comments."""
    start, end = "<!-- results: start -->", "<!-- results: end -->"
    before, rest = page.read_text("utf-8").split(start)
    page.write_text("\n\n".join([before + start, *blocks, end + rest.split(end)[1]]), "utf-8")


def _machine_lines(kept):
    by_machine = defaultdict(dict)
    for name, entry in kept.items():
        by_machine[entry["machine"]][name] = entry
    for machine, entries in by_machine.items():
        which = f" ({', '.join(f'`{name}`' for name in entries)})" if len(by_machine) > 1 else ""
        flush = _span(float(f"{entry['flush']:.2g}") for entry in entries.values())
        repeats = _span(len(s) for entry in entries.values() for s in entry["samples"].values())
        yield f"Machine{which}: {machine}. A disk flush took {flush} ms. Repeats: {repeats}."


def _span(numbers):
    low, *others = sorted(set(numbers))
    return f"{low:g} to {others[-1]:g}" if others else f"{low:g}"
