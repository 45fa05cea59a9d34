"""Files and a key that version 0.1.0 wrote stay readable. Never write them anew."""

import shutil
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "written_by_0_1_0"
TOML_DATA = {
    "TITLE": "Shop",
    "db": {"DATABASE_URL": "postgresql://shop:hunter2@db.example/shop", "replica": {"port": 5432}},
}


@pytest.mark.parametrize(
    ("name", "data"), [("config.toml", TOML_DATA), ("config.json", {"db": {"DEBUG_SQL": False}})]
)
def test_they_load_and_move_to_a_new_key(project, keys, secrets, load, name, data):
    keys.mkdir()
    shutil.copy(FOLDER / "key.txt", keys / "tests.key")
    shutil.copy(FOLDER / name, project)
    assert load(name) == data
    secrets("status", name, "--require", "db")
    secrets("keygen", "next")
    secrets("rotate", name, "--key", "next")
    (keys / "tests.key").unlink()
    assert load(name) == data
