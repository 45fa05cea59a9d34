"""The state of the whole system in Prometheus's format. It needs the extra `metrics`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from werkzeug import Response

from flask_jobs.client.client import Client
from flask_jobs.model.runs import Tally
from flask_jobs.monitoring import stats
from flask_jobs.monitoring.health import Status, read_status
from flask_jobs.monitoring.problems import Fault

COUNT_CAP = 10_000


def exposition(client: Client) -> Response:
    reading = _Reading(read_status(client, COUNT_CAP), stats.finished_ever(client))
    return Response(generate_latest(reading), content_type="text/plain; version=0.0.4")


@dataclass(frozen=True)
class _Reading:
    status: Status
    total: Tally

    def collect(self) -> Iterator[Metric]:
        status = self.status
        finished = CounterMetricFamily(
            "flask_jobs_runs_finished", "Runs that have ever finished.", labels=["state"]
        )
        for state, count in self.total._asdict().items():
            finished.add_metric([state], count)
        yield finished
        counts = {str(stage): count for stage, count in status.counts.items()}
        yield _by("state", "runs", f"Stored runs, counted up to {COUNT_CAP}.", counts)
        depths = {queue.name: queue.depth for queue in status.queues}
        yield _by("queue", "queue_depth", f"Ready runs, counted up to {COUNT_CAP}.", depths)
        waits = {queue.name: queue.waiting for queue in status.queues}
        yield _by("queue", "queue_wait_seconds", "How long the front run has been ready.", waits)
        paused = {queue.name: queue.paused for queue in status.queues}
        yield _by("queue", "queue_paused", "1 if the queue is paused.", paused)
        yield _by(
            "name", "job_paused", "1 for each paused job.", dict.fromkeys(status.pauses.jobs, 1)
        )
        faults = {str(f): sum(p.fault is f for p in status.problems) for f in Fault}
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
