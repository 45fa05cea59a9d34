"""Stands in for a mail server: each mail is a file in the instance folder."""

from email import message_from_bytes, policy
from email.message import EmailMessage, Message
from pathlib import Path

from flask import current_app


def folder() -> Path:
    return Path(current_app.instance_path, "outbox")


def send(key: str, *, to: str, subject: str, text: str) -> None:
    """A job may run twice, so a mail with the same `key` takes the place of the first."""
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Subject"] = "shop@example.com", to, subject
    mail.set_content(text)
    folder().mkdir(exist_ok=True)
    draft = folder() / f"{key}.part"
    draft.write_bytes(bytes(mail))
    draft.replace(draft.with_suffix(".eml"))


def newest(count: int) -> list[Message]:
    paths = sorted(folder().glob("*.eml"), key=lambda path: path.stat().st_mtime, reverse=True)
    return [message_from_bytes(path.read_bytes(), policy=policy.default) for path in paths[:count]]
