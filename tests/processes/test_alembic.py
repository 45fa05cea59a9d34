"""`flask db migrate` neither drops nor creates our tables, with no step by the user."""

import pytest

SOURCE = """
    from flask_sqlalchemy import SQLAlchemy

    db = SQLAlchemy(app)

    class Order(db.Model):
        id = db.Column(db.Integer, primary_key=True)

    @jobs.job
    def work(): ...

    from flask_migrate import Migrate  # Only after JobScheduler has seen the app.

    Migrate(app, db, include_schemas=True)
"""

ENQUEUE = """
from app import *
with app.app_context():
    work.using(session=db.session).enqueue()
    db.session.commit()
"""


@pytest.mark.parametrize(
    ("database_url", "is_shared"),
    [("postgresql", True), ("sqlite", False)],
    ids=["all tables", "the outbox"],
    indirect=["database_url"],
)
def test_flask_migrate_leaves_our_tables_alone(each_project, tmp_path, is_shared):
    project = each_project
    jobs_url = project.url if is_shared else f"sqlite:///{tmp_path}/elsewhere.sqlite3"
    project.write(SOURCE, SQLALCHEMY_DATABASE_URI=project.url, JOBS_DATABASE_URL=jobs_url)
    assert project.python("-c", ENQUEUE).wait() == 0

    assert project.flask("db", "init").wait() == 0
    migrate = project.flask("db", "migrate")
    assert migrate.wait() == 0
    [script] = (project.folder / "migrations" / "versions").glob("*.py")
    assert "create_table('order'" in script.read_text()
    assert "flask_jobs" not in script.read_text() + migrate.output


def test_tables_that_the_app_has_reflected_are_not_created(project, tmp_path):
    reflect = f"""
    import sqlalchemy as sa
    db.metadata.reflect(sa.create_engine({project.url!r}))
    """
    project.write(SOURCE, SQLALCHEMY_DATABASE_URI=f"sqlite:///{tmp_path}/shop.db")
    project.app.work.enqueue()
    project.write(SOURCE + reflect, SQLALCHEMY_DATABASE_URI=f"sqlite:///{tmp_path}/shop.db")

    assert project.flask("db", "init").wait() == 0
    assert project.flask("db", "migrate").wait() == 0
    [script] = (project.folder / "migrations" / "versions").glob("*.py")
    assert "flask_jobs" not in script.read_text()
