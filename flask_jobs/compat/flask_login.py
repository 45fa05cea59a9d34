"""Asks Flask-Login who the user is, without making it find out."""

from flask import g


def loaded_user_id() -> str | None:
    """None unless this request has used `current_user`.

    That public name would call the app's loader, and could name a user whom no guard asked about.
    """
    user = g.get("_login_user")
    return user.get_id() if user else None
