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
ABORTABLE = "self.all ??= new AbortController(); fetch('%s', all).catch(() => {})"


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


@pytest.mark.parametrize(
    ("devtools", "closed"), [(True, "page"), (True, "browser"), (False, "page")]
)
def test_every_attempt_ends(site, request, in_flight, devtools, closed):
    settings = {} if devtools else request.getfixturevalue("no_devtools")
    routes = {"/reset": Reply(fault="reset"), "/silent": SILENT, "/open": SILENT}
    worker = script(ABORTABLE % "/silent?worker" + "; onmessage = () => all.abort()")
    shop, paused = site("", routes | {"/worker": worker}), site("", {"/first": refusal(1)})
    steps = {
        "/socket": "new WebSocket('/socket')",
        "/reset?socket": "new WebSocket('/reset?socket')",
        "/reset?fetch": "fetch('/reset?fetch').catch(() => {})",
        "/reset?image": "new Image().src = '/reset?image'",
        "/silent?worker": "self.worker = new Worker('/worker')",
        "/silent?fetch": ABORTABLE % "/silent?fetch",
        "/silent?frame": "document.body.innerHTML = '<iframe src=/silent?frame>'",
        "/open": "fetch('/open').catch(() => {})",
    }
    cancel = "all.abort(); worker.postMessage(0); document.body.innerHTML = ''"
    left = []

    async def drive(page):
        await page.evaluate(f"() => {{ {'; '.join(steps.values())} }}")
        await eventually(lambda: set(steps) <= shop.paths)
        await page.request.get(paused.url("/first"))
        held = ABORTABLE % paused.url("/held")
        await page.evaluate(f"() => {{ {held}; setTimeout(() => {{ {cancel} }}, 300) }}")
        for path in ("/reset?call", "/silent?call"):
            with pytest.raises(Error):
                await page.request.get(shop.url(path), timeout=500)
        await asyncio.sleep(1)
        await eventually(lambda: in_flight() == {"open"}, 10)
        left.append(in_flight())
        await (page if closed == "page" else page.context.browser).close()
        await eventually(lambda: not in_flight(), 10)
        left.append(in_flight())

    render([shop.url()], drive, **settings)
    assert set(steps) <= shop.paths and left == [{"open"}, set()]
