"""A deployed container gets no new jobs file on its own disk. Someone who works in one does."""

import os
import subprocess
import sys
from contextlib import ExitStack, nullcontext

import pytest
from flask import Flask

from flask_jobs import JobScheduler
from flask_jobs.database import disks, location
from flask_jobs.model.errors import InvalidValue
from tests.support.containers import MOUNTS, real_prefix, stand_in

REFUSAL = "JOBS_DATABASE_URL: it must be set, or a volume mounted at"


@pytest.fixture(autouse=True)
def mounts(tmp_path, monkeypatch):
    """This process is the container's command, until a test says otherwise."""
    for variable in (*location._TEMPORARY_DISK, "PYTEST_VERSION", "FLASK_RUN_FROM_CLI"):
        monkeypatch.delenv(variable, raising=False)
    (mounts := tmp_path / "mounts").write_text(MOUNTS)
    monkeypatch.setattr(disks, "_MOUNTS", mounts)
    monkeypatch.setattr(disks, "_FIRST_PROCESS", os.getpid())
    return mounts


@pytest.fixture
def set_up(tmp_path):
    def set_up(**config):
        app = Flask("shop", instance_path=str(tmp_path / "instance"))
        app.config.update(config)
        JobScheduler(app)
        return app.extensions["jobs"]

    return set_up


def test_process_1_on_an_overlay_is_refused_and_told_where_to_mount_a_volume(spawn, tmp_path):
    (tmp_path / "app").mkdir()
    prefix, code = real_prefix(tmp_path), "JobScheduler(Flask('shop'))"
    if spawn(["env", *prefix, "true"]).wait():
        prefix, code = [], f"{stand_in(tmp_path)}; {code}"
    code = f"from flask import Flask; from flask_jobs import JobScheduler; {code}"
    process = spawn([*prefix, sys.executable, "-c", code], cwd=tmp_path / "app")
    assert process.wait() == 1
    assert f"{REFUSAL} {tmp_path}/app/instance." in process.output


@pytest.mark.parametrize(
    ("log", "shares_log", "shares_group", "is_refused"),
    [
        pytest.param(os.pipe, True, True, True, id="sh -c"),
        pytest.param(os.openpty, True, True, True, id="sh -c with a terminal"),
        pytest.param(os.pipe, True, False, True, id="tini"),
        pytest.param(os.openpty, True, False, False, id="docker run -it bash"),
        pytest.param(os.pipe, False, False, False, id="docker exec"),
        pytest.param(os.pipe, False, True, False, id="a test runner that captures the output"),
    ],
)
def test_only_what_process_1_wraps_is_refused(
    set_up, monkeypatch, log, shares_log, shares_group, is_refused
):
    with ExitStack() as undo:
        (_, theirs), stderr = (ends := log()), os.dup(2)
        for descriptor in (*ends, stderr):
            undo.callback(os.close, descriptor)
        group = None if shares_group else 0
        first = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stderr=theirs, process_group=group)
        monkeypatch.setattr(disks, "_FIRST_PROCESS", undo.enter_context(first).pid)
        if shares_log:
            undo.callback(os.dup2, stderr, 2)
            os.dup2(theirs, 2)
        with pytest.raises(InvalidValue, match=REFUSAL) if is_refused else nullcontext():
            assert set_up().database.kind == "sqlite"


@pytest.mark.parametrize("way_out", ["volume", "link", "file", "url", "debug", "pytest"])
def test_what_lets_the_containers_command_start(set_up, mounts, tmp_path, monkeypatch, way_out):
    instance, config = tmp_path / "instance", {}
    with pytest.raises(InvalidValue, match=REFUSAL):
        set_up()
    match way_out:
        case "volume":
            mounts.write_text(f"{MOUNTS}/dev/vda1 {instance} ext4 rw,relatime 0 0\n")
        case "link":
            mounts.write_text(f"{MOUNTS}/dev/vda1 {tmp_path}/data ext4 rw,relatime 0 0\n")
            instance.symlink_to(tmp_path / "data")
        case "file":
            instance.mkdir()
            (instance / "jobs.sqlite3").touch()
        case "url":
            config = {"JOBS_DATABASE_URL": "sqlite:///jobs.sqlite3"}
        case "debug":
            config = {"DEBUG": True}
        case "pytest":
            monkeypatch.setenv("PYTEST_VERSION", pytest.__version__)
    assert set_up(**config).database.path == instance / "jobs.sqlite3"


def test_a_build_step_is_refused_only_if_it_uses_the_jobs(set_up, monkeypatch):
    monkeypatch.setenv("FLASK_RUN_FROM_CLI", "true")
    monkeypatch.setattr(sys, "argv", ["flask", "assets", "build"])
    client = set_up()
    with pytest.raises(InvalidValue, match=REFUSAL):
        client.database.prepare()
    for command in (["run"], ["jobs", "worker"]):
        monkeypatch.setattr(sys, "argv", ["flask", *command])
        with pytest.raises(InvalidValue, match=REFUSAL):
            set_up()
