"""The package and its manual as they were released, taken from git."""

import compileall
import functools
import io
import subprocess
import tarfile

import pytest

from tests.support.processes import PROJECT_ROOT

COMMITS = {"0.1.0": "769c91d", "0.2.0": "654588f"}


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """`released("0.1.0")` is the environment in which a process imports that Flask-Jobs."""

    @functools.cache
    def environment(version):
        try:
            return {"PYTHONPATH": extract(version, tmp_path_factory.mktemp("released"))}
        except subprocess.CalledProcessError:
            pytest.skip(f"This needs a clone that has the commit {COMMITS[version]}.")

    return environment


def extract(version, folder):
    command = ["git", "archive", COMMITS[version], "flask_jobs", "docs"]
    archive = subprocess.run(command, cwd=PROJECT_ROOT, capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    # Or, where Python keeps no bytecode, each process would compile it.
    compileall.compile_dir(folder, quiet=1)
    return folder
