"""Signed-in visitors of the console.

console        on the fake engine (`fake`), served from this process
live_console   on the real engine (`live`)
browse         browse(console, "/runs") is a signed-in page in Chromium
"""

import os
import shutil
import threading
from contextlib import contextmanager
from unittest.mock import patch

import pytest
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from orchestrator.web.console.app import create_app
from visitor import Visitor, launch_chromium


@contextmanager
def served(driver):
    with patch.dict(os.environ, driver.env):
        server = make_server("127.0.0.1", 0, create_app(driver.app), threaded=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield Visitor(driver, f"http://127.0.0.1:{server.port}")
        finally:
            server.shutdown()


@pytest.fixture
def console(fake):
    with served(fake) as visitor:
        yield visitor


@pytest.fixture
def live_console(live):
    with served(live) as visitor:
        yield visitor


@pytest.fixture(scope="module")
def chromium():
    if not shutil.which("chromium"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture
def browse(chromium):
    """Options go to Playwright's new_context. A script error, or a breach of the content policy, fails."""
    contexts, problems = [], []

    def open_page(visitor, path="/", **options):
        contexts.append(context := chromium.new_context(**options))
        context.set_default_timeout(120_000)
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        page.goto(visitor.sign_in_address())
        if path != "/":
            page.goto(visitor.url(path))
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert problems == []
