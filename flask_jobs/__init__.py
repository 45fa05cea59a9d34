"""Scheduled and background jobs that live inside a Flask app."""
