"""`scrapy robots status`, `pause`, `limit` and `resume`, and the same from a spider."""

import json
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import redis
from scrapy.exceptions import UsageError
from scrapy.settings import Settings

from scrapy_rfc9309 import robots_pause, robots_status
from scrapy_rfc9309._commands import _parser_of, control
from scrapy_rfc9309._stores.base import StoreError
from scrapy_rfc9309._stores.orders import Order
from scrapy_rfc9309._stores.redis import GRANTS
from scrapy_rfc9309.testing import Reply

from ..support import (
    IN_FLIGHT,
    Probe,
    crawl,
    delay,
    finish,
    make_project,
    once,
    pages,
    refusal,
    scrapy_command,
    served,
    start,
)
from ..test_formats import through

ONE_AT_A_TIME = {"CONCURRENT_REQUESTS_PER_DOMAIN": 1}
STORE = "sqlite:///store.db"


@pytest.fixture
def robots(capsys):
    """Run a command in this process. `status` returns its JSON."""

    def run(action, *operands, store=STORE, settings=(), **options):
        options = {"format": "json", "reason": None, "forget": None} | options
        opts = _parser_of(action).parse_args(operands)
        vars(opts).update(options)
        given = Settings({"RFC9309_STORE": store, **dict(settings)})
        assert getattr(control, action)(opts, given) == 0
        out = capsys.readouterr().out
        return json.loads(out) if (action, options["format"]) == ("status", "json") else out

    return run


def stat(crawler, name):
    return crawler.stats.get_value(f"rfc9309/{name}")


def test_a_running_crawl_is_paused_and_resumed(site, robots, shared_store):
    shop, seen = site("", {"*": Reply(delay=0.05)}), {}
    crawler, running = start(
        pages(shop, 30), RFC9309_STORE=shared_store, RFC9309_AUDIT_LOG="audit", **ONE_AT_A_TIME
    )

    def pause():
        robots("pause", shop.url("/any"), "2h", reason="the owner rang", store=shared_store)
        seen["paused"] = time.monotonic()
        once(lambda: time.monotonic() > seen["paused"] + 2, resume)

    def resume():
        seen.update(status=robots("status", store=shared_store), resumed=time.monotonic())
        seen["gauges"] = stat(crawler, "origins_paused"), stat(crawler, "requests_waiting")
        seen["left"] = 30 - len(shop.pages)
        robots("resume", shop.url(), store=shared_store)
        seen["returned"] = time.monotonic()

    once(lambda: shop.pages, pause)
    outcome = finish(crawler, running)
    assert len(outcome.fetched) == 30 and outcome.stats["finish_reason"] == "finished"
    later = [hit.time for hit in shop.pages if hit.time > seen["paused"] + 1]
    assert seen["resumed"] < later[0] < seen["returned"] + 1
    (waiting,), (paused,) = seen["status"]["waiting"], seen["status"]["pauses"]
    assert waiting["requests"] == seen["left"] and "the owner rang" in waiting["cause"]
    assert 7190 < waiting["seconds"] < 7200 and 7190 < paused["seconds"] < 7200
    assert seen["gauges"] == (1, seen["left"])
    assert stat(crawler, "requests_waiting") == 0 and stat(crawler, "seconds_waited") > 0.5
    records = map(json.loads, Path("audit").read_text().splitlines())
    changes = [
        (each["action"], each.get("reason")) for each in records if each["type"] == "control"
    ]
    assert changes == [("pause", "the owner rang"), ("resume", None)]
    assert not robots("status", store=shared_store)["waiting"]


def test_a_later_crawl_obeys_from_robots_txt_on_and_others_go(site, robots, caplog):
    shop, other, began = site(""), site(""), time.monotonic()
    robots("pause", shop.url(), "1.5")
    assert len(crawl([shop.url(), other.url()], RFC9309_STORE=STORE).fetched) == 2
    assert other.pages[0].time < began + 1.5 <= shop.hits[0].time
    assert "paused by the project for" in caplog.text


