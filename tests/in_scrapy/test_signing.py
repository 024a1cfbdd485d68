"""No wait of ours leaves a signature older than Scrapy's own retry would."""

import asyncio
import re
import time

import pytest
import scrapy

from scrapy_rfc9309 import OriginPaused
from scrapy_rfc9309.testing import Reply

from ..browsing import render
from ..support import Probe, crawl, delay, pages, redirect, refusal, served
from ..test_formats import redis_settings

in_url = re.compile(r"at=([\d.]+)").search
FIFO = {
    "SCHEDULER_MEMORY_QUEUE": "scrapy.squeues.FifoMemoryQueue",
    "SCHEDULER_DISK_QUEUE": "scrapy.squeues.PickleFifoDiskQueue",
}


def with_parameter(request, name, value):
    if "/robots.txt" in request.url:
        return None
    return request.replace(url=f"{request.url}{'&' if '?' in request.url else '?'}{name}={value}")


class EveryTime:
    def process_request(self, request):
        request.headers["X-Signed-At"] = str(time.monotonic())


class HeaderOnce:
    def process_request(self, request):
        request.headers.setdefault("X-Bogus", str(time.monotonic()))


class UrlOnce:
    def process_request(self, request):
        if "at=" not in request.url:
            return with_parameter(request, "at", time.monotonic())
        return None


class UrlByMeta:
    def process_request(self, request):
        if request.meta.get("signed"):
            return None
        if signed := with_parameter(request, "at", time.monotonic()):
            signed.meta["signed"] = True
        return signed


class SameKey:
    def process_request(self, request):
        return None if "key=" in request.url else with_parameter(request, "key", "k")


def signed_at(hit):
    in_header = hit.headers.get("x-signed-at") or hit.headers.get("x-bogus")
    return float(in_header or in_url(hit.path)[1])


def oldest_signature(shop):
    return max(hit.time - signed_at(hit) for hit in shop.pages)


@pytest.mark.parametrize("signer", [EveryTime, HeaderOnce])
def test_a_request_leaves_with_a_fresh_signature_after_a_pause(site, signer):
    shop = site("", {"*": [refusal(3), "ok"]})
    slowly = {"DOWNLOAD_DELAY": 0.2, "CONCURRENT_REQUESTS_PER_DOMAIN": 3}
    outcome = crawl(pages(shop, 5), DOWNLOADER_MIDDLEWARES={signer: 543}, **slowly)
    assert len(outcome.fetched) == 5 and oldest_signature(shop) < 2.9
    for response in outcome.responses:
        assert response.request.url == response.url and not response.request.dont_filter
        assert not [key for key in response.meta if "rfc9309" in key or key == "retry_times"]


@pytest.mark.parametrize("signer", [EveryTime, HeaderOnce])
@pytest.mark.parametrize("robots", [Reply(delay=3), [refusal(3), ""]], ids=["slow", "429"])
def test_a_middleware_that_comes_before_ours_signs_again(site, signer, robots):
    shop = site(robots)
    assert len(crawl(pages(shop, 2), DOWNLOADER_MIDDLEWARES={signer: 50}).fetched) == 2
    assert oldest_signature(shop) < 2.9


def test_a_redirect_that_has_waited_gets_no_key_that_scrapy_took_off(site):
    class KeyOnce(HeaderOnce):
        def process_request(self, request):
            if "/robots.txt" not in request.url and not request.meta.get("keyed"):
                request.headers["Authorization"], request.meta["keyed"] = "Bearer key", True
                super().process_request(request)

    moved = site([refusal(3), ""])
    shop = site("", {"*": redirect(moved.url("/new"))})
    assert crawl(pages(shop, 1), DOWNLOADER_MIDDLEWARES={KeyOnce: 543}).fetched
    (hit,) = moved.pages
    assert "authorization" not in hit.headers and signed_at(hit) == signed_at(shop.pages[0])


class EveryUrlOnce:
    def process_request(self, request):
        return (
            None
            if "?" in request.url
            else request.replace(url=f"{request.url}?at={time.monotonic()}")
        )


class Slow:
    async def process_request(self, request):
        await asyncio.sleep(request.meta.get("slow", 0))


