import pytest

from flask_jobs.model.schedules import SCHEDULE_FIELDS


@pytest.fixture(autouse=True)
def _jobs(jobs):
    @jobs.daily(at="02:30", timezone="Asia/Tokyo")
    def backup(): ...

    @jobs.job
    def digest(user_id: int): ...


def test_list_shows_schedules_with_their_last_run_and_jobs(jobs, cli, drain):
    jobs.schedules.run_now("backup")
    drain()

    assert "succeeded" in cli("list").stdout
    assert "digest(user_id)" in cli("list").stdout
    shown = cli.json("list BACK")
    assert [s["recent"][-1]["state"] for s in shown["schedules"]] == ["succeeded"]
    assert [job["name"] for job in shown["jobs"]] == ["backup"]


def test_next_gives_the_slots_in_the_schedules_own_zone(cli, clock):
    text = cli("next backup -n 2").stdout

    assert "Tue 2030-01-08 02:30:00 JST" in text
    assert "Wed 2030-01-09 02:30:00 JST" in text
    assert "2030-01-10" not in text
    assert "Did you mean 'backup'?" in cli("next bakup", code=1).stderr


def test_next_without_a_name_merges_all_schedules(cli, clock):
    cli("schedule often 1 --job digest --cron '0 */4 * * *'")

    assert [(slot["schedule"], slot["at"][11:16]) for slot in cli.json("next -n 3")] == [
        ("often", "16:00"),
        ("backup", "17:30"),
        ("often", "20:00"),
    ]


def test_a_schedule_is_paused_and_resumed(jobs, cli):
    cli("pause backup")
    assert not jobs.schedules.get("backup").enabled
    assert "paused" in cli("list").stdout
    cli("resume backup")
    assert jobs.schedules.get("backup").enabled


def test_a_schedule_is_added_changed_and_deleted(jobs, cli):
    cli("schedule mine 42 --job digest --cron '0 8 * * *' --title Mine")
    cli("schedule mine --every 2h --title ''")
    cli("schedule mine --every 5m --dry-run")

    saved = jobs.schedules.get("mine")
    assert (saved.args, saved.describe(), saved.title) == ([42], "Every 2 hours", "mine")
    cli("schedule mine --delete")
    assert jobs.schedules.get("mine") is None


def test_an_edit_of_a_declared_schedule_can_be_reset(cli):
    assert cli.json("schedule backup --every 1h")["schedule"]["edited"] == ["every"]
    assert cli.json("schedule backup --reset")["schedule"]["edited"] == []


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("schedule backup --cron '61 * * * *'", 2, "cron:"),
        ("schedule backup --timezone Mars/Base", 2, "timezone:"),
        ("schedule backup --every soon", 2, 'Use seconds, or text like "90s"'),
        ("schedule digest --every 1h", 1, "To add one, give --job."),
        ("schedule backup --delete", 2, "declared in code"),
        ("schedule backup --reset --every 1h", 2, "go alone"),
        ("schedule new --job digets --every 1h", 2, "Did you mean 'digest'?"),
        ("schedule new --job digest --every 1h", 2, "user_id"),
        ("schedule bakup --every 1h", 1, "Did you mean 'backup'?"),
        ("puase backup", 2, "Did you mean 'pause'?"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(jobs, cli, line, code, message):
    assert message in cli(line, code=code).stderr
    assert [(s.name, s.edited) for s in jobs.schedules.list()] == [("backup", set())]


def test_every_field_has_an_option(cli):
    text = cli("schedule --help").stdout

    assert [f for f in SCHEDULE_FIELDS if f"--{f.replace('_', '-')} " not in text] == []


def test_changing_one_field_keeps_and_shows_the_others(jobs, cli):
    cli("schedule feed 1 --job digest --every 6h --starting-at 01:00 --host a,b --retry-in 10s,5m")
    text = cli("schedule feed --every 2h --expect-within 1d").stdout

    assert jobs.schedules.get("feed").starting_at.hour == 1
    assert "expect_within=1d, retry_in=10s,5m, host=a,b" in text


def test_a_backfill_is_counted_and_confirmed(jobs, cli):
    week = "backfill backup 2024-01-01 2024-01-08"
    assert "That makes 7 runs, from Mon 2024-01-01 02:30" in cli(week, input="n", code=1).stderr
    assert (cli.json(f"{week} --dry-run")["count"], jobs.runs.count()) == (7, 0)
    assert cli(f"{week} --yes").stdout == "Queued 7 runs.\n"
    assert "BACKFILL OF" in cli("runs").stdout
    assert "10,000" in cli("backfill backup 1980-01-01 2024-01-01", code=2).stderr
