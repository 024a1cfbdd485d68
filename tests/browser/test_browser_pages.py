"""What a page's own responses and steps do to the crawl, and that none of them hangs it."""

import asyncio
import gc
import shlex
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.async_api import TimeoutError as NavigationTimeout
from scrapy.utils.asyncio import create_looping_call
from scrapy_playwright.page import PageMethod
from scrapy_playwright.provider import PlaywrightBrowserProvider

from scrapy_rfc9309 import RobotsDisallowed
from scrapy_rfc9309._browser.pages import wait_closed
from scrapy_rfc9309._browser.tabs import Tab
from scrapy_rfc9309._browser.timeouts import bounded
from scrapy_rfc9309.testing import Reply

from ..browsing import eventually, render
from ..support import PRIVATE, given, need, pages, redirect, refusal


@pytest.mark.parametrize("path", ["/private", "/hop"])
def test_a_forbidden_goto_just_as_another_navigation_is_answered(site, path):
    routes = {"/slow": Reply(body="<p>slow", delay=0.3), "/hop": redirect("/private")}
    shop, errors = site(PRIVATE, routes), []

    async def drive(page):
        await page.evaluate("location = '/slow'")
        await eventually(lambda: "/slow" in shop.paths)
        time.sleep(1.5)  # so that the answer is heard of only after `goto` has begun
        try:
            await page.goto(shop.url(path))
        except Exception as error:
            errors.append(type(error))

    render([shop.url()], drive)
    assert errors == [RobotsDisallowed] and "/private" not in shop.paths


def test_refused_pages_all_go_again(site):
    shops = [site("", {"/": [refusal(1, body="<p>no"), "<p>yes"]}) for _ in range(8)]
    outcome = render([shop.url() for shop in shops], CONCURRENT_REQUESTS=4)
    assert [response.css("p::text").get() for response in outcome.responses] == ["yes"] * 8


def test_a_navigation_stopped_on_a_busy_loop_logs_no_error(site):
    closed = site(PRIVATE)
    shop = site("", {"*": redirect(closed.url("/private"))})
    # Slow callbacks bring the browser's error and our look at the gate into one turn of the loop.
    busy = create_looping_call(lambda: shop.pages and time.sleep(0.005))
    busy.start(0.001)
    try:
        outcome = render(pages(shop, 30), CONCURRENT_REQUESTS=2, CLOSESPIDER_TIMEOUT=90)
    finally:
        busy.stop()
    assert outcome.error_types() == [RobotsDisallowed] * 30
    # asyncio logs these when they are collected, which may be after this test.
    unread = [f for f in gc.get_objects() if type(f) is asyncio.Future and f._log_traceback]
    assert not [future for future in unread if shop.url() in str(future.exception())]


def in_own_loop(work):
    """The reactor's loop counts as running in this thread."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, work).result()


@pytest.mark.parametrize("obeys", [True, False])
def test_a_page_that_does_not_close_is_asked_again_and_then_left(obeys):
    calls = []

    async def close():
        closing = asyncio.get_running_loop().create_future()

        async def force_close():
            calls.append(obeys and closing.set_result(None))

        await wait_closed(closing, Tab(None, force_close=force_close), each=0.01)
        return closing.cancelled()

    assert in_own_loop(close()) is not obeys and (len(calls) == 1) is obeys


def test_a_command_without_an_answer_times_out():
    with pytest.raises(TimeoutError, match=r"Asking took more than 0\.01 s"):
        in_own_loop(bounded(asyncio.sleep(60), "Asking", 0.01))


def test_a_refusal_of_any_asset_pauses_its_origin(site):
    """Chromium hides the response from the page if it is another origin's and has an HTML body."""
    no = refusal(2, body="<html>Slow down</html>")
    image, script, hop, routed = (site("", {"/asset": no}, host="127.0.0.2") for _ in range(4))
    shop = site("", {"/asset": no, "/hop": redirect(hop.url("/asset"))})
    shop.routes["/"] = (
        f"<script src={script.url('/asset')}></script><img src={image.url('/asset')}>"
        "<img src=/hop><img src=/routed>"
    )
    sites = [shop, image, script, hop, routed]

    async def init(page, request):
        await page.route("**/routed", lambda route: route.continue_(url=routed.url("/asset")))

    async def drive(page):
        await page.evaluate(
            "new Promise(done => Object.assign(new Image(), {onerror: done, src: '/asset#a'}))"
        )
        await asyncio.gather(*(page.request.get(each.url("/next")) for each in sites))

    render([shop.url()], drive, meta={"playwright_page_init_callback": init})
    for each in sites:
        hits = {hit.path: hit for hit in each.hits}
        assert hits["/next"].time - hits["/asset"].answered >= 2, sites.index(each)


def test_an_image_that_failed_once_is_still_heard_when_it_is_refused(site):
    images = site("", {"/image": ["<html>hidden", refusal(1)]}, host="127.0.0.2")
    load = "src => new Promise(done => Object.assign(new Image(), {onerror: () => done(), src}))"

    async def drive(page):
        for _ in range(3):
            await page.evaluate(load, images.url("/image"))

    render([site().url()], drive)
    assert len(images.gaps) == 2 and images.gaps[1] >= 1


def test_retry_after_on_the_redirect_of_an_image(site):
    shop = site("", {"/": "<img src=/hop>", "/hop": redirect("/next", **{"Retry-After": "1"})})
    render([shop.url()])
    assert [hit.path for hit in shop.pages] == ["/", "/hop", "/next"] and shop.gaps[1] >= 1


