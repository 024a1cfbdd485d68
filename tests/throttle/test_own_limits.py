"""RFC9309_LIMITS, judged as the site would count."""

import json
import time
from datetime import datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
import scrapy
from scrapy.core.downloader.handlers.http11 import HTTP11DownloadHandler

from scrapy_rfc9309._throttle.own.entries import read_limits, read_rates
from scrapy_rfc9309.testing import Reply

from ..support import (
    SkippingClock,
    crawl,
    given,
    most_at_once,
    pages,
    redirect,
    refusal,
    served,
    until,
)
from ..test_formats import through


def limits(*entries):
    return {"RFC9309_LIMITS": list(entries)}


def most_in(hits, seconds):
    return max(sum(0 <= later.time - hit.time < seconds for later in hits) for hit in hits)


def under(site, prefix):
    return [hit for hit in site.pages if hit.path.startswith(prefix)]


@pytest.mark.unit
@pytest.mark.parametrize(
    ("text", "rates"),
    [
        ("10/s", [(10, 1)]),
        ("600/Minute; 50,000/DAY;", [(600, 60), (50000, 86400)]),
        ("6 per 3 seconds", [(6, 3)]),
        (" 1 request / 1.5 h", [(1, 5400)]),
    ],
)
def test_rates_as_people_write_them(text, rates):
    assert [rate[:2] for rate in read_rates(text)] == rates


@pytest.mark.unit
@pytest.mark.parametrize(
    ("entry", "key"),
    [
        *(({"rate": bad}, "'rate'") for bad in (600, "600", "0/s", "1,5/s", "5/ms", "1/s; x", "")),
        *(({"rate": bad}, "'1 per 2 seconds'") for bad in ("0,500/s", "00,001/s", "0.5/s")),
        *(({"concurrency": bad}, "'concurrency'") for bad in (0, True, "2", 1.5)),
        *(({"hours": bad}, "'hours'") for bad in ("01:00-05:00", "1-5 UTC", "01:00-05:00 Berlin")),
        ({"hours": "01:00-01:00 UTC"}, "'hours'"),
        ({"rate": "1/s", "per": "cookie:a"}, "'per'"),
        ({"rate": "1/s", "path": "search"}, "'path'"),
        ({"rate": "1/s", "host": "https://a.example/"}, "'host'"),
        ({"rates": "1/s"}, "'rates'"),
        ({"host": "a.example"}, "limits nothing"),
    ],
)
def test_a_bad_entry_is_named_with_its_key(entry, key):
    with pytest.raises(ValueError, match=rf"RFC9309_LIMITS\[1\].*: .*{key}"):
        read_limits(json.dumps([{"rate": "1/s"}, entry]), "RFC9309_LIMITS")


@pytest.mark.unit
@pytest.mark.parametrize(
    ("hours", "now", "opens"),
    [
        ("01:00-05:00", "2027-01-10T00:30+00:00", "2027-01-10T00:30+00:00"),
        ("01:00-05:00", "2027-01-10T04:00+00:00", "2027-01-11T00:00+00:00"),
        ("22:00-06:00", "2027-01-10T02:00+00:00", "2027-01-10T02:00+00:00"),
        ("22:00-24:00", "2027-01-10T23:30+00:00", "2027-01-11T21:00+00:00"),
        ("04:00-05:00", "2027-03-27T12:00+00:00", "2027-03-28T02:00+00:00"),  # summer time begins
        ("02:10-02:20", "2027-10-31T00:30+00:00", "2027-10-31T01:10+00:00"),  # and ends
    ],
)
def test_hours_follow_their_zone(hours, now, opens):
    (entry,) = read_limits([{"hours": f"{hours} Europe/Berlin"}], "limits")
    now, opens = (datetime.fromisoformat(each).timestamp() for each in (now, opens))
    assert entry.hours.next_opening(now) == opens


@pytest.mark.parametrize("store", ["memory://", "sqlite:///store.db"])
def test_every_entry_that_matches_holds_beside_what_the_site_asks(site, store):
    one, two = site("", {"*": ["ok", refusal(1), "ok"]}), site()
    urls = [s.url(f"/{route}/{n}") for n in range(4) for s in (one, two) for route in ("a", "b")]
    entries = limits({"rate": "6/s; 14 per 3 s"}, {"path": ["/a"], "rate": "3/s"})
    assert len(crawl(urls, RFC9309_STORE=store, **entries).fetched) == 16
    hits = one.hits + two.hits
    assert most_in(hits, 1) <= 6 and most_in(hits, 3) <= 14
    assert most_in(under(one, "/a") + under(two, "/a"), 1) <= 3


def test_many_origins_share_a_rate_without_circling_through_the_scheduler(site):
    shops = [site() for _ in range(30)]
    outcome = crawl([url for shop in shops for url in pages(shop, 2)], **limits({"rate": "20/s"}))
    assert len(outcome.fetched) == 60 and outcome.stats["scheduler/enqueued"] < 2.5 * 60
    assert most_in([hit for shop in shops for hit in shop.hits], 1) <= 20


