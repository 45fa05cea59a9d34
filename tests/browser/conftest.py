"""Chromium, and a served app for it to visit."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import find_program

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
        contexts.append(chromium.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", complaints.append)
        page.on("console", note)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert complaints == []


@pytest.fixture
def server(chromium, serve, tmp_path):
    """shop_app.py, served in timer mode."""
    shutil.copy(Path(__file__).with_name("shop_app.py"), tmp_path / "app.py")
    server = serve("flask-run")
    server.wait_until_listening()
    return server


@pytest.fixture
def link(server, tmp_path):
    command = [sys.executable, "-m", "flask", "jobs", "admin-link", "--base-url", server.url]
    return subprocess.check_output(command, cwd=tmp_path, text=True).strip()
