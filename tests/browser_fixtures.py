"""Fixtures for the tests that render."""

import subprocess

import pytest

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
def no_devtools(monkeypatch):
    """Chromium stands in for Firefox and WebKit, of which Playwright needs its own builds."""
    from scrapy_rfc9309._browser import provider

    plain = provider.Launch
    monkeypatch.setattr(
        provider, "Launch", lambda renderer, chromium, remote: plain(renderer, False, remote)
    )