def test_status_says_until_when_robots_txt_is_held(site, robots):
    shop, waiting = site(""), []
    robots("pause", shop.url(), "10m")
    crawler, running = start([shop.url()], RFC9309_STORE=STORE)

    def resume():
        waiting.extend(robots("status")["waiting"])
        robots("resume", shop.url())

    once(lambda: (stat(crawler, "seconds_waited") or 0) > 0.5, resume)
    assert finish(crawler, running).fetched and 560 < waiting[0]["seconds"] < 600


def test_a_rate_holds_until_it_is_lifted(site, robots):
    shop, seen = site(""), {}
    robots("limit", shop.url(), "9/hour")
    assert "4/hour; 100/day" in robots("limit", shop.url(), "4/hour; 100/day")
    crawler, running = start(pages(shop, 8), RFC9309_STORE=STORE)

    def resume():
        seen.update(hits=len(shop.hits), limits=robots("status")["limits"])
        robots("resume", shop.url())

    once(lambda: (stat(crawler, "seconds_waited") or 0) > 0.5, resume)
    assert len(finish(crawler, running).fetched) == 8 and seen["hits"] == 4
    assert {each["limit"]: each["left"] for each in seen["limits"]} == {"4/hour": 0, "100/day": 96}


def test_a_job_keeps_its_requests_until_it_is_resumed(site, robots):
    shop = site("")
    make_project(Path())
    robots("pause", shop.url(), "2d", store=None)
    outcome = crawl(pages(shop, 3), JOBDIR="job")
    assert outcome.stats["finish_reason"] == "origin_paused" and not outcome.errors
    assert not shop.hits
    robots("resume", shop.url(), store=None)
    assert len(crawl(JOBDIR="job").fetched) == 3


