"""Decrypted secrets are hidden in text, however a library spelled them."""

import json
from urllib.parse import quote, quote_plus

import pytest
from sqlalchemy import URL

from flask_jobs.secrets import mask
from flask_jobs.secrets.masking import remember
from tests.secrets import samples

AWKWARD = "p@ss/wo rd'\\é\n+x"


def test_loading_masks_what_was_encrypted_and_nothing_else(encrypted, load):
    text = f"{samples.URL} refused hunter2!x; correct horse, battery staple, 16 times"
    assert mask(text) == text
    load(encrypted)
    assert mask(text) == "******** refused ********; ********, battery staple, 16 times"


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
    remember({"table": [{"nested": AWKWARD}]})
    assert mask(spell(AWKWARD)) == masked


@pytest.mark.parametrize(
    ("secret", "text", "masked"),
    [
        ("redis://:p%40ssword@cache", "bad p@ssword", "bad ********"),
        ("x://me:s3cret@db?as=a@b", "bad s3cret", "bad ********"),
        ("postgres://me:pw@db", "postgresql://me:pw@db", "postgresql://me********db"),
        ("https://0123456789abcdef@host/1", "key 0123456789abcdef", "key ********"),
        ("Server=db;Password={a;b c};", "db said a;b c", "db said ********"),
        ("Server=db;Pwd=open sesame;", "db said open sesame", "db said ********"),
        ("-\nMIIEvQIBADANBgkqhkiG\n-", "at MIIEvQIBADANBgkqhkiG", "at ********"),
        ("hunter2", r"a\nhunter2b", r"a\n********b"),
        ("prod", "prod, product", "********, product"),
        (["abcdefgh", "efghijkl"], "abcdefghijkl!", "********!"),
        (12345678, "PIN 12345678", "PIN ********"),
        (["", "on", "    ", 5432, True], "on    5432 True", "on    5432 True"),
    ],
)
def test_parts_and_short_values(secret, text, masked):
    remember(secret)
    assert mask(text) == masked
