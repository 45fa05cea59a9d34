"""The package as it was released, taken from git, for processes that run beside today's."""

import compileall
import io
import subprocess
import tarfile

import pytest

from tests.support.processes import PROJECT_ROOT

VERSION_0_1_0 = "769c91d"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The environment in which a process imports Flask-Jobs 0.1.0."""
    try:
        return {"PYTHONPATH": extract(tmp_path_factory.mktemp("released"))}
    except subprocess.CalledProcessError:
        pytest.skip(f"This needs a clone that has the commit {VERSION_0_1_0}.")


def extract(folder):
    command = ["git", "archive", VERSION_0_1_0, "flask_jobs"]
    archive = subprocess.run(command, cwd=PROJECT_ROOT, capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    compileall.compile_dir(
        folder, quiet=1
    )  # Or, where Python keeps no bytecode, each process would.
    return folder
