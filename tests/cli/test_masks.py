"""What the commands hide, and that hiding it breaks nothing."""

from datetime import date

import pytest

from flask_jobs import current_run, masking
from flask_jobs.secrets import MASK


def test_commands_work_when_ordinary_words_were_encrypted(jobs, cli, drain):
    masking.remember(("SECRET",), ["Asia/Tokyo", "database", "text", "reason", "schedule", "INFO"])
    backup = jobs.daily(name="backup", at="02:30", timezone="Asia/Tokyo")(
        lambda: current_run.log("Done")
    )
    run = backup.enqueue()

    assert "02:30:00 JST" in cli("next backup").stdout
    assert cli.json("next")[0]["schedule"] == "backup"
    assert cli.json(f"show {run.id}")["waiting"]["text"] == "No worker is live."
    assert "No worker is live." in cli("doctor", code=1).stdout
    drain()
    assert cli.json(f"show {run.id}")["messages"][0]["level"] == "INFO"


@pytest.mark.parametrize(
    "words",
    [
        f"""--kwargs '{{"password": "{MASK}", "day": "2030-01-02"}}'""",
        f"password={MASK} day=2030-01-02",
    ],
)
def test_a_mask_that_is_typed_back_keeps_its_value(jobs, cli, words):
    @jobs.job
    def connect(password: int, day: date): ...

    kwargs = {"password": 4711, "day": date(2030, 1, 1)}
    jobs.schedules.save("sync", job=connect, every="1h", kwargs=kwargs)

    cli(f"schedule sync {words}")

    saved = jobs.schedules.get("sync").kwargs
    assert (saved["password"], str(saved["day"])) == (4711, "2030-01-02")


def test_a_change_of_job_does_not_bring_hidden_arguments_to_light(jobs, cli):
    jobs.job(name="whisper", sensitive=True)(lambda text: None)
    jobs.job(name="shout")(lambda text: None)
    jobs.schedules.save("say", job="whisper", every="1h", args=["hunter2"])

    refused = cli("schedule say --job shout --dry-run", code=2)

    assert "type the hidden values again" in refused.stderr
    assert "hunter2" not in refused.output
    assert cli.json("schedule say hello --job shout")["schedule"]["args"] == ["hello"]