def quota_used():
    return Reply(429, headers={"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "2700"})


@pytest.mark.parametrize(
    ("robots_txt", "first"),
    [
        ("", refusal(3000)),
        ("", quota_used()),
        (delay(3000), Reply()),
        ([refusal(500, 503), Reply()], Reply()),
    ],
    ids=["pause", "quota", "turn", "outage"],
)
def test_a_running_crawl_forgets(site, robots, robots_txt, first):
    shop, seen = site(robots_txt, {"/page/0": [first, Reply()], "/page/1": Reply()}), {}
    crawler, running = start(
        pages(shop, 2), RFC9309_STORE=STORE, CLOSESPIDER_TIMEOUT=10, RETRY_TIMES=0, **ONE_AT_A_TIME
    )

    def resume():
        robots("resume", shop.url())
        seen["hits"] = len(shop.hits)
        once(lambda: stat(crawler, "seconds_waited") > 1, forget)

    def forget():
        seen["later"] = len(shop.hits)
        robots("resume", shop.url(), forget=True)

    once(lambda: stat(crawler, "requests_waiting"), resume)
    assert len(finish(crawler, running).fetched) == 2 and seen["hits"] == seen["later"]
    assert stat(crawler, "origins_paused") == 0


@pytest.mark.parametrize("first", [refusal(90000), quota_used()], ids=["pause", "quota"])
@pytest.mark.parametrize("moved", [False, True])
def test_a_job_that_resumes_later_has_forgotten(site, robots, first, moved):
    shop, job = site("", {"/": [first, Reply()]}), {"JOBDIR": "job", "RFC9309_MAX_PAUSE": 60}
    make_project(Path())
    crawl([shop.url()], RFC9309_SCOPE="host", **job)
    status = robots("status", store=None)
    assert status["pauses"] or status["quotas"]
    if moved:
        shutil.rmtree(".scrapy")
    robots("resume", shop.url(), store=None, forget=True)
    crawl(RFC9309_SCOPE="host", **job)
    assert served(shop) == ["/"]


def test_forgetting_spares_other_hosts_and_ports_that_were_not_named():
    order = Order.new("http://a", 80, "forget")._replace(scopes=("http://a", "host a"))
    ours = ["pause:http://a", "quota:http://a:", "turn:http://www.a:*:5", "quota:host a:12345678"]
    assert all(map(order.forgets, ours))
    others = ["pause:http://a:81", "quota:http://a:81:", "pause:http://ab", "window:http://a"]
    assert not any(map(order.forgets, [*others, "pause:host ab"]))
    assert order._replace(port=None).forgets("pause:https://a:81")


@pytest.mark.parametrize(
    ("named", "held"),
    [
        ("https://shop.test", {"shop.test", "www.shop.test", "shop.test:81"}),
        ("WWW.Shop.test./path", {"shop.test", "www.shop.test", "shop.test:81"}),
        ("https://shop.test:81", {"shop.test:81"}),
        ("shop.test:80", {"shop.test", "www.shop.test"}),
    ],
)
def test_a_pause_covers_the_site_that_was_named(site, robots, named, held):
    proxy, hosts = site(), {"shop.test", "www.shop.test", "shop.test:81", "api.shop.test"}
    settings = {"RFC9309_STORE": STORE, "JOBDIR": "job", "RFC9309_AUDIT_LOG": "audit"}
    robots("pause", named, "2d")
    outcome = crawl([f"http://{host}/" for host in hosts], **settings, **through(proxy))
    assert {hit.headers["host"] for hit in proxy.hits} == hosts - held and not outcome.errors
    records = map(json.loads, Path("audit").read_text().splitlines())
    reported = {each["origin"] for each in records if each["type"] == "control"}
    assert reported >= {f"http://{host}" for host in held}
    assert "lifted" in robots("resume", "www.shop.test")
    assert len(crawl(**settings, **through(proxy)).fetched) == len(held)


def test_one_rate_counts_all_forms_of_a_site(site, robots):
    proxy = site()
    robots("limit", "shop.test", "5/day")
    urls = [f"http://{host}/{n}" for host in ("shop.test", "www.shop.test:81") for n in range(5)]
    crawl(urls, RFC9309_STORE=STORE, JOBDIR="job", **through(proxy))
    assert len(proxy.hits) == 5


def test_resuming_one_port_says_that_the_others_order_stays(robots):
    robots("pause", "shop.test", "1h")
    assert "resume shop.test`" in robots("resume", "shop.test:81")
    assert robots("status")["pauses"]


def test_status_names_the_way_out_of_a_sites_pause_which_needs_no_port(site, robots):
    shop = site("", {"/": [refusal(90000), Reply()]})
    crawl([shop.url()], RFC9309_STORE=STORE)
    assert "resume URL --forget" in robots("status", format="text")
    robots("resume", "127.0.0.1", forget=True)
    assert crawl([shop.url()], RFC9309_STORE=STORE).fetched


def test_status_names_an_orders_site_without_a_scheme(robots):
    robots("pause", "shop.test", "1h")
    robots("limit", "shop.test", "1/second")
    assert robots("status", format="text").count("\n  shop.test: ") == 2


def test_status_names_a_limit_that_it_cannot_read(robots):
    text = robots("status", format="text", settings={"RFC9309_LIMITS": [{"rate": "9 req/min"}]})
    assert "RFC9309_LIMITS[0]" in text and "Nothing is" not in text


class Pausing(Probe):
    async def parse(self, response):
        super().parse(response)
        if len(self.responses) == 1:
            await robots_pause(self, response.url, 1.5, reason="asked for in the body")
            await robots_pause(self, response.url, 0.1)
            await robots_pause(self, "https://other.example./", 600)
            self.status = await robots_status(self)
            for url, seconds in ("not a host", 1), (response.url, -1), (response.url, "1"):
                with pytest.raises(ValueError, match="expected a"):
                    await robots_pause(self, url, seconds)


@pytest.mark.parametrize("store", ["memory://", STORE])
def test_a_spider_pauses_an_origin(site, robots, store):
    shop, limits = site("", {"*": Reply(delay=0.2)}), [{"rate": "50/day"}]
    outcome = crawl(
        pages(shop, 4), spider=Pausing, RFC9309_STORE=store, RFC9309_LIMITS=limits, **ONE_AT_A_TIME
    )
    after = [hit.time - shop.pages[0].answered for hit in shop.pages]
    assert len(after) == 4 and after[-1] > 1.5 and not any(IN_FLIGHT / 2 < s < 1.5 for s in after)
    status = outcome.spider.status
    assert status["pauses"][0]["cause"] == "asked for in the body"
    assert status["limits"][0]["left"] in (47, 48)
    if store == STORE:
        assert [each["scope"] for each in robots("status")["pauses"]] == ["https://other.example"]


def test_status_shows_what_is_left_and_no_secret(site, robots):
    shop = site("")
    settings = {"RFC9309_LIMITS": [{"rate": "10/hour", "concurrency": 2, "per": "query:key"}]}
    crawl([shop.url("/?key=hunter2")], RFC9309_STORE=STORE, **settings)
    robots("pause", "https://me:hunter2@a.example", "1h30m", reason="\x1b[2J /?token=hunter2")
    assert "already" in robots("pause", "https://a.example", "90")
    text = robots("status", settings=settings, format="text")
    assert "9 left of 10/hour" in text and "2 left of 2 at a time" in text
    assert re.search(r"\(1 h (30|29) min", text)
    assert "hunter2" not in text and "\x1b" not in text
    assert not any(b"hunter2" in file.read_bytes() for file in Path().glob("store.db*"))


def test_orders_given_at_once_all_stand(robots, shared_store):
    robots("status", store=shared_store)
    parse, settings = _parser_of("pause").parse_args, Settings({"RFC9309_STORE": shared_store})
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: control.pause(parse([f"http://{n}.a", "1h"]), settings), range(16)))
    robots("resume", "http://0.a", store=shared_store)
    assert len(robots("status", store=shared_store)["pauses"]) == 15


