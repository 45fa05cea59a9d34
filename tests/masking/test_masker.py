"""Decrypted secrets are hidden in text, however a library spelled them."""

import json
from urllib.parse import quote, quote_plus

import pytest
from sqlalchemy import URL

from flask_jobs.masking import MASK, is_secret, mask, remember, was_decrypted

AWKWARD = "p@ss/wo rd'\\é\n+x"


@pytest.mark.parametrize(
    ("spell", "masked"),
    [
        (str, "********"),
        (quote, "********"),
        (quote_plus, "********"),
        (repr, '"********"'),
        (json.dumps, '"********"'),
        (lambda secret: repr(secret.encode()), 'b"********"'),
        (lambda secret: repr(f'"{secret}"'), "'\"********\"'"),
        (lambda s: URL.create("x", "me", s, "db").render_as_string(False), "x://me:********@db"),
    ],
)
def test_each_spelling_is_masked(spell, masked):
    remember(("SECRET",), {"table": [{"nested": AWKWARD}]})
    assert mask(spell(AWKWARD)) == masked


@pytest.mark.parametrize(
    ("secret", "text", "masked"),
    [
        ("redis://:p%40ssword@cache", "bad p@ssword", "bad ********"),
        ("x://me:s3cret@db?as=a@b", "bad s3cret", "bad ********"),
        ("postgres://me:pw@db", "postgresql://me:pw@db", "postgresql://me:********@db"),
        ("https://0123456789abcdef@host/1", "key 0123456789abcdef", "key ********"),
        ("Server=db;Password={ab;c d};", "db said ab;c d", "db said ********"),
        ("Server=db;Pwd=open sesame;", "db said open sesame", "db said ********"),
        ("-\nMIIEvQIBADANBgkqhkiG\n-", "at MIIEvQIBADANBgkqhkiG", "at ********"),
        ("hunter2", r"a\nhunter2b", r"a\n********b"),
        ("swordfish", "bad swordfish", "bad ********"),
        (["abc123de", "3defg456"], "abc123defg456!", "********!"),
        (12345678, "PIN 12345678", "PIN ********"),
        (["", "on", "    ", True], "on    True", "on    True"),
    ],
)
def test_parts_and_short_values(secret, text, masked):
    remember(("SECRET",), secret)
    assert mask(text) == masked


@pytest.mark.parametrize(
    ("name", "value", "is_masked"),
    [
        ("DB_USER", "shop", False),
        ("DB_NAME", "production", False),
        ("MAX_UPLOAD", 100_000, False),
        ("DB_PASSWORD", "production", True),
        ("DOOR_PIN", 123456, True),
        ("STRIPE_KEY", "abc123", True),
        ("LOGIN", "s3cret-word", True),
        ("ACCOUNT", 4242424242424242, True),
    ],
)
def test_a_short_word_or_number_is_a_secret_only_by_its_name(name, value, is_masked):
    remember(("secrets", name), value)
    assert mask(f"got {value}.") == f"got {MASK if is_masked else value}."


def test_a_password_that_is_a_common_word_is_masked_only_where_it_stands_as_one():
    remember(("REDIS_PASSWORD",), "null")
    remember(("DATABASE_URL",), "postgresql://postgres:postgres@db/shop")
    error = "null value violates not-null constraint on the postgresql server, as user postgres"
    assert mask(error) == error
    assert mask("redis://:null@cache") == f"redis://:{MASK}@cache"


def test_names_that_say_secret():
    secret = "password new_password2 PGPASSWORD accessToken X-Api-Key apikey client_secret db_pass"
    secret += " Authorization Set-Cookie secret_key password_hash device_tokens aws_credentials"
    secret += " secret_id tokenvalue"
    ordinary = "max_tokens secretary cookie_count tokenizer token_type password_changed_at bypass"
    ordinary += " passenger author cache_key spin user token_url token_expires_in cookie_consent"
    assert [name for name in f"{secret} {ordinary}".split() if is_secret(name)] == secret.split()
    assert not is_secret("prompt_tokens", 120)
    assert not is_secret("reset_password", True)


@pytest.mark.parametrize(
    "text",
    [
        "404 for url: https://api.example/v1?page=2&access_token={}&x=1",
        "GET /maps?key={}",
        "https://bucket.example/a.png?X-Amz-Signature={}",
        "sent Authorization: Bearer {} twice",
        "[('Authorization', 'Bearer {}'), ('Accept', 'text/html')]",
        '{{"user": "ada", "password": "{}"}}',
        r'body="{{\"api_key\": \"{}\"}}"',
        "Login(user='ada', password='{}')",
        "host=db password={} port=5432",
        "Invalid token: {}",
        "login(password={}) failed",
        "Cookie: {}\nAccept: */*",
        "authorization: bearer {}",
        "git clone https://{}@git.example/shop",
        "Command '['mysql', '--password', '{}']' returned 1",
        "/sign-in?user%5Bpassword%5D={}&next=%2F",
    ],
)
def test_a_secret_is_known_by_its_place(text):
    assert mask(text.format("Zq81xw-Yt7_abcdefg_hij")) == text.format(MASK)


@pytest.mark.parametrize(
    "text",
    [
        "Invalid token: expired",
        "    login(user, password=password)",
        "    token = fetch_token2(user)",
        "if password == other:",
        "max_tokens=100000 and {'total_tokens': 123456, 'password': None}",
        "Missing fields: ['user', 'password', 'email']",
        "KeyError: 'password'",
        "GET /files?key=a.txt",
        '{"url":"https://shop.example:443","id":5,"email":"ada@example.com"}',
        "http://localhost:8000?email=ada@example.com",
        '{"password": "", "user": "ada", "pass": 300}',
        "Missing fields: ['token', 'user_id']",
        "Unexpected token: '}'",
        "Failed to refresh token: HTTP401 Unauthorized",
        "    token = self.oauth2.token",
    ],
)
def test_text_about_secrets_is_left_alone(text):
    assert mask(text) == text


@pytest.mark.parametrize(
    ("name", "is_it"),
    [
        (("JOBS_SCHEDULES", "feed", "args", 0), True),
        (("production", "JOBS_SCHEDULES", "feed"), True),
        (("FLASK_JOBS_SCHEDULES",), True),
        (("FLASK_JOBS_SCHEDULES__feed__args",), True),
        (("JOBS_SCHEDULES", "feed", "cron"), False),
        (("JOBS_SCHEDULES", "feeds"), False),
        (("feed", "args"), False),
    ],
)
def test_it_is_known_which_part_of_a_setting_was_encrypted(name, is_it):
    remember(name, "")
    assert was_decrypted("JOBS_SCHEDULES", "feed", "args") is is_it
