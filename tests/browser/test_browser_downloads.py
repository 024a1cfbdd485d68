"""Downloads of links, which Chromium shows to a DevTools session only one at a time."""

import asyncio

import pytest
from scrapy_playwright.page import PageMethod

from scrapy_rfc9309.testing import Reply

from ..browsing import eventually, render
from ..support import PRIVATE, delay, given, redirect, refusal

CLICK_ALL = "for (const link of document.links) link.click()"


def links(*paths):
    return "".join(f"<a download href={path}>x</a>" for path in paths)


def forbidden(shop):
    return [path for path in shop.paths if path.startswith("/private")]


def collecting(count, files):
    """Click every link at once, and wait for `count` downloads to end."""

    async def drive(page):
        downloads = []
        page.on("download", lambda download: downloads.append(download))
        await page.evaluate(CLICK_ALL)
        await eventually(lambda: len(downloads) >= count)
        for each in downloads:
            if not await each.failure():
                files.append((each.url, each.suggested_filename, (await each.path()).read_text()))

    return drive


def test_downloads_that_start_together_are_each_gated_once(site):
    paths = [f"/{kind}/{n}" for n in range(3) for kind in ("slow", "private", "hop")]
    routes = {f"/slow/{n}": Reply(body="file", delay=1.5) for n in range(3)}
    routes |= {f"/hop/{n}": redirect(f"/private/hop{n}") for n in range(3)}
    shop, files = site(PRIVATE, routes | {"/": links(*paths)}), []
    outcome = render([shop.url()], collecting(9, files))
    assert not forbidden(shop) and len(files) == 3
    assert outcome.stats["rfc9309/browser/disallowed"] == 6
    assert outcome.stats["rfc9309/browser/allowed"] == len(shop.pages) == 7


def test_downloads_of_several_pages(site):
    page = f"{links('/slow', '/private')}<script>{CLICK_ALL}</script>"
    shop = site(PRIVATE, {"*": page, "/slow": Reply(delay=1)})

    async def drive(page):
        await eventually(lambda: sum(hit.path == "/slow" for hit in shop.hits) == 4)
        await asyncio.sleep(0.5)

    outcome = render([shop.url(f"/{n}") for n in range(4)], drive)
    assert len(outcome.responses) == 4 and not forbidden(shop)
    assert sum(hit.path == "/slow" for hit in shop.hits) == 4


@pytest.mark.parametrize("way", ["<iframe src={}></iframe>", "<script>open('{}')</script>"])
def test_downloads_of_another_sites_frame_or_popup(site, way):
    page = f"{links('/slow', '/private/1', '/private/2', '/last')}<script>{CLICK_ALL}</script>"
    other = site(PRIVATE, {"/": page, "/slow": Reply(delay=1)}, host="127.0.0.2")

    async def drive(page):
        await eventually(lambda: "/last" in other.paths)

    render([site("", {"/": way.format(other.url())}).url()], drive)
    assert other.paths == {"/", "/slow", "/last"}


@pytest.mark.parametrize("then", ["", "frames[0].frameElement.remove()"], ids=["kept", "removed"])
def test_downloads_of_a_frame_that_its_parent_fills(site, then):
    paths = links("/slow", "/private/1", "/private/2", "/last")
    fill = f"const {{document}} = frames[0]; document.body.innerHTML = '{paths}'; {CLICK_ALL}"
    shop = site(PRIVATE, {"/": "<iframe></iframe>", "/slow": Reply(delay=1)})

    async def drive(page):
        await page.evaluate(f"() => {{ {fill}; {then} }}")
        await eventually(lambda: "/last" in shop.paths)

    render([shop.url()], drive)
    assert shop.paths == {"/", "/slow", "/last"}


def test_the_page_sees_one_navigate_event_for_a_click(site):
    listen = "navigation.onnavigate = e => seen.push([e.userInitiated, e.sourceElement.id])"
    shop = site("", {"/": f"<a id=a download href=/file>x</a><script>seen = []; {listen}</script>"})
    seen = []

    async def drive(page):
        async with page.expect_download():
            await page.click("#a")
        seen.extend(await page.evaluate("seen"))

    render([shop.url()], drive)
    assert seen == [[True, "a"]]


