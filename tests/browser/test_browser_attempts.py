"""However a browser's request ends, its attempt gives back the limits that it holds."""

import asyncio

import pytest
from playwright.async_api import Error

from scrapy_rfc9309._admission import Attempt, Phase
from scrapy_rfc9309.testing import Reply

from ..browsing import eventually, render, script
from ..support import refusal

pytest_plugins = ["tests.browser_fixtures"]

SILENT = Reply(delay=600)
ABORTED = """const stop = new AbortController();
fetch('%s', {signal: stop.signal}).catch(() => {}); setTimeout(() => stop.abort(), 300)"""


@pytest.fixture
def in_flight(monkeypatch):
    """Return a function that gives the paths of the browser's attempts that have not ended."""
    attempts, send = [], Attempt.send

    async def record(self):
        attempts.append(self)
        return await send(self)

    monkeypatch.setattr(Attempt, "send", record)
    return lambda: {
        each.request.url.split("/", 3)[3]
        for each in attempts
        if each.phase in (Phase.RESERVED, Phase.SENT)
    }


@pytest.mark.parametrize("devtools", [True, False])
@pytest.mark.parametrize("closed", ["page", "browser"])
def test_every_attempt_ends(site, request, in_flight, devtools, closed):
    settings = {} if devtools else request.getfixturevalue("no_devtools")
    routes = {"/reset": Reply(fault="reset"), "/silent": SILENT, "/open": SILENT}
    shop = site("", routes | {"/worker": script(ABORTED % "/silent?worker")})
    paused, left = site("", {"/first": refusal(1)}), []
    steps = [
        "new WebSocket('/socket')",
        "new WebSocket('/reset?socket')",
        "fetch('/reset?fetch').catch(() => {})",
        "new Image().src = '/reset?image'",
        "new Worker('/worker')",
        ABORTED % "/silent?fetch",
        ABORTED % paused.url("/cancelled-while-held"),
        "document.body.innerHTML = '<iframe src=/silent?frame>';"
        "setTimeout(() => document.body.innerHTML = '', 300)",
    ]

    async def drive(page):
        await page.request.get(paused.url("/first"))
        for step in [*steps, "fetch('/open').catch(() => {})"]:
            await page.evaluate(f"() => {{ {step} }}")
        for path in ("/reset?call", "/silent?call"):
            with pytest.raises(Error):
                await page.request.get(shop.url(path), timeout=500)
        await asyncio.sleep(1)
        await eventually(lambda: in_flight() == {"open"}, 5)
        left.append(in_flight())
        await (page if closed == "page" else page.context.browser).close()
        await eventually(lambda: not in_flight(), 5)
        left.append(in_flight())

    render([shop.url()], drive, **settings)
    assert left == [{"open"}, set()]
    assert {"/socket", "/reset?image", "/silent?worker", "/silent?frame"} <= shop.paths
