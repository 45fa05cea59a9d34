"""The commands on the format page work as printed, with the `age` program and none of our code."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from flask_jobs.secrets import ConfigError
from tests.secrets.samples import URL, edit, envelopes
from tests.support.programs import find_program

PAGE = Path(__file__).parents[2] / "docs" / "secrets-format.md"


@pytest.fixture
def shell():
    path = os.pathsep.join([str(Path(find_program("age")).parent), os.environ["PATH"]])
    return lambda script: subprocess.check_output(
        ["sh", "-ec", script], env={**os.environ, "PATH": path}, text=True
    )


def test_age_recovers_a_value(encrypted, shell):
    [recipe] = re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)
    assert shell(recipe) == f"db.DATABASE_URL = '{URL}'\n"


def test_a_key_and_a_value_made_by_age_are_read(config, shell, secrets, load, keys):
    keys.mkdir()
    shell('age-keygen -o "$JOBS_KEYS_DIR/made.key"')
    secrets("encrypt", config, "db", "--key", "made")

    def replace_first_value(plaintext):
        old = envelopes(config)[0]
        body = shell(f"echo '{plaintext}' | age -e -i \"$JOBS_KEYS_DIR/made.key\" | base64")
        edit(config, old, f"{old.rpartition(',')[0]},{''.join(body.split())}]")

    replace_first_value("db.DATABASE_URL = 42")
    assert load(config)["db"]["DATABASE_URL"] == 42
    replace_first_value("hunter2")
    with pytest.raises(ConfigError, match="not encrypted together with its name") as caught:
        load(config)
    assert "hunter2" not in str(caught.value)