def test_a_page_without_scripts_during_a_download(site, caplog):
    shop = site(PRIVATE, {"/": links("/slow", "/private"), "/slow": Reply(delay=5)})

    async def drive(page):
        await page.click("[href='/slow']", no_wait_after=True)
        await eventually(lambda: "/slow" in shop.paths)
        async with page.expect_download():
            await page.click("[href='/private']")

    outcome = render(
        [shop.url()], drive, meta={"playwright_context_kwargs": {"java_script_enabled": False}}
    )
    assert not forbidden(shop) and outcome.stats["rfc9309/browser/disallowed"] == 1
    assert caplog.text.count("A context has scripts off") == 1


def test_allowed_downloads_arrive_as_they_do_without_the_add_on(site):
    named = Reply(body="named", headers={"Content-Disposition": "attachment; filename=far.txt"})
    far = site("", {"/far": named}, host="127.0.0.2")
    page = (
        "<a download=mine.txt href=/a>x</a><a download=b.txt rel=noreferrer href=/b>x</a>"
        "<a download=c.txt href=/hop onclick='fetch(`/clicked`)'>x</a>"
        f"<a download=d.txt href=data:,d>x</a>{links('/away')}"
    )
    routes = {"/a": "a", "/b": "b", "/hop": redirect("/c"), "/c": "c"}
    shop = site("", routes | {"/": page, "/away": redirect(far.url("/far"))})
    runs = []
    for settings in ({"ADDONS": {}}, {}):
        shop.hits.clear()
        render([shop.url()], collecting(5, files := []), **settings)
        runs.append(
            (sorted(files), sorted((hit.path, hit.headers.get("referer")) for hit in shop.pages))
        )
    assert len(runs[0][0]) == 5 and runs[0] == runs[1]


def test_a_page_that_leaves_at_once_still_gets_its_downloads(site):
    leave = f"<script>onload = () => {{ {CLICK_ALL}; location = '/thanks' }}</script>"
    shop = site(PRIVATE, {"/": links("/1", "/private", "/2", "/3") + leave})
    meta = {"playwright_page_methods": [PageMethod("wait_for_url", "**/thanks")]}

    async def drive(page):
        await eventually(lambda: "/3" in shop.paths)

    render([shop.url()], drive, meta=meta)
    assert shop.paths == {"/", "/1", "/2", "/3", "/thanks"}


def test_a_download_just_before_the_spider_moves_on(site):
    shop = site("", {"/": links("/1", "/2")})

    async def drive(page):
        await page.evaluate(CLICK_ALL)
        await page.goto(shop.url("/next"))
        await eventually(lambda: "/2" in shop.paths)

    render([shop.url()], drive)
    assert shop.paths == {"/", "/1", "/2", "/next"}


@pytest.mark.parametrize("rules", ["", delay(1)], ids=["free", "Crawl-delay"])
def test_downloads_just_before_the_spider_closes_its_page(site, rules):
    shop, files = site(rules, {"/": links("/1", "/2"), "/1": "one", "/2": "two"}), []

    async def drive(page):
        downloads = []
        page.on("download", lambda download: downloads.append(download))
        await page.evaluate(CLICK_ALL)
        await page.close()
        files.extend([(await each.path()).read_text() for each in downloads])

    render([shop.url()], drive)
    assert sorted(files) == ["one", "two"]


def test_a_download_that_cannot_go_before_its_page_closes_is_logged(site, caplog):
    shop = site(delay(60), {"/": links("/1")})

    async def drive(page):
        await page.evaluate(CLICK_ALL)
        await page.close()

    render([shop.url()], drive, **given(subresource_wait=0.3))
    assert shop.paths == {"/"} and "its downloads that still waited are lost" in caplog.text


def test_the_refusal_of_a_second_download_pauses_its_origin(site):
    shop = site("", {"/": links("/slow", "/no"), "/slow": Reply(delay=3), "/no": refusal(1)})

    async def drive(page):
        async with page.expect_download(lambda download: download.url.endswith("/no")):
            await page.evaluate(CLICK_ALL)
        await page.request.get(shop.url("/next"))

    render([shop.url()], drive)
    hits = {hit.path: hit for hit in shop.hits}
    assert hits["/next"].time - hits["/no"].answered >= 1
