"""What a fetch of robots.txt means, by what a real server receives."""

import gzip
import pickle
import socket
import zlib
from itertools import pairwise
from pathlib import Path

import pytest
import scrapy
from scrapy import signals
from scrapy.robotstxt import RobotParser

from scrapy_rfc9309 import RobotsDisallowed, RobotsUnreachable
from scrapy_rfc9309.testing import Reply

from ..support import (
    CLOSED,
    PRIVATE,
    USER_AGENT,
    Probe,
    SkippingClock,
    crawl,
    free_port,
    given,
    pages,
    redirect,
)

NO_WAIT = {"RFC9309_UNREACHABLE_WAIT": 0, "RETRY_TIMES": 0}
NO_SUCH_NAME = ("CannotResolveHostError", "DNSLookupError")  # the second in Scrapy 2.14


def both(shop):
    return [shop.url("/public"), shop.url("/private")]


def assert_obeyed(shop, **options):
    outcome = crawl(both(shop), **options)
    assert shop.paths == {"/public"}
    return outcome


class Stepper(Probe):
    """Requests one URL after another. A number between them moves the crawl's clock on."""

    async def start(self):
        self.steps = iter(self.requests)
        yield self.step()

    def step(self):
        for each in self.steps:
            if isinstance(each, str):
                return self.request(each)
            self.clock.skipped += each

    def parse(self, response):
        super().parse(response)
        yield self.step()

    def failed(self, failure):
        super().failed(failure)
        yield self.step()


class StandingClock(SkippingClock):
    """Moves only when it is told to."""

    def now(self):
        return 1_800_000_000 + self.skipped


def stepping(clock=None):
    clock = clock or SkippingClock()
    return {"spider": Stepper, "attributes": {"clock": clock}, **given(clock)}


@pytest.mark.parametrize("status", [200, 203])
def test_2xx_is_obeyed_whatever_its_type(site, status):
    assert_obeyed(site(Reply(status, PRIVATE, {"Content-Type": "image/png"})))


def test_a_refusal_names_its_file_group_and_line(site, caplog):
    shop = site(PRIVATE)
    outcome = assert_obeyed(shop)
    error = pickle.loads(pickle.dumps(outcome.errors[shop.url("/private")]))
    assert isinstance(error, RobotsDisallowed) and error.origin == shop.url("")
    assert (error.decision.line, error.decision.group) == (2, "*")
    assert f"line 2 of {shop.url('/robots.txt')}" in str(error)
    assert caplog.text.count("Forbidden by robots.txt") == 1
    for name in ("robotstxt/forbidden", "robotstxt/request_count", "rfc9309/allowed"):
        assert outcome.stats[name] == 1
    assert outcome.stats["robotstxt/response_status_count/200"] == 1


@pytest.mark.parametrize(("hops", "obeyed"), [(5, True), (10, True), (11, False)])
def test_redirects_are_followed_across_hosts(site, hops, obeyed):
    codes = [301, 302, 303, 307, 308] * 3
    other = site(routes={f"/{n}": redirect(f"/{n + 1}", codes[n]) for n in range(1, hops)})
    other.routes[f"/{hops}"] = PRIVATE
    shop = site(redirect(other.url("/1")), host="127.0.0.2")
    attributes = {"allowed_domains": ["127.0.0.2"], "handle_httpstatus_list": [302]}
    crawl(both(shop), attributes=attributes, REDIRECT_ENABLED=False)
    assert shop.paths == ({"/public"} if obeyed else {"/public", "/private"})


@pytest.mark.parametrize(
    "location", ["/robots.txt", "", "file:///etc/hosts", "http://[", "http://h:x"]
)
def test_a_redirect_that_leads_nowhere_means_no_rules(site, location):
    shop = site(Reply(302, CLOSED, {"Location": location}))
    crawl([shop.url()])
    assert shop.paths == {"/"}


def test_4xx_means_no_rules_whatever_the_body(site):
    shops = [site(Reply(status, CLOSED)) for status in (400, 401, 403, 404, 410, 451)]
    crawl([shop.url() for shop in shops])
    assert all(shop.paths == {"/"} for shop in shops)