@pytest.mark.parametrize("signer", [EveryTime, HeaderOnce, EveryUrlOnce])
def test_robots_txt_leaves_with_a_fresh_signature_after_a_pause(site, signer):
    first, second = site([refusal(4), ""]), site()
    requests = [first.url("/"), scrapy.Request(second.url("/"), meta={"slow": 0.7})]
    middlewares = {signer: 543, Slow: 540}
    outcome = crawl(requests, DOWNLOADER_MIDDLEWARES=middlewares, RFC9309_SCOPE="host")
    assert len(outcome.fetched) == 2
    asked = second.hits[0]
    assert asked.path.startswith("/robots.txt") and asked.time > first.hits[0].time + 4
    assert asked.time - signed_at(asked) < 2.9


@pytest.mark.parametrize(
    "settings",
    [{}, {"JOBDIR": "job"}],
    ids=["memory", "JOBDIR"],
)
def test_signed_urls_that_queue_for_their_turn_are_fresh(site, settings):
    shop = site(delay(0.8))
    middlewares = {SameKey: 540, UrlOnce: 543}
    outcome = crawl(pages(shop, 6), DOWNLOADER_MIDDLEWARES=middlewares, **FIFO, **settings)
    assert len(outcome.fetched) == len(shop.pages) == 6 and oldest_signature(shop) < 2.9
    assert all(hit.path.count("=") == 2 for hit in shop.pages) and sum(shop.gaps) > 3.6


@pytest.mark.filterwarnings("ignore:Passing a 'spider' argument")  # scrapy-redis's
@pytest.mark.parametrize("signer", [EveryTime, HeaderOnce])
def test_a_request_from_redis_is_signed_again(site, redis_server, signer):
    shop = site("", {"*": [refusal(3), "ok"]})
    settings = redis_settings(redis_server, "PriorityQueue")
    outcome = crawl(pages(shop, 3), DOWNLOADER_MIDDLEWARES={signer: 543}, **settings)
    assert len(outcome.fetched) == 3 and oldest_signature(shop) < 2.9


@pytest.mark.parametrize("signer", [EveryTime, HeaderOnce])
def test_a_rendered_request_is_signed_again(site, signer):
    shop = site("", {"*": [refusal(4, body="<p>no"), "<p>ok"]})
    outcome = render(pages(shop, 1), DOWNLOADER_MIDDLEWARES={signer: 543})
    assert [response.css("p::text").get() for response in outcome.responses] == ["ok"]
    assert signed_at(shop.pages[1]) >= shop.pages[0].answered + 4


def test_a_request_that_waits_in_the_browser_is_signed_again(site):
    shop = site(delay(2.9))
    # With the rules in the store, both pages are opened before either has had its turn.
    job = {"DOWNLOADER_MIDDLEWARES": {HeaderOnce: 543}, "JOBDIR": "job"}
    crawl([shop.url("/first")], **job)
    time.sleep(2.9)
    render(pages(shop, 2), **job)
    assert len(shop.pages) == 3 and signed_at(shop.pages[2]) > shop.pages[1].time


def test_a_key_that_stays_the_same_is_no_duplicate_the_second_time(site):
    shop = site("", {"*": [refusal(2.2), "ok"]})
    crawl(pages(shop, 3), DOWNLOADER_MIDDLEWARES={SameKey: 543})
    assert sorted(served(shop)) == [f"/page/{number}?key=k" for number in range(3)]


def test_signing_again_does_not_reset_the_count_of_refusals(site):
    shop = site("", {"*": refusal(2.1)})
    outcome = crawl(pages(shop, 1), DOWNLOADER_MIDDLEWARES={UrlOnce: 543}, RFC9309_MAX_REFUSALS=1)
    assert outcome.error_types() == [OriginPaused] and len(shop.pages) == 2


def test_an_errback_gets_a_signed_url_with_the_meta_that_says_so(site):
    class Keeping(Probe):
        def failed(self, failure):
            self.responses.append(failure.request)

    shop = site("", {"*": refusal(2.1)})
    settings = {"DOWNLOADER_MIDDLEWARES": {UrlByMeta: 543}, "RFC9309_MAX_REFUSALS": 1}
    (request,) = crawl(pages(shop, 1), spider=Keeping, **settings).responses
    assert in_url(request.url) and request.meta["signed"]


