from datetime import timedelta

import pytest

from flask_jobs.masking import masker
from tests.support.processes import free_port


def test_doctor_names_what_keeps_jobs_from_running(jobs, cli, clock):
    @jobs.hourly
    def purge(): ...

    @jobs.daily(enabled=False)
    def backup(): ...

    purge.enqueue()
    jobs.schedules.list()
    clock.now += timedelta(hours=3)

    text = cli("doctor", code=1).stdout

    assert "No worker is live." in text
    assert "'purge' is 2h late" in text
    assert cli.json("doctor", code=1)["paused_schedules"] == ["backup"]


def test_doctor_passes_with_a_live_worker_until_a_run_has_no_code(jobs, cli, start_worker):
    @jobs.job
    def ping(): ...

    start_worker(threads=2)
    ping.enqueue().wait(30)

    assert "No problems found." in cli("doctor").stdout
    assert [worker["threads"] for worker in cli.json("doctor")["workers"]] == [2]
    jobs.send("nowhere", 1)
    assert "consumer for the queue 'nowhere'" in cli("doctor", code=1).stdout


def test_the_mode_is_switched_and_put_back(jobs, cli):
    cli("mode Request")
    assert jobs.mode == "request"
    assert (cli.json("mode config")["mode"], jobs.mode) == ("timer", "timer")


def test_the_commands_of_the_admin_are_in_the_group(jobs, shop, cli):
    shop.register_blueprint(jobs.blueprint)

    assert "/admin/jobs/enter?token=" in cli("admin-link").stdout


def test_upgrade_makes_the_tables_that_auto_migrate_may_not(make_app, cli_for, postgres_url):
    cli = cli_for(make_app(postgres_url, JOBS_AUTO_MIGRATE=False))

    assert "flask jobs upgrade" in cli("runs", code=1).stderr
    cli("upgrade")
    assert cli.json("runs")["runs"] == []


@pytest.mark.parametrize(
    "line",
    [
        "doctor",
        "status",
        "failures",
        "list",
        "runs",
        "run x",
        "send q 1",
        "pause x",
        "mode",
        "tick",
        "upgrade",
    ],
)
def test_a_database_that_is_down_gets_one_message_without_its_password(make_app, cli_for, line):
    cli = cli_for(make_app(f"postgresql://shop:hunter2@127.0.0.1:{free_port()}/shop"))

    output = cli(line, code=1).output

    assert "Cannot use the jobs database" in output
    assert "hunter2" not in output


def test_a_count_that_equals_a_secret_is_still_a_count(cli, jobs, monkeypatch):
    monkeypatch.setattr(masker, "_spellings", {"1000"})
    jobs.job(name="work")(lambda: None).enqueue_many([()] * 1000)
    assert "1,000 ready" in cli("doctor", code=1).stdout
