"""A secret leaves by no way out, and hiding it changes no data."""

import asyncio
import gc
import io
import logging
import re
import sys

import pytest
import sqlalchemy as sa
from click.testing import CliRunner

from flask_jobs import current_run, load_config, masking
from flask_jobs.model.values.text import describe_error
from flask_jobs.secrets import MASK
from flask_jobs.secrets.cli import secrets
from tests.admin.visitor import Visitor

pytestmark = pytest.mark.sqlite_only

HUSH = "open" + "sesame"


@pytest.fixture
def shown(shop, jobs, caplog):
    """`shown(run)` is all that the pages, the API, the status link, `show` and the log say."""
    shop.config["JOBS_MODE"] = "off"
    shop.register_blueprint(jobs.blueprint)
    jobs.admin_guard(lambda: True)
    caplog.set_level(logging.INFO)

    def shown(run):
        admin, paths = Visitor(shop), ("/runs", "/failures", f"/runs/{run.id}", "/schedules")
        with shop.test_request_context():
            status = admin.http.get(run.status_url()).text
        command = shop.test_cli_runner().invoke(args=["jobs", "show", run.id]).output
        pages = [admin.open(twin + path).html for path in paths for twin in ("", "/api")]
        logged = [f"{record.exc_info} {record.args}" for record in caplog.records]
        return "\n".join([*pages, status, command, caplog.text, *logged])

    return shown


@pytest.mark.parametrize(
    ("argument", "decrypted"),
    [
        ({"password": HUSH}, None),
        ({"url": f"https://api.example/?access_token={HUSH}"}, None),
        ({"url": f"postgresql://shop:{HUSH}@db/shop"}, None),
        ({"headers": [["Authorization", f"Bearer {HUSH}"]]}, None),
        ({"command": ["mysql", "--password", HUSH]}, None),
        ({}, "MAIL_PASSWORD"),
    ],
)
def test_a_secret_is_masked_wherever_it_turns_up(jobs, shop, drain, shown, argument, decrypted):
    if decrypted:
        masking.remember((decrypted,), HUSH)

    @jobs.job(attempts=1)
    def login(user, password=None, **more):
        current_run.log(f"trying {HUSH}")
        shop.logger.warning("still trying %s", HUSH)
        shop.logger.warning(f"{HUSH} is try %d", 2)
        shop.logger.warning({"note": HUSH})
        shop.logger.warning("token=%s", f"{HUSH[:4]}-{HUSH[4:]}")
        current_run.message("attempt", note=f"with {HUSH}", **more)
        raise OSError(f"{user} was refused with {HUSH}")

    run = login.enqueue("ada", **argument)
    drain()

    assert run.refresh().error == f"OSError: ada was refused with {MASK}"
    assert HUSH[4:] not in shown(run) + repr([run.history(), [m.text for m in run.messages()]])
    assert run.messages()[-1].data["note"] == f"with {HUSH}"


def test_a_secret_that_a_step_returns_is_masked_in_later_errors(jobs, drain, shown):
    @jobs.job(attempts=2, retry_in=0)
    def sync():
        token = current_run.step("get token", lambda: f"{HUSH}-1")
        current_run.message("signed in", using=token)
        current_run.step("call", lambda password: int(f"{token} {password}"), password=HUSH[::-1])

    run = sync.enqueue()
    drain()
    assert not re.search(f"{HUSH}|{HUSH[::-1]}", shown(run) + repr(run.history()))


def test_ordinary_words_near_a_secret_stay_in_errors(jobs, drain):
    @jobs.job(attempts=1)
    def sync(credentials):
        current_run.step("reset password", lambda: {"status": "refused", "to": "ada@example.com"})
        current_run.message("parsed", tokens=["was", "not"])
        raise OSError("admin was refused at port 5432 for ada@example.com")

    run = sync.enqueue({"user": "admin", "port": 5432})
    drain()
    assert MASK not in run.refresh().error