@pytest.mark.parametrize("seconds", [1.8, 3])
def test_a_rate_holds_though_the_event_loop_stalls_as_a_request_leaves(site, seconds):
    stalls = [seconds]

    class Stalling(HTTP11DownloadHandler):
        async def download_request(self, request):
            if "/page/" in request.url and stalls:
                time.sleep(stalls.pop())
            return await super().download_request(request)

    shop, entries = site(), limits({"path": "/page/", "rate": "1/s"})
    crawl(pages(shop, 2), DOWNLOAD_HANDLERS={"http": Stalling}, **entries)
    assert len(shop.pages) == 2 and shop.gaps[0] >= 1


def test_a_limited_route_holds_up_no_other_and_is_kept_for_a_later_run(site):
    shop = site()
    urls = [shop.url(f"/search?q={n}") for n in range(20)] + pages(shop, 20)
    entries = limits({"path": "/search", "rate": "3/day"})
    for _ in range(2):
        outcome = crawl(urls, JOBDIR="job", **entries)
        assert outcome.stats["finish_reason"] == "origin_paused" and not outcome.errors
        assert len(shop.pages) == 23
    crawl(JOBDIR="job")
    assert sorted(served(shop)) == sorted(url[len(shop.url("")) :] for url in urls)


class ByLength:
    def process_request(self, request):
        request.headers["X-Key"] = f"made-up-{request.url.count('x')}"


@pytest.mark.parametrize("per", ["header:x-key", "query:k", "meta:k", "middleware"])
def test_each_key_has_a_counter_of_its_own_and_is_never_written_down(site, tmp_path, per):
    shop, late = site(), per == "middleware"
    requests = [
        scrapy.Request(
            shop.url(f"/{path}/{n}?k=made-up-{len(path)}"),
            headers={} if late else {"X-Key": f"made-up-{path}"},
            meta={"k": f"made-up-{path}"},
        )
        for path, count in (("x", 9), ("xx", 3))
        for n in range(count)
    ]
    entries = limits({"path": "/x", "rate": "3/s", "per": "header:X-Key" if late else per})
    middlewares = {ByLength: 543} if late else {}
    crawl(requests, RFC9309_STORE="sqlite:///s.db", DOWNLOADER_MIDDLEWARES=middlewares, **entries)
    first, second = under(shop, "/x/"), under(shop, "/xx/")
    assert (len(first), len(second), most_in(first, 1)) == (9, 3, 3)
    assert second[-1].time < first[6].time
    assert b"made-up" not in b"".join(path.read_bytes() for path in tmp_path.glob("s.db*"))


def test_a_route_has_its_own_concurrency(site):
    shop = site("", {"*": Reply(delay=0.2)})
    urls = [shop.url(f"/{route}/{n}") for n in range(6) for route in ("a", "b")]
    crawl(urls, attributes={"robots_limits": '[{"path": "/a", "concurrency": 1}]'})
    hits = under(shop, "/a")
    assert len(shop.pages) == 12 and most_at_once(shop) > 2
    assert all(one.answered <= other.time for one, other in pairwise(hits))


def test_workers_share_a_rate_and_a_concurrency(site, worker, shared_store):
    shop = site("", {"*": Reply(delay=0.05)})
    settings = limits({"rate": "10/s", "concurrency": 2}) | {"RFC9309_STORE": shared_store}
    for each in [worker(pages(shop, 36)[n::3], **settings) for n in range(3)]:
        each.wait()
    assert len(served(shop)) == 36 and most_in(shop.hits, 1) <= 10 and most_at_once(shop) <= 2


def test_a_killed_workers_place_comes_back(site, worker):
    shop = site("", {"/page/0": Reply(delay=60)})
    settings = limits({"concurrency": 1}) | {"RFC9309_STORE": "sqlite:///store.db"}
    first = worker(pages(shop, 1), **settings)
    until(lambda: shop.pages)
    first.kill()
    assert worker([shop.url("/other")], **settings).wait()["fetched"]
    assert shop.pages[1].time - shop.pages[0].time > 5


def test_a_cost_counts_as_several_and_an_impossible_one_fails_its_request(site):
    shop = site()
    costs = {"/1": 5, "/2": 5, "/3": 5, "/4": 11, "/5": "many"}
    requests = [scrapy.Request(shop.url(k), meta={"robots_cost": v}) for k, v in costs.items()]
    outcome = crawl(requests, **limits({"path": ["/1", "/2", "/3", "/4", "/5"], "rate": "10/s"}))
    assert len(shop.pages) == 3 and most_in(shop.pages, 1) == 2
    assert sorted(outcome.errors) == [shop.url("/4"), shop.url("/5")]
    assert all("robots_cost" in str(error) for error in outcome.errors.values())


def test_a_delayed_request_waits_once_and_holds_up_no_other(site):
    shop = site("", {"/later": redirect("/moved")})
    later = scrapy.Request(shop.url("/later"), meta={"robots_delay": 1.5})
    bad = scrapy.Request(shop.url("/bad"), meta={"robots_delay": "soon"})
    outcome = crawl([later, bad, *pages(shop, 5)], CONCURRENT_REQUESTS=1)
    assert [hit.path for hit in shop.pages[5:]] == ["/later", "/moved"]
    assert shop.pages[5].time - shop.hits[0].time > 1 and shop.gaps[-1] < 1
    assert outcome.responses[-1].meta["robots_delay"] == 1.5
    assert "robots_delay" in str(outcome.errors[bad.url])


