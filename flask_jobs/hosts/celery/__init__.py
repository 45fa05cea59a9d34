"""Celery's workers as a host.

The main process of each Celery worker has a worker that claims nothing: it fires slots, promotes
and rescues runs, and asks for a message whenever runs are ready. The task that a message starts
is a worker with one thread, which claims for a moment and then gives its place in the pool back.
"""

from flask_jobs.hosts.celery.host import attach

__all__ = ["attach"]
