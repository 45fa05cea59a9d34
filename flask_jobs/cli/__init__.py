"""The `flask jobs` commands."""

from flask.cli import AppGroup

from flask_jobs.cli import working

jobs_command = AppGroup("jobs", help="Look at and steer scheduled and background jobs.")
for command in working.COMMANDS:
    jobs_command.add_command(command)
