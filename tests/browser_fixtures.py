"""Fixtures for the tests that render."""

import subprocess

import pytest
from playwright.async_api import Browser, Error

from .browsing import launch_options
from .support import free_port


@pytest.fixture
def remote_chromium(tmp_path):
    port, options = free_port(), launch_options()
    args = [
        "--disable-popup-blocking",
        "--headless",
        "--no-sandbox",
        f"--remote-debugging-port={port}",
        f"--user-data-dir={tmp_path}/remote",
    ]
    command = [options["executable_path"], *options["args"], *args]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as browser:
        assert any("DevTools listening" in line for line in browser.stderr)
        yield f"http://127.0.0.1:{port}"
        browser.terminate()


@pytest.fixture
def no_devtools(monkeypatch, remote_chromium):
    """Settings for a remote Chromium that gives no DevTools session, as some services do."""

    async def withhold(self):
        raise Error("no DevTools here")

    monkeypatch.setattr(Browser, "new_browser_cdp_session", withhold)
    return {"PLAYWRIGHT_CDP_URL": remote_chromium, "PLAYWRIGHT_LAUNCH_OPTIONS": {}}