def test_a_sensitive_jobs_error_is_logged_without_its_text(jobs, drain, shown, caplog):
    @jobs.job(sensitive=True, attempts=1)
    def charge(card):
        try:
            int(card)
        except ValueError:
            logging.getLogger("shop").exception("Not a number.")
            raise

    run = charge.enqueue(HUSH)
    drain()
    assert HUSH not in caplog.text
    assert "Not a number." in caplog.text
    caplog.records.pop(0)  # The app's own record keeps its exception.
    assert HUSH not in shown(run)
    assert "failed: ValueError (hidden: this job is sensitive)" in caplog.text
    assert "int(card)" in caplog.text
    assert HUSH in run.refresh().error


@pytest.mark.parametrize("start", [asyncio.create_task, asyncio.gather])
@pytest.mark.parametrize("sensitive", [True, False])
def test_the_error_of_a_forgotten_task_shows_no_secret(jobs, drain, caplog, sensitive, start):
    forgotten = []

    async def parse(text):
        int(text)

    @jobs.job(sensitive=sensitive)
    async def sign_in(card, password):
        forgotten.append(start(parse(card if sensitive else password)))
        await asyncio.sleep(0)

    @jobs.job
    def tidy():
        forgotten.clear()
        gc.collect()  # Only now does asyncio report the task.

    sign_in.enqueue(HUSH if sensitive else "4111", password="" if sensitive else HUSH)
    drain()
    bystander = tidy.enqueue()
    drain()
    assert "exception was never retrieved" in caplog.text
    assert "int(text)" in caplog.text
    assert HUSH not in caplog.text
    assert list(bystander.messages()) == []


def test_an_encrypted_config_hides_a_schedules_arguments_and_nothing_ordinary(
    jobs, shop, drain, shown, tmp_path, monkeypatch
):
    monkeypatch.setenv("JOBS_KEYS_DIR", str(tmp_path / "keys"))
    (path := tmp_path / "config.toml").write_text(f"""
        [db]
        DB_NAME = "orders"
        MAX_UPLOAD = 100000
        [JOBS_SCHEDULES]
        feed = {{ job = "import_feed", cron = "0 3 * * *", queue = "by-night", args = ["{HUSH}"] }}
    """)
    command = ["encrypt", str(path), "db", "JOBS_SCHEDULES"]
    assert CliRunner().invoke(secrets, command).exit_code == 0
    load_config(shop, path)

    @jobs.job
    def import_feed(word, max_tokens=0):
        current_run.message("orders", orders=2, rows=100000, file="orders.csv")
        current_run.log(f"import_feed has 100000 orders, {len(word)}")

    scheduled, by_hand = jobs.schedules.run_now("feed"), import_feed.enqueue("hi", max_tokens=9)
    drain()

    assert by_hand.messages()[0].data == {"orders": 2, "rows": 100000, "file": "orders.csv"}
    assert MASK not in shown(by_hand)
    assert scheduled.refresh().args == (HUSH,)
    assert HUSH not in shown(scheduled) + Visitor(shop).open("/schedules/feed").html


def test_the_reason_for_a_wait_and_links_to_a_run_hide_its_secrets(jobs, shop, drain, shown):
    child = jobs.job(repr)

    @jobs.job
    def confirm(token):
        current_run.gather("first", [child.prepare(1)])
        return current_run.wait_for(f"confirm {token}")

    run = confirm.using(name=f"for {HUSH}").enqueue(HUSH)
    drain()
    run.notify(f"other {HUSH}")
    drain()

    assert "It waits for the notification" in shown(run)
    assert HUSH not in shown(run) + shown(jobs.runs.list(parent=run)[0])
    admin = Visitor(shop)
    assert HUSH not in admin.press(admin.open(f"/runs/{run.id}"), "Notify", value="yes").html
    drain()
    assert run.refresh().result == "yes"


