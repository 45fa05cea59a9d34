"""Durations, triggers and catch-up: pure functions of a time passed in.

What reads a user's value raises `ValueError` for a bad one. Every datetime returned is in UTC.
"""

from flask_jobs.timing.bounds import moment_of, parse_bound
from flask_jobs.timing.catch_up import CatchUp, Plan, plan_slots, slot_before
from flask_jobs.timing.cron import Cron, daily, hourly, monthly, weekly
from flask_jobs.timing.durations import Duration, Rate, format_duration, parse_duration, parse_rate
from flask_jobs.timing.time_of_day import parse_time_of_day
from flask_jobs.timing.triggers import Interval, Trigger, first_slot, slots_after, upcoming
from flask_jobs.timing.zones import parse_zone, stored_zone

__all__ = [
    "CatchUp",
    "Cron",
    "Duration",
    "Interval",
    "Plan",
    "Rate",
    "Trigger",
    "daily",
    "first_slot",
    "format_duration",
    "hourly",
    "moment_of",
    "monthly",
    "parse_bound",
    "parse_duration",
    "parse_rate",
    "parse_time_of_day",
    "parse_zone",
    "plan_slots",
    "slot_before",
    "slots_after",
    "stored_zone",
    "upcoming",
    "weekly",
]
