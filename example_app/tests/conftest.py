"""pytest-flask and `job_tester` both build on this `app` fixture."""

import pytest

from example_app import create_app
from example_app.extensions import db


@pytest.fixture
def instance(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_INSTANCE", str(tmp_path / "instance"))
    monkeypatch.setenv("JOBS_KEYS_DIR", str(tmp_path / "keys"))
    monkeypatch.delenv("JOBS_CONFIG_KEY", raising=False)
    return tmp_path / "instance"


@pytest.fixture
def app(instance):
    app = create_app(TESTING=True)
    yield app
    with app.app_context():
        db.engine.dispose()
