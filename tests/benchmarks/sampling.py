"""Takes the samples of measures, so that no case is favoured by when it runs."""

import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

from tests.benchmarks.lab import Sample
from tests.benchmarks.table import number


def sample_all(lab, measures, repeats):
    """Yield each measure with its samples, or with None if one of them failed."""
    for measure in measures:
        if not measure.mostly_waits:
            turns = _turns(measure, repeats)
            yield measure, _gather(measure, (_take(lab, measure, case) for case in turns))

    waiting = [measure for measure in measures if measure.mostly_waits]
    with ThreadPoolExecutor(sum(len(m.cases) for m in waiting) * repeats or 1) as threads:
        started = [[threads.submit(_take, lab, m, c) for c in _turns(m, repeats)] for m in waiting]
        for measure, futures in zip(waiting, started, strict=True):
            yield measure, _gather(measure, (future.result() for future in futures))


def _turns(measure, repeats):
    """Every case in turn, with the order reversed on every other repeat."""
    cases = list(measure.cases)
    return [case for repeat in range(repeats) for case in cases[:: -1 if repeat % 2 else 1]]


def _take(lab, measure, case):
    began = time.monotonic()
    with Sample(lab) as sample:
        figures = measure.cases[case](sample)
    shown = ", ".join(f"{name} {number(found)}" for name, found in figures.items())
    sys.stderr.write(f"  {measure.name}, {case}: {shown} ({time.monotonic() - began:.1f} s)\n")
    return case, figures


def _gather(measure, taken):
    samples = {case: [] for case in measure.cases}
    try:
        for case, figures in taken:
            samples[case].append(figures)
    except Exception:  # noqa: BLE001  It is shown, and the other measures are still worth having.
        sys.stderr.write(f"{measure.name} failed:\n{traceback.format_exc()}")
        return None
    return samples
