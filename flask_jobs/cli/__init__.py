"""The `flask jobs` commands. Each parses its input, calls the client, and renders."""

from flask_jobs.cli.group import JobsGroup

jobs_command = JobsGroup("jobs", help="Look at and steer scheduled and background jobs.")
