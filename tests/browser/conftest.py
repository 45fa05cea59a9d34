"""Chromium, and a served app for it to visit."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.processes import FLASK
from tests.support.programs import find_program
from tests.support.services import Nginx

_QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


# Playwright keeps an event loop running on this thread, so it must not outlive a module.
@pytest.fixture(scope="module")
def chromium():
    path = find_program("chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_QUIET)


@pytest.fixture
def open_page(chromium):
    """`open_page(**options)` returns a page. A script error or blocked content fails the test."""
    contexts, complaints = [], []

    def note(message):
        if "Content Security Policy" in message.text:
            complaints.append(message.text)

    def open_page(**options):
        contexts.append(chromium.new_context(ignore_https_errors=True, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", complaints.append)
        page.on("console", note)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert complaints == []


@pytest.fixture
def site(request, chromium, serve, tmp_path):
    """shop_app.py in timer mode: its `server`, and a `link` into its admin pages.

    With the parameter "production" it has PostgreSQL, two processes, and a proxy in front. A dict
    gives it that too, and these environment variables.
    """
    shutil.copy(Path(__file__).with_name("shop_app.py"), tmp_path / "app.py")
    with ExitStack() as stack:
        if kind := getattr(request, "param", None):
            env = {"FLASK_JOBS_DATABASE_URL": request.getfixturevalue("postgres_url")}
            env |= kind if isinstance(kind, dict) else {}
            server = serve("gunicorn-sync", workers=2, env=env)
            url = stack.enter_context(Nginx(server.url)).url()
        else:
            env, server = {}, serve("flask-run")
            url = server.url
        server.wait_until_listening()
        command = [*FLASK, "jobs", "admin-link", "--base-url", url]
        link = subprocess.check_output(command, cwd=tmp_path, env=os.environ | env, text=True)
        yield SimpleNamespace(server=server, link=link.strip(), root=f"{url}/admin/jobs", env=env)