def hours_from(clock, start, end):
    now = datetime.fromtimestamp(clock.now(), ZoneInfo("Asia/Kolkata"))
    return "{:%H:%M}-{:%H:%M} Asia/Kolkata".format(
        *(now + timedelta(hours=h) for h in (start, end))
    )


def test_outside_its_hours_a_site_gets_nothing_and_a_job_keeps_its_requests(site):
    closed, other, clock = site(), site(host="127.0.0.2"), SkippingClock()
    settings = limits({"host": "127.0.0.1", "hours": hours_from(clock, 3, 5)}) | given(clock)
    outcome = crawl(pages(closed, 3) + pages(other, 3), JOBDIR="job", **settings)
    assert not closed.hits and len(other.pages) == 3 and not outcome.errors
    clock.skipped = 4 * 3600
    assert len(crawl(JOBDIR="job", **settings).fetched) == 3


def set_wall_clock(monkeypatch, hours):
    monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9 + hours * 3600)


def test_nothing_is_sent_once_the_wall_clock_has_left_the_hours(site, monkeypatch):
    def jump(hit):
        set_wall_clock(monkeypatch, 8)
        return Reply()

    shop = site("", {"*": jump})
    settings = limits({"hours": hours_from(SkippingClock(), -1, 1)})
    outcome = crawl(pages(shop, 3), JOBDIR="job", CONCURRENT_REQUESTS=1, **settings)
    assert len(shop.pages) == 1 and not outcome.errors


def test_a_waiting_crawl_goes_on_when_the_machine_wakes_within_the_hours(site, monkeypatch):
    def jump(hit):
        set_wall_clock(monkeypatch, 4)
        return Reply()

    closed = site()
    other = site("", {"/page/0": Reply(delay=0.3), "/page/1": jump}, host="127.0.0.2")
    settings = limits({"host": "127.0.0.1", "hours": hours_from(SkippingClock(), 3, 5)})
    crawl(pages(closed, 2) + pages(other, 2), CONCURRENT_REQUESTS_PER_DOMAIN=1, **settings)
    assert len(served(closed)) == 2 and closed.hits[0].time > other.pages[1].time


def test_only_the_workers_of_one_store_give_a_login_the_same_name(site, tmp_path):
    quota = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1"}
    shop, names = site("", {"*": Reply(headers=quota)}), []
    for number, store in enumerate(["ours", "ours", "theirs"]):
        log = tmp_path / f"{number}.jsonl"
        crawl(
            [scrapy.Request(shop.url("/"), headers={"Authorization": "Basic YTpi"})],
            RFC9309_STORE=f"sqlite:///{store}.db",
            RFC9309_AUDIT_LOG=str(log),
            **limits({"rate": "9/s", "per": "header:Authorization"}),
        )
        records = list(map(json.loads, log.read_text().splitlines()))
        (*_, sent), (used,) = ([e for e in records if e["type"] == t] for t in ("send", "quota"))
        names.append((sent["limits"]["0"], used["scope"]))
    assert names[0] == names[1] and set(names[0]).isdisjoint(names[2])


def test_without_a_persistent_queue_the_crawl_waits_and_says_until_when(site, caplog):
    shop = site()
    entries = limits({"path": "/page", "rate": "1 per 2 s"})
    assert len(crawl(pages(shop, 2), RFC9309_MAX_PAUSE=0.5, **entries).fetched) == 2
    assert "limited to 1 per 2 s (RFC9309_LIMITS[0]); waiting until" in caplog.text


def test_a_middlewares_own_request_gets_a_place_that_its_page_has_reserved(site):
    shop = site()

    class LoggingIn:
        from_crawler = classmethod(lambda cls, crawler: cls(crawler))

        def __init__(self, crawler):
            self.crawler = crawler

        async def process_request(self, request):
            if "/page" in request.url:
                await self.crawler.engine.download_async(scrapy.Request(shop.url("/login")))

    settings = limits({"concurrency": 1}) | {"DOWNLOADER_MIDDLEWARES": {LoggingIn: 543}}
    assert len(crawl(pages(shop, 2), **settings).fetched) == 2 and most_at_once(shop) == 1


@pytest.mark.parametrize("named", ["shop.test", "www.shop.test"])
def test_a_limit_counts_a_host_and_its_www_form_together(site, named):
    proxy, hosts = site(), ("shop.test", "www.shop.test", "api.shop.test")
    urls = [f"http://{host}/page/{n}" for host in hosts for n in range(3)]
    entries = limits({"host": named, "path": "/page", "rate": "4/day"})
    fetched = crawl(urls, JOBDIR="job", **entries, **through(proxy)).fetched
    assert len(fetched) == 7 and set(fetched) >= set(urls[6:])
