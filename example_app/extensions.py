"""The extensions, made before any app so that models and jobs can import them."""

from flask_sqlalchemy import SQLAlchemy
from sqlalchemy.orm import DeclarativeBase

from flask_jobs import JobScheduler


class Base(DeclarativeBase):
    pass


db = SQLAlchemy(model_class=Base)
jobs = JobScheduler()