def test_a_secret_number_among_a_records_arguments_is_masked(jobs, shop, drain, shown):
    @jobs.job
    def open_door(pin: int):
        shop.logger.warning("door %d opens with %d", 7, pin)

    run = open_door.enqueue(482_119)
    drain()
    assert f"door 7 opens with {MASK}" in shown(run)
    assert "482119" not in shown(run)


@pytest.mark.parametrize(("column", "is_shown"), [("password_hash", False), ("city", True)])
def test_unnamed_sql_parameters_are_masked_by_their_columns(jobs, drain, shown, column, is_shown):
    @jobs.job(attempts=1)
    def register():
        with sa.create_engine("sqlite://", poolclass=sa.NullPool).begin() as connection:
            connection.execute(sa.table("user", sa.column(column)).insert(), {column: HUSH})

    run = register.enqueue()
    drain()
    assert "no such table" in shown(run)
    assert (HUSH in shown(run)) == is_shown


@pytest.mark.parametrize("sensitive", [False, True])
def test_a_log_handler_that_fails_does_not_print_the_error(jobs, shop, drain, capsys, sensitive):
    @jobs.job(attempts=1, sensitive=sensitive)
    def login(password):
        try:
            int(password)
        except ValueError:
            shop.logger.exception("No luck.")
            raise

    (closed := io.StringIO()).close()
    shop.logger.addHandler(handler := logging.StreamHandler(closed))
    login.enqueue(HUSH)
    drain()
    shop.logger.removeHandler(handler)

    printed = capsys.readouterr().err
    assert printed.count("--- Logging error ---") == 2
    assert HUSH not in printed


def test_a_line_that_cannot_be_formatted_is_reported_with_masks(jobs, drain, capsys):
    logger = logging.Logger("shop")  # With no parent, since pytest's handler would raise the error.
    logger.addHandler(logging.StreamHandler())

    @jobs.job
    def login(password):
        logger.error("No luck with ", password)

    login.enqueue(HUSH)
    drain()
    printed = capsys.readouterr().err
    assert f"Arguments: ('{MASK}',)" in printed
    assert HUSH not in printed


def test_a_secret_that_a_child_returns_is_masked_in_its_parent(jobs, drain, shown):
    login = jobs.job(lambda: {"access_token": HUSH}, name="login")

    @jobs.job(attempts=1)
    def sync():
        [answer] = current_run.gather("login", [login.prepare()]).results()
        int(answer["access_token"])

    run = sync.enqueue()
    drain()
    assert "ValueError" in shown(run)
    assert HUSH not in shown(run)


def test_a_formatter_still_sees_an_error_that_holds_no_secret(jobs, shop, drain):
    seen = []

    @jobs.job
    def divide():
        try:
            1 / 0  # noqa: B018
        except ZeroDivisionError:
            shop.logger.error("No luck.")

    handler = logging.Handler()
    handler.emit = lambda record: seen.append(sys.exc_info()[0])
    shop.logger.addHandler(handler)
    divide.enqueue()
    drain()
    shop.logger.removeHandler(handler)
    assert seen == [ZeroDivisionError]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE account SET api_key = :h WHERE 1 / 0 = 1",
        "INSERT INTO account (name, api_key) SELECT 'bob', api_key FROM account",
        "UPDATE account SET name = NULL",
        "UPDATE account SET token = CAST(:h AS uuid)",
        f"UPDATE account SET token = '{HUSH}'",
    ],
)
def test_what_postgresql_quotes_in_an_error_is_masked(postgres_url, statement):
    with sa.create_engine(postgres_url, poolclass=sa.NullPool).connect() as connection:
        columns = "name text NOT NULL, api_key text UNIQUE, token uuid"
        connection.exec_driver_sql(f"CREATE TABLE account ({columns})")
        connection.execute(sa.text("INSERT INTO account VALUES ('ada', :h)"), {"h": HUSH})
        with pytest.raises(sa.exc.DBAPIError, match=HUSH) as raised:
            connection.execute(sa.text(statement), {"h": HUSH})
    assert HUSH not in repr(describe_error(raised.value))