@pytest.mark.parametrize(
    "reply",
    [
        *(Reply(status) for status in (407, 408, 429, 500, 503, 599, 999)),
        Reply(body="User-agent: *\n", fault="cut"),
        Reply(body="not gzip", headers={"Content-Encoding": "gzip"}),
        Reply(body=gzip.compress(PRIVATE.encode())[:-12], headers={"Content-Encoding": "gzip"}),
    ],
)
def test_unreachable_means_complete_disallow(site, reply):
    shop = site(reply)
    outcome = crawl([shop.url()], DOWNLOAD_TIMEOUT=1, DOWNLOAD_FAIL_ON_DATALOSS=False, **NO_WAIT)
    assert shop.robots_hits and not shop.pages
    assert outcome.error_types() == [RobotsUnreachable]
    assert outcome.stats["finish_reason"] == "robots_unreachable"


def test_the_last_good_copy_serves_in_an_outage(site, caplog):
    shop = site([PRIVATE, Reply(500)])
    steps = [shop.url("/1"), 86401, *both(shop), 290, shop.url("/2")]
    crawl(steps, **stepping(), RETRY_TIMES=0)
    assert shop.paths == {"/1", "/public", "/2"} and len(shop.robots_hits) == 2
    assert "keeping to the last good copy" in caplog.text


def test_after_30_days_unreachable_there_are_no_rules(site, caplog):
    shop, day = site(Reply(500)), 86400
    crawl([shop.url("/1"), 29 * day, shop.url("/2"), day, shop.url("/3")], **stepping(), **NO_WAIT)
    assert shop.paths == {"/3"}
    assert "after 30 days" in caplog.text


def test_an_outage_is_asked_about_after_gaps_that_double_up_to_five_minutes(site):
    gaps, steps, shop = [2, 4, 8, 16, 32, 64, 128, 256, 300, 300], [], site()
    clock = StandingClock()
    asked = []
    shop.routes["/robots.txt"] = lambda hit: asked.append(clock.skipped) or Reply(500)
    for number, gap in enumerate(gaps):
        steps += [shop.url(f"/{number}"), gap - 1, shop.url(f"/{number}/early"), 1]
    crawl([*steps, shop.url("/last")], **stepping(clock), **NO_WAIT)
    assert [after - before for before, after in pairwise(asked)] == gaps


def test_the_last_fetch_comes_as_the_wait_ends(site):
    shop = site([Reply(500), PRIVATE])
    assert_obeyed(shop, RETRY_TIMES=0, RFC9309_UNREACHABLE_WAIT=0.5)


def test_only_the_first_fetch_of_an_outage_is_retried(site):
    shop = site(Reply(502))
    crawl([shop.url()], RETRY_TIMES=1, RFC9309_UNREACHABLE_WAIT=0.5)
    assert len(shop.robots_hits) == 3


def test_a_copy_is_used_for_24_hours_and_no_longer(site):
    shop = site(["", CLOSED])
    crawl([shop.url("/1"), 86390, shop.url("/2"), 11, shop.url("/3")], **stepping())
    assert shop.paths == {"/1", "/2"}


def test_an_expired_copy_is_revalidated(site):
    date = "Sun, 06 Nov 1994 08:49:37 GMT"
    headers = {"ETag": '"v1"', "Last-Modified": date, "Cache-Control": "public, max-age=100"}
    shop = site([Reply(200, PRIVATE, headers), Reply(304)])
    crawl([shop.url("/1"), 101, *both(shop)], **stepping())
    _, again = shop.robots_hits
    assert (again.headers["if-none-match"], again.headers["if-modified-since"]) == ('"v1"', date)
    assert shop.paths == {"/1", "/public"}


def test_a_failure_is_retried_retry_times(site):
    shop = site([Reply(503), Reply(fault="reset"), PRIVATE])
    assert_obeyed(shop, RFC9309_UNREACHABLE_WAIT=0)
    assert len(shop.robots_hits) == 3


def test_requests_wait_out_an_outage(site, caplog):
    shop = site([Reply(503), Reply(503), PRIVATE])
    outcome = crawl([*pages(shop, 30), *both(shop)], RFC9309_UNREACHABLE_TTL=0.3, RETRY_TIMES=0)
    assert len(outcome.fetched) == 31 and shop.pages[0].time > shop.robots_hits[2].time
    assert caplog.text.count("robots.txt answered 503; holding its requests") == 1
    assert caplog.text.count("robots.txt is back") == 1


