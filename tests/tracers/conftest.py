import pytest


@pytest.fixture
def database_url(tmp_path):
    """Tracing is the same on every database."""
    return f"sqlite:///{tmp_path / 'jobs.sqlite3'}"