def test_a_request_that_skips_the_scheduler_is_signed_again(site):
    class Inline(Probe):
        async def parse(self, response):
            request = scrapy.Request(shop.url("/inline"))
            self.responses.append(await self.crawler.engine.download_async(request))

    shop = site("", {"*": ["ok", refusal(3), "ok"]})
    outcome = crawl([shop.url("/")], spider=Inline, DOWNLOADER_MIDDLEWARES={HeaderOnce: 543})
    assert [each.status for each in outcome.responses] == [200] and oldest_signature(shop) < 2.9


@pytest.mark.parametrize("guarded", [False, True])
def test_a_middleware_gets_back_what_it_leased_to_a_request_that_then_waits(site, guarded):
    pool = asyncio.Queue()

    class Leasing:
        async def process_request(self, request):
            if not (guarded and "lease" in request.meta):
                request.meta["lease"] = await pool.get()
                request.headers["X-Api-Key"] = "k"

        def process_response(self, request, response):
            self.process_exception(request, None)
            return response

        def process_exception(self, request, exception):
            if "lease" in request.meta:
                pool.put_nowait(request.meta.pop("lease"))

    for lease in range(3):
        pool.put_nowait(lease)
    shop, limits = site(), [{"rate": "2/second", "per": "header:X-Api-Key"}]
    outcome = crawl(pages(shop, 7), DOWNLOADER_MIDDLEWARES={Leasing: 555}, RFC9309_LIMITS=limits)
    assert len(outcome.fetched) == 7 and pool.qsize() == 3


def test_a_pause_holds_no_leased_key_that_another_site_needs(site):
    pool = asyncio.Queue()
    pool.put_nowait("the only key")

    class Leasing:
        async def process_request(self, request):
            request.meta["lease"] = await pool.get()

        def process_response(self, request, response):
            self.process_exception(request, None)
            return response

        def process_exception(self, request, exception):
            if "lease" in request.meta:
                pool.put_nowait(request.meta.pop("lease"))

    paused, healthy = site("", {"*": [refusal(60), "ok"]}), site(host="127.0.0.2")
    urls, middlewares = pages(paused, 6) + pages(healthy, 5), {Leasing: 600}
    crawl(urls, DOWNLOADER_MIDDLEWARES=middlewares, CLOSESPIDER_PAGECOUNT=7)
    assert len(served(healthy)) == 5 and len(paused.pages) == 1


def test_a_request_that_waits_for_its_keys_limit_goes_round_with_a_fresh_signature(site):
    class Keyed(HeaderOnce):
        def process_request(self, request):
            request.headers["X-Api-Key"] = "k"
            super().process_request(request)

    shop, limits = site(), [{"rate": "1 per 3 seconds", "per": "header:X-Api-Key", "path": "/page"}]
    settings = {"DOWNLOADER_MIDDLEWARES": {Keyed: 543}, "RFC9309_LIMITS": limits, **FIFO}
    outcome = crawl(pages(shop, 3), **settings)
    assert sorted(outcome.fetched) == pages(shop, 3) and oldest_signature(shop) < 2.9
    assert all("retry_times" not in response.meta for response in outcome.responses)


def test_a_request_class_that_cannot_be_copied_passes_the_projects_middlewares(site):
    class Own(scrapy.Request):
        def __init__(self, url, needed):
            super().__init__(url)

    class Sending(Probe):
        async def start(self):
            yield Own(shop.url(), needed=1)

    shop = site()
    assert crawl(spider=Sending, DOWNLOADER_MIDDLEWARES={EveryTime: 543}).fetched == [shop.url()]


def test_a_retry_with_a_new_token_goes_ahead_of_the_queue(site):
    class AfterA401:
        def process_response(self, request, response):
            if response.status != 401:
                return response
            return request.replace(headers={"Authorization": "new"}, dont_filter=True)

    shop = site(
        delay(0.2), {"*": lambda hit: Reply(200 if "authorization" in hit.headers else 401)}
    )
    crawl(pages(shop, 4), DOWNLOADER_MIDDLEWARES={AfterA401: 543})
    paths = [hit.path for hit in shop.pages]
    # One other request is waiting in the downloader already.
    assert all(path in paths[paths.index(path) + 1 :][:2] for path in paths) and len(paths) == 8
