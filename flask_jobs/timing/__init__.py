"""Durations, triggers and catch-up: pure functions of a time passed in.

Every bad value raises `ValueError`, and every datetime returned is aware and in UTC.
"""

from .catch_up import DROPPED_CAP, CatchUp, Plan, Slot, plan_slots
from .cron import Cron
from .durations import Duration, format_duration, parse_duration
from .interval import Interval, first_slot
from .presets import daily, hourly, monthly, weekly
from .rates import Rate, parse_rate
from .time_of_day import parse_time_of_day
from .triggers import Trigger, upcoming
from .zones import parse_zone

__all__ = [
    "DROPPED_CAP",
    "CatchUp",
    "Cron",
    "Duration",
    "Interval",
    "Plan",
    "Rate",
    "Slot",
    "Trigger",
    "daily",
    "first_slot",
    "format_duration",
    "hourly",
    "monthly",
    "parse_duration",
    "parse_rate",
    "parse_time_of_day",
    "parse_zone",
    "plan_slots",
    "upcoming",
    "weekly",
]
