"""The admin pages, their JSON API, and the routes for monitors, crons and status links."""

from flask_jobs.admin.blueprint import AdminBlueprint
from flask_jobs.admin.links import admin_link

__all__ = ["AdminBlueprint", "admin_link"]