def test_requests_fail_when_the_outage_outlasts_their_wait(site, caplog):
    shop = site(Reply(500))
    settings = {"RFC9309_UNREACHABLE_TTL": 0.3, "RFC9309_UNREACHABLE_WAIT": 1.5, "RETRY_TIMES": 0}
    outcome = crawl(pages(shop, 20), **settings)
    assert outcome.error_types() == [RobotsUnreachable] * 20 and len(shop.robots_hits) > 1
    assert caplog.text.count("giving up on its requests") == 1


def test_a_refused_connection_or_failed_tls_is_not_waited_for(site, caplog):
    urls = [f"http://127.0.0.1:{free_port()}/", site().url().replace("http", "https")]
    assert not crawl(urls, RETRY_TIMES=0).fetched
    assert "connection was refused" in caplog.text and "TLS failed" in caplog.text


def test_a_name_that_does_not_resolve_is_not_waited_for(monkeypatch):
    def no_such_name(*args, **kwargs):
        raise socket.gaierror(socket.EAI_NONAME, "no such name")

    from twisted.internet import reactor

    monkeypatch.setattr(socket, "gethostbyname", no_such_name)
    monkeypatch.setattr(reactor.nameResolver, "_getaddrinfo", no_such_name)
    outcome = crawl(["http://typo.invalid/"], RETRY_TIMES=0)
    assert type(outcome.errors["http://typo.invalid/"]).__name__ in NO_SUCH_NAME


def test_concurrent_first_requests_share_one_fetch(site):
    shop = site(Reply(body=CLOSED, delay=0.2))
    outcome = crawl(pages(shop, 30), CONCURRENT_REQUESTS=32, CONCURRENT_REQUESTS_PER_DOMAIN=32)
    assert len(shop.hits) == 1 and outcome.error_types() == [RobotsDisallowed] * 30
    assert outcome.stats["finish_reason"] == "robots_disallowed"


def test_a_pages_redirect_is_checked_at_its_target(site):
    other = site(PRIVATE)
    outcome = crawl([site("", {"/": redirect(other.url("/private"))}).url()])
    assert not other.pages and outcome.stats["finish_reason"] == "robots_disallowed"


def test_rules_that_change_while_a_request_waits_apply_to_it(site):
    shop = site(["", CLOSED], {"*": [Reply(429, headers={"Retry-After": "1"}), "ok"]})
    outcome = crawl([shop.url()], RFC9309_CACHE_TTL=0.8)
    assert len(shop.pages) == 1 and outcome.error_types() == [RobotsDisallowed]


def test_500_kib_are_read_and_a_cut_line_is_dropped(site):
    head, tail = (
        "User-agent: *\nDisallow: /private\n",
        "Allow: /public\nDisallow: /\nAllow: /private",
    )
    shop = site(head + "#" * (512_000 - len(head + tail) - 1) + "\n" + tail + "/but-only-this\n")
    crawl([*both(shop), shop.url("/other")])
    assert shop.paths == {"/public"}


def inflating_to(mebibytes):
    packer = zlib.compressobj(wbits=31)
    filler = b"".join(packer.compress(b"#" * 2**20) for _ in range(mebibytes))
    return gzip.compress(PRIVATE.encode()) + filler + packer.flush()


@pytest.mark.parametrize("kind", ["endless", "inflating"])
def test_memory_is_bounded(site, worker, kind):
    if kind == "endless":
        shop = site(Reply(body=PRIVATE, fault="endless"))
    else:
        shop = site(Reply(body=inflating_to(200), headers={"Content-Encoding": "gzip"}))
    assert worker(both(shop), fresh=True).wait()["peak_mib"] < 180
    assert shop.paths == {"/public"}


def test_every_usual_compression_is_read(site):
    body = PRIVATE.encode()
    bodies = {"gzip": gzip.compress(body), "deflate": zlib.compress(body), "": gzip.compress(body)}
    shops = [site(Reply(200, data, {"Content-Encoding": name})) for name, data in bodies.items()]
    crawl([url for shop in shops for url in both(shop)], DOWNLOAD_MAXSIZE=10)
    assert all(shop.paths == {"/public"} for shop in shops)


def test_the_fetch_uses_the_requests_proxy_and_user_agent(site):
    proxy = site(routes={"http://shop.example/robots.txt": PRIVATE})
    meta = {"proxy": proxy.url("").replace("//", "//joe:secret@")}
    urls = ["http://shop.example/public", "http://shop.example/private"]
    crawl([scrapy.Request(url, meta=meta, headers={"User-Agent": "Own/1"}) for url in urls])
    assert [hit.path for hit in proxy.hits] == ["http://shop.example/robots.txt", urls[0]]
    for hit in proxy.hits:
        assert hit.headers["proxy-authorization"] == "Basic am9lOnNlY3JldA=="
        assert hit.headers["user-agent"] == "Own/1"


