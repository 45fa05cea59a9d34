"""Schedules: storing and changing them, and turning their slots and events into runs."""