def test_a_forbidden_step_of_a_loaded_page_fails_alone(site):
    link = "<a id=a download href=/private>x</a>"
    routes = {
        "/early-download": f"{link}<script>a.click()</script><img src=/slow>",
        "/download": f"{link}<script>onload = () => setTimeout(() => a.click(), 100)</script>",
        "/location": f"{link}<script>onload = () => location = '/away'</script>",
        "/refresh": f"{link}<meta http-equiv=refresh content='0;url=/private'>",
    }
    shop = site(PRIVATE, routes | {"/away": redirect("/private"), "/slow": Reply(delay=0.5)})
    meta = {"playwright_page_methods": [PageMethod("wait_for_timeout", 700)]}
    outcome = render([shop.url(path) for path in routes], meta=meta, METAREFRESH_ENABLED=False)
    assert not outcome.errors
    assert sorted(outcome.fetched) == sorted(shop.url(path) for path in routes)
    assert all(response.css("#a") for response in outcome.responses)
    assert "/private" not in shop.paths and outcome.stats["rfc9309/browser/disallowed"] == 4


def test_a_page_that_leaves_before_it_has_loaded_is_a_redirect(site):
    shop = site(PRIVATE, {"/": "<script>location = '/private'</script><p>never parsed"})
    outcome = render([shop.url()])
    assert outcome.error_types() == [RobotsDisallowed] and shop.paths == {"/"}


def test_x_robots_tag_keeps_its_lines(site):
    lines = ["otherbot: noarchive, noindex", "nofollow"]
    shop = site(
        "", {"/": redirect("/page"), "/page": Reply(body="<p>", headers={"X-Robots-Tag": lines})}
    )
    (response,) = render([shop.url()]).responses
    assert response.headers.getlist("X-Robots-Tag") == [line.encode() for line in lines]


@pytest.mark.parametrize("unknown", ["", ",NewInPlaywright"])
def test_no_feature_of_playwrights_or_the_users_is_lost(site, tmp_path, unknown):
    wrapper = tmp_path / "browser"
    wrapper.write_text(f"""#!/bin/sh
for arg; do
    shift
    case $arg in --enable-features=*) [ "$seen" ] || arg=$arg{unknown}; seen=1;; esac
    set -- "$@" "$arg"
done
printf '%s\\n' "$@" > {shlex.quote(str(tmp_path))}/arguments
exec {shlex.quote(need("chromium"))} "$@"
""")
    wrapper.chmod(0o755)
    args = ["--enable-features=One", "--enable-features=Two"]
    assert render([site().url()], launch={"executable_path": str(wrapper), "args": args}).fetched
    given = [
        set(line.partition("=")[2].split(","))
        for line in (tmp_path / "arguments").read_text().splitlines()
        if line.startswith("--enable-features=")
    ]
    assert len(given) >= 3 and set().union(*given) == given[-1]


def test_in_observe_mode_the_browser_sends_what_it_would_without_the_add_on(site):
    script = "new WebSocket('/private/socket'); new SharedWorker('/private/worker')"
    routes = {"/": f"<img src=/private/1><img src=/hop><script>{script}</script>"}
    shop, args = site(PRIVATE, routes | {"/hop": redirect("/private/2")}), []

    class Curious(PlaywrightBrowserProvider):
        async def launch_browser(self):
            args.append(self.config.launch_options["args"])
            return await super().launch_browser()

    async def drive(page):
        await page.request.get(shop.url("/private/call"))
        await eventually(lambda: len(shop.pages) == 7)

    sent = []
    for settings in ({"ADDONS": {}}, {"RFC9309_MODE": "observe"}):
        shop.hits.clear()
        outcome = render([shop.url()], drive, PLAYWRIGHT_BROWSER_PROVIDER=Curious, **settings)
        sent.append({hit.path: hit.headers | {"sec-websocket-key": ""} for hit in shop.pages})
    assert len(sent[0]) == 7 and sent[0] == sent[1] and args[0] == args[1]
    assert outcome.stats["rfc9309/browser/disallowed"] == 5


def test_in_observe_mode_a_page_is_rendered_although_robots_txt_is_unreachable(site):
    down = site(Reply(503))
    outcome = render([down.url()], RFC9309_MODE="observe", RETRY_TIMES=0, CLOSESPIDER_TIMEOUT=15)
    assert len(outcome.responses) == len(down.pages) == 1


def test_a_page_that_keeps_asking_a_silent_origin_still_times_out(site):
    silent = site(Reply(delay=600))
    asking = f"<script>setInterval(() => fetch('{silent.url()}').catch(() => {{}}), 100)</script>"
    shop = site("", {"/": f"{asking}<img src=/slow>", "/slow": Reply(delay=600)})
    outcome = render(
        [shop.url()], PLAYWRIGHT_DEFAULT_NAVIGATION_TIMEOUT=1000, **given(subresource_wait=0.3)
    )
    assert outcome.error_types() == [NavigationTimeout]


def test_patchright_has_classes_of_its_own(site):
    patchright = pytest.importorskip("patchright.async_api")
    shop, results = site(PRIVATE, {"/": "<img src=/private>", "/slow": Reply(delay=5)}), []
    paused = site("", {"/plain": refusal(1)})

    class Patched(PlaywrightBrowserProvider):
        async def start(self):
            self.playwright = await patchright.async_playwright().start()
            self.browser_type = self.playwright.chromium

    async def drive(page):
        results.append(type(await page.request.get(paused.url("/plain"))))
        with pytest.raises(patchright.TimeoutError):
            await page.goto(shop.url("/slow"), timeout=200)
        # Its request is let go only after the browser has closed.
        await page.goto(shop.url())
        await page.evaluate("url => { fetch(url) }", paused.url())
        await page.context.browser.close()
        await asyncio.sleep(1.2)

    render([shop.url()], drive, PLAYWRIGHT_BROWSER_PROVIDER=Patched)
    assert results == [patchright.APIResponse] and shop.paths == {"/", "/slow"}