def test_only_status_needs_a_further_grant(site, robots, redis_server):
    with redis.Redis.from_url(redis_server.url) as admin:
        admin.execute_command("ACL", "SETUSER", "bot", "on", "nopass", *GRANTS.split())
    store = redis_server.url.replace("//", "//bot:x@")
    shop, job = site(), {"RFC9309_STORE": store, "JOBDIR": "job"}
    robots("pause", shop.url(), "2d", store=store)
    assert not crawl([shop.url()], **job).errors and not shop.hits
    assert "lifted" in robots("resume", shop.url(), forget=True, store=store)
    assert crawl(**job).fetched
    with pytest.raises(StoreError, match=r"needs \+scan"):
        robots("status", store=store)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        *((["pause", bad, "1m"], "URL is") for bad in ["", "*.a.test", "http:/a.test", "a,b"]),
        (["pause", "https://example.com"], "required: DURATION"),
        *(
            (["pause", "https://a.example", bad], "DURATION is")
            for bad in ["0", "1ms", "nan", "1h30"]
        ),
        (["limit", "https://example.com", "fast"], "RATE is"),
        (["resume", "https://example.com:port"], "URL is"),
    ],
)
def test_bad_arguments_are_named(robots, arguments, words):
    with pytest.raises(UsageError, match=words):
        robots(*arguments)


def test_without_a_store_the_commands_say_why():
    done = scrapy_command(".", "robots", "pause", "https://a.example", "1m", "--reason", "why")
    assert done.returncode == 1 and "no Scrapy project" in done.stderr
    done = scrapy_command(".", "robots", "status", "-s", "RFC9309_STORE=memory://")
    assert done.returncode == 1 and "only the crawl itself" in done.stderr
    assert not Path(".scrapy").exists()