def test_the_fetch_uses_the_requests_bind_address(site):
    shop = site()
    outcome = crawl(
        [shop.url()], meta={"bindaddress": ("127.0.0.1", shop._server.server_address[1])}, **NO_WAIT
    )
    # The site itself holds that address, so a fetch that honours it cannot bind.
    assert not shop.hits and outcome.stats["rfc9309/unreachable"] == 1


def test_no_credentials_follow_a_redirect_to_another_origin(site):
    other = site(routes={"/rules": PRIVATE})
    shop = site(redirect(other.url("/rules"), **{"Set-Cookie": "session=1"}))
    headers = {"Authorization": "Bearer secret", "Cookie": "a=1"}
    assert_obeyed(shop, DEFAULT_REQUEST_HEADERS=headers)
    assert shop.robots_hits[0].headers["authorization"] == "Bearer secret"
    assert not {"authorization", "cookie"} & set(other.hits[0].headers)
    assert other.hits[0].headers["user-agent"] == USER_AGENT


def test_https_ipv6_and_userinfo(site, caplog):
    secure = site(PRIVATE, tls=True)
    try:
        six = site(PRIVATE, host="::1")
        scrapy.Request(six.url()).copy()
    except (OSError, ValueError):
        pytest.skip("this machine has no IPv6 loopback, or this w3lib breaks such URLs")
    crawl(
        [*both(secure), *both(six), secure.url("/private").replace("//", "//joe:hunter2@")],
        RETRY_TIMES=0,
    )
    assert secure.paths == {"/public"} and len(secure.robots_hits) == 1
    assert "/private" not in six.paths and "hunter2" not in caplog.text


@pytest.mark.parametrize("url", ["http://127.0.0.1:99999/", "http:///path"])
def test_a_url_without_an_origin_is_refused(url):
    request = scrapy.Request("http://127.0.0.1/")
    request._url = url  # Scrapy's own check of URLs depends on the release of w3lib

    class Raw(Probe):
        async def start(self):
            request.errback, request.dont_filter = self.failed, True
            yield request

    assert crawl(spider=Raw).error_types() == [RobotsUnreachable]


def test_other_schemes_pass_untouched():
    Path("page.txt").write_text("hello")
    assert len(crawl(["data:,hello", Path("page.txt").absolute().as_uri()]).fetched) == 2


def test_a_bypass_is_counted(site):
    shop = site(CLOSED)
    outcome = crawl([shop.url()], meta={"dont_obey_robotstxt": True})
    assert [hit.path for hit in shop.hits] == ["/"] and outcome.stats["rfc9309/bypassed"] == 1


def test_a_sites_text_stays_text_in_the_log(site, caplog):
    shop = site("User-agent: *\nDisallow: /*\x1b[2J\n")
    crawl([shop.url("/%1B[2J")])
    assert "\\x1b[2J" in caplog.text and "\x1b" not in "".join(caplog.messages)


class OnlyPublic(RobotParser):
    @classmethod
    def from_crawler(cls, crawler, robotstxt_body):
        if b"explode" in robotstxt_body:
            raise RuntimeError("cannot parse")
        return cls()

    def allowed(self, url, user_agent):
        return url.endswith("/public") and user_agent == "ExampleBot"


def test_the_users_parser_decides(site):
    assert_obeyed(site(CLOSED), ROBOTSTXT_PARSER=OnlyPublic)


def test_a_parser_that_fails_keeps_the_gate_shut(site):
    shop = site("explode")
    outcome = crawl(both(shop), ROBOTSTXT_PARSER=OnlyPublic)
    assert not shop.pages and outcome.error_types() == [RobotsUnreachable] * 2


@pytest.mark.skipif(not hasattr(signals, "robots_parsed"), reason="this Scrapy lacks the signal")
def test_robots_parsed_is_sent(site):
    shop, seen = site(PRIVATE + "Crawl-delay: 0.01"), []

    def parsed(robotparser, request):
        seen.append((robotparser.allowed(shop.url("/private"), "a"), robotparser.crawl_delay("a")))

    assert_obeyed(
        shop, prepare=lambda crawler: crawler.signals.connect(parsed, signals.robots_parsed)
    )
    assert seen == [(False, 0.01)]
