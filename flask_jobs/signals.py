"""The signals that Flask-Jobs sends. The sender is always the real app object."""

from blinker import Namespace

_signals = Namespace()

job_enqueued = _signals.signal("job-enqueued", "A run was stored. Sent with `run`.")
job_started = _signals.signal("job-started", "An attempt began. Sent with `run`.")
job_progressed = _signals.signal("job-progressed", "Progress was stored. Sent with `run`.")
job_message = _signals.signal("job-message", "A message was stored. Sent with `run`, `message`.")
job_retrying = _signals.signal("job-retrying", "A run will be tried again. Sent with `run`.")
job_succeeded = _signals.signal("job-succeeded", "A run succeeded. Sent with `run`.")
job_failed = _signals.signal("job-failed", "A run failed for good. Sent with `run`.")
job_cancelled = _signals.signal("job-cancelled", "A run was cancelled. Sent with `run`.")
job_finished = _signals.signal(
    "job-finished", "A run succeeded, failed or was cancelled. Sent with `run`."
)
slot_skipped = _signals.signal("slot-skipped", "A schedule skipped a slot. Sent with `run`.")
health_changed = _signals.signal(
    "health-changed", "A problem came or went. Sent once for all workers, with `problems`."
)
event_emitted = _signals.signal("event-emitted", "An event was raised. Sent with `event`, `data`.")
scheduler_started = _signals.signal("scheduler-started", "This process began to execute runs.")
scheduler_stopping = _signals.signal("scheduler-stopping", "This process is about to drain.")
