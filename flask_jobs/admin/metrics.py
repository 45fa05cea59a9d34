"""The state of the whole system in Prometheus's format. It needs the extra `metrics`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from werkzeug import Response

from flask_jobs.client.client import Client
from flask_jobs.model.stats import ENDINGS, Figures, Histogram
from flask_jobs.monitoring import gates, stats
from flask_jobs.monitoring.health import Status, read_status
from flask_jobs.monitoring.problems import Fault

COUNT_CAP = 10_000
_BOUNDS = (
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    0.5,
    1,
    2.5,
    5,
    10,
    30,
    60,
    150,
    300,
    600,
    1500,
    4000,
    15000,
)
_LABELS = ["job_name", "queue"]  # Prometheus keeps the label `job` for itself.


def exposition(client: Client) -> Response:
    reading = _Reading(
        read_status(client, COUNT_CAP),
        stats.finished_ever(client),
        stats.ever_by_job_and_queue(client),
        stats.last_successes(client, COUNT_CAP),
        Counter(pause.name for pause in gates.paused_keys(client, COUNT_CAP)),
    )
    return Response(generate_latest(reading), content_type="text/plain; version=0.0.4")


@dataclass(frozen=True)
class _Reading:
    status: Status
    total: Figures
    by_job: dict[tuple[str, str], Figures]
    last_successes: dict[str, float]
    paused_keys: Counter[str]

    def collect(self) -> Iterator[Metric]:
        yield from self._history()
        yield from self._present()

    def _history(self) -> Iterator[Metric]:
        yield _finished("runs_finished", [], {(): self.total})
        yield _finished("job_runs_finished", _LABELS, self.by_job)
        durations = {key: figures.duration for key, figures in self.by_job.items()}
        yield _histogram("run_duration_seconds", "How long a run's last attempt took.", durations)
        waits = {key: figures.wait for key, figures in self.by_job.items()}
        yield _histogram("run_wait_seconds", "How long it was due before it started.", waits)
        name, meaning = "schedule_last_success_timestamp_seconds", "When a run last succeeded."
        yield _by("schedule", name, meaning, self.last_successes)

    def _present(self) -> Iterator[Metric]:
        status = self.status
        counts = {str(stage): count for stage, count in status.counts.items()}
        yield _by("state", "runs", f"Stored runs, counted up to {COUNT_CAP}.", counts)
        depths = {queue.name: queue.depth for queue in status.queues}
        yield _by("queue", "queue_depth", f"Ready runs, counted up to {COUNT_CAP}.", depths)
        waits = {queue.name: queue.waiting for queue in status.queues}
        yield _by("queue", "queue_wait_seconds", "How long the front run has been ready.", waits)
        paused = {queue.name: queue.paused for queue in status.queues}
        yield _by("queue", "queue_paused", "1 if the queue is paused.", paused)
        yield _by(
            "job_name", "job_paused", "1 for each paused job.", dict.fromkeys(status.pauses.jobs, 1)
        )
        yield _by("job_name", "keys_paused", "How many keys of a job are paused.", self.paused_keys)
        found = [problem.fault for problem in status.problems]
        faults = {str(fault): found.count(fault) for fault in Fault}
        yield _by("fault", "problems", "Problems that the overview shows.", faults)
        for name, meaning, value in (
            ("healthy", "1 if work is getting done.", status.is_healthy),
            ("all_paused", "1 if all queues are paused.", status.pauses.everything),
            ("workers", "Live workers.", len(status.workers)),
            ("threads", "Threads of live workers.", sum(w.threads for w in status.workers)),
        ):
            yield GaugeMetricFamily(f"flask_jobs_{name}", meaning, value)


def _by(label: str, name: str, meaning: str, readings: Mapping[str, float]) -> Metric:
    gauge = GaugeMetricFamily(f"flask_jobs_{name}", meaning, labels=[label])
    for key, value in readings.items():
        gauge.add_metric([key], value)
    return gauge


def _finished(name: str, labels: list[str], readings: Mapping[Any, Figures]) -> Metric:
    meaning = "Runs that have ever finished."
    counter = CounterMetricFamily(f"flask_jobs_{name}", meaning, labels=[*labels, "state"])
    for key, figures in readings.items():
        for ending in ENDINGS:
            counter.add_metric([*key, ending.value], figures.ended[ending])
    return counter


def _histogram(name: str, meaning: str, readings: Mapping[tuple[str, str], Histogram]) -> Metric:
    histogram = HistogramMetricFamily(f"flask_jobs_{name}", meaning, labels=_LABELS)
    for key, times in readings.items():
        buckets = [(str(float(bound)), times.within(bound)) for bound in _BOUNDS]
        buckets.append(("+Inf", times.runs.total()))
        histogram.add_metric(key, buckets, sum(times.seconds.values()))
    return histogram
