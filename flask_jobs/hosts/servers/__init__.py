"""Find out whether this process serves the app, and when it starts and stops doing so.

WSGI has no start-up or shutdown event. What each server offers instead, often under a private
name, is kept in the module named after it and tested against the real server.
"""

from flask_jobs.hosts.servers.detection import declared, first_request, unknown_caller, watch
from flask_jobs.hosts.servers.server import Server, this_process

__all__ = ["Server", "declared", "first_request", "this_process", "unknown_caller", "watch"]
