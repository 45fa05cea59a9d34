"""The commands as real processes."""

import json
import signal
import subprocess
import sys

import pytest

from tests.support.processes import FLASK, PROJECT_ROOT, child_environment

APP = """
import os
from flask import Flask
from flask_jobs import JobScheduler, current_run

app = Flask(__name__)
jobs = JobScheduler(app)

@jobs.job
def echo():
    os.system("echo noise")

@jobs.job
def say(text):
    current_run.log(text)

@jobs.job
def slow():
    current_run.log("under way")
    current_run.sleep("1h")

@jobs.job(attempts=1)
def shout(text):
    raise ValueError(text)

@jobs.job(attempts=1, sensitive=True)
def whisper(text):
    raise ValueError(text)
"""


@pytest.fixture
def flask(tmp_path):
    (tmp_path / "app.py").write_text(APP)

    def run(*words):
        done = subprocess.run(
            [*FLASK, *words],
            cwd=tmp_path,
            env=child_environment(),
            input="",
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def states(flask):
    return [run["state"] for run in json.loads(flask("jobs", "runs", "--json"))["runs"]]


def test_a_worker_works_its_queues_logs_and_stops_on_sigterm(flask, spawn):
    flask("jobs", "enqueue", "say", "not mine")
    flask("jobs", "enqueue", "say", "mine\x1b[2J", "--queue", "mail")

    worker = spawn([*FLASK, "jobs", "worker", "--queue", "mail,reports", "--threads", "2"])
    worker.wait_for_output("say: mine\\x1b[2J")

    assert worker.terminate() == 0
    assert "Working mail, reports with 2 threads" in worker.output
    assert "uses the queue 'reports'" in worker.output
    assert "uses the queue 'mail'" not in worker.output
    assert states(flask) == ["succeeded", "queued"]


def test_ctrl_c_hands_back_a_run_that_the_command_was_executing(flask, spawn):
    command = spawn([*FLASK, "jobs", "run", "slow"])
    command.wait_for_output("under way")

    command.send_signal(signal.SIGINT)

    assert command.wait() == 130
    assert "flask jobs cancel" in command.output
    assert states(flask) == ["queued"]


@pytest.mark.usefixtures("flask")
def test_the_log_of_a_failure_has_no_control_characters_or_passwords(spawn):
    command = spawn([*FLASK, "jobs", "run", "shout", "a\x1b[2J redis://shop:hunter2@cache"])

    assert command.wait() == 1
    assert "Traceback" in command.output
    assert "\x1b" not in command.output
    assert "hunter2" not in command.output


@pytest.mark.usefixtures("flask")
def test_run_keeps_the_error_of_a_sensitive_job_off_stderr_too(spawn):
    command = spawn([*FLASK, "jobs", "run", "whisper", "hunter2"])

    assert command.wait() == 1
    assert "this job is sensitive" in command.output
    assert "hunter2" not in command.output


def test_what_a_jobs_subprocess_prints_stays_out_of_the_json(flask):
    assert json.loads(flask("jobs", "run", "echo", "--json"))["run"]["state"] == "succeeded"


def test_importing_the_extension_does_not_load_the_commands():
    code = "import sys, flask_jobs; print(sorted(m for m in sys.modules if 'jobs.cli.' in m))"

    loaded = subprocess.check_output([sys.executable, "-c", code], env=child_environment())

    assert loaded.strip() == b"['flask_jobs.cli.group', 'flask_jobs.cli.terminal']"


def test_a_missing_key_is_one_message_and_no_traceback(spawn, tmp_path):
    config = PROJECT_ROOT / "tests" / "secrets" / "written_by_0_1_0" / "config.toml"
    loading = f"from flask_jobs import load_config; load_config(app, {str(config)!r})"
    (tmp_path / "app.py").write_text(f"{APP}\n{loading}")
    command = spawn([*FLASK, "jobs", "status"], env={"JOBS_KEYS_DIR": tmp_path / "keys"})

    assert command.wait() == 1
    [line] = command.output.splitlines()
    assert line.startswith("Error: ")
    assert "JOBS_CONFIG_KEY" in line
