"""The `flask jobs` commands."""

from flask.cli import AppGroup

jobs_command = AppGroup("jobs", help="Look at and steer scheduled and background jobs.")
