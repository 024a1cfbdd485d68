"""Long waits with a persistent queue lose nothing, and waiting breaks no bound of Scrapy's."""

import json
import time

import pytest
import redis
import scrapy
from scrapy_redis.spiders import RedisSpider

from scrapy_rfc9309 import OriginPaused
from scrapy_rfc9309.testing import Reply

from ..stores.test_fleet import on_scrapy_redis
from ..support import (
    Probe,
    assert_quiet,
    crawl,
    delay,
    free_port,
    given,
    most_at_once,
    pages,
    refusal,
    scrapy_command,
    served,
    until,
)
from .test_media import a_day_later

pytestmark = pytest.mark.filterwarnings("ignore:Passing a 'spider' argument")  # scrapy-redis's
SHORT = {"RFC9309_MAX_PAUSE": 0.5, "RFC9309_UNREACHABLE_WAIT": 0, "RETRY_TIMES": 0}
ONE_AT_A_TIME = {"CONCURRENT_REQUESTS_PER_DOMAIN": 1}


@pytest.fixture(params=["jobdir", "jobdir with a queue of its own", "scrapy-redis"])
def persistent(request):
    if request.param == "scrapy-redis":
        return on_scrapy_redis(request.getfixturevalue("redis_server").url)
    own = {
        "SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue",
        **given(without_buckets=5),
    }
    return {"JOBDIR": "job"} | (own if "own" in request.param else {})


def test_a_job_keeps_what_a_long_pause_outlasts(site, persistent, caplog):
    shop, other = site("", {"*": ["ok", "ok", refusal(4), "ok"]}), site()
    settings = persistent | SHORT | ONE_AT_A_TIME | {"RFC9309_AUDIT_LOG": "audit.jsonl"}
    first = crawl(pages(shop, 20) + pages(other, 10), **settings)
    assert first.stats["finish_reason"] == "origin_paused" and not first.errors
    assert len(first.fetched) == 12 and "18 requests; resume after 20" in caplog.text
    assert "18" in scrapy_command(".", "robots", "report", "audit.jsonl").stdout
    time.sleep(max(shop.pages[2].answered + 4.1 - time.monotonic(), 0))
    second = crawl(**settings)
    assert sorted(first.fetched + second.fetched) == sorted(pages(shop, 20) + pages(other, 10))
    assert second.stats["finish_reason"] == "finished"
    assert_quiet(shop, 4)


def test_a_job_that_resumes_too_soon_sends_nothing_and_keeps_all(site):
    shop = site("", {"*": refusal(86400)})
    for urls in (pages(shop, 5), []):
        outcome = crawl(urls, JOBDIR="job", **ONE_AT_A_TIME)
        assert outcome.stats["finish_reason"] == "origin_paused" and not outcome.errors
    assert len(shop.pages) == 1 and outcome.stats["scheduler/dequeued"] == 1


@pytest.mark.parametrize("job", [None, "job"])
def test_a_pause_that_holds_back_robots_txt_is_a_pause_and_no_outage(site, job):
    paused, sibling = site("", {"*": refusal(86400)}), site()
    settings = {"RFC9309_SCOPE": "host", "RFC9309_STORE": "sqlite:///store.db"}
    crawl([paused.url()], **settings)
    outcome = crawl(pages(sibling, 3), JOBDIR=job, **settings)
    assert outcome.stats["finish_reason"] == "origin_paused" and not sibling.hits
    assert outcome.error_types() == ([] if job else [OriginPaused] * 3)


@pytest.mark.parametrize(("job", "pause"), [("job", "3h"), (None, "10m")])
def test_an_operators_pause_that_holds_back_robots_txt_is_no_outage(site, job, pause):
    shop, store = site(), "sqlite:///store.db"
    scrapy_command(".", "robots", "pause", shop.url(), pause, "-s", f"RFC9309_STORE={store}")
    settings = {"JOBDIR": job, "RFC9309_STORE": store, "RFC9309_AUDIT_LOG": "audit.jsonl"}
    crawl(pages(shop, 3), CLOSESPIDER_TIMEOUT=40 if job else 1, **settings)
    report = scrapy_command(".", "robots", "report", "audit.jsonl").stdout
    assert not shop.hits and "unreachable" not in report and "failed" not in report, report


def test_a_retry_after_for_robots_txt_past_the_longest_pause_ends_the_run(site):
    shop = site([refusal(100), ""])
    job = {"JOBDIR": "job", "RFC9309_MAX_PAUSE": 10, "RFC9309_STORE": "memory://"}
    first = crawl(pages(shop, 3), **job)
    assert first.stats["finish_reason"] == "robots_unreachable" and not first.errors
    assert len(shop.hits) == 1
    assert sorted(crawl(**job).fetched) == pages(shop, 3)


def test_a_job_keeps_what_an_outage_outlasts(site, persistent):
    shop = site([Reply(503), ""])
    first = crawl(pages(shop, 10), **persistent, **SHORT)
    assert first.stats["finish_reason"] == "robots_unreachable" and not first.errors
    assert sorted(crawl(**persistent).fetched) == pages(shop, 10)


def test_failing_origins_do_not_take_turns_at_keeping_a_job_open(site):
    shops = [site(Reply(503, delay=seconds)) for seconds in (0.11, 0.17, 0.23, 0.29, 0.37)]
    brief = {"RFC9309_UNREACHABLE_TTL": 0.02, "RFC9309_UNREACHABLE_WAIT": 0, "RETRY_TIMES": 0}
    outcome = crawl([shop.url() for shop in shops], JOBDIR="job", **brief)
    assert outcome.stats["finish_reason"] == "robots_unreachable" and not outcome.errors


def test_a_job_goes_on_if_the_pause_ends_before_the_other_origins_do(site):
    shop, slow = site("", {"*": [refusal(1), "ok"]}), site(delay(0.4), host="127.0.0.2")
    outcome = crawl(pages(shop, 2) + pages(slow, 6), JOBDIR="job", **SHORT, **ONE_AT_A_TIME)
    assert len(outcome.fetched) == 8 and outcome.stats["finish_reason"] == "finished"


def test_what_no_later_run_could_send_still_reaches_its_errback(site):
    shop = site("", {"*": refusal(86400)})
    unpicklable = [scrapy.Request(url, meta={"own": lambda: None}) for url in pages(shop, 3)]
    dead = f"http://127.0.0.1:{free_port()}/"
    outcome = crawl([*unpicklable, shop.url("/kept"), dead], JOBDIR="job", RETRY_TIMES=0)
    assert "refused" in str(outcome.errors.pop(dead))
    assert sorted(outcome.errors) == pages(shop, 3) and {*outcome.error_types()} == {OriginPaused}
    assert outcome.stats["finish_reason"] == "origin_paused"


class Fed(RedisSpider):
    name = "fed"

    async def start(self):
        return
        yield

    def parse(self, response):
        pass


def feed(server, urls):
    client = redis.Redis.from_url(server.url)
    client.rpush("fed:start_urls", *(json.dumps({"url": url}) for url in urls))
    return client


def test_a_stop_deletes_few_of_a_waiting_redis_spiders_start_urls(site, redis_server):
    client = feed(redis_server, pages(site(delay(600)), 200))
    settings = on_scrapy_redis(redis_server.url, SCHEDULER_PERSIST=False)
    crawl(spider=Fed, CLOSESPIDER_TIMEOUT=2.5, **settings)
    assert client.llen("fed:start_urls") >= 200 - 2 * 16


def test_a_waiting_origin_holds_up_no_other_in_a_persistent_redis_spider(site, redis_server):
    waiting, healthy = site(delay(600)), site()
    feed(redis_server, pages(waiting, 100) + pages(healthy, 5))
    crawl(spider=Fed, CLOSESPIDER_PAGECOUNT=8, **on_scrapy_redis(redis_server.url))
    assert len(served(healthy)) == 5


def test_a_redis_spider_that_is_being_fed_stays_open(site, redis_server):
    shop = site("", {"*": Reply(delay=0.3)})

    class Refed(Fed):
        spider_idle_start_time = int(time.time())

        def parse(self, response):
            if len(shop.pages) < 14:
                feed(redis_server, [shop.url(f"/{len(shop.pages)}")])

    feed(redis_server, [shop.url()])
    crawl(spider=Refed, MAX_IDLE_TIME_BEFORE_CLOSE=3, **on_scrapy_redis(redis_server.url))
    assert len(shop.pages) == 14


def test_no_pop_blocks_while_requests_wait(site, redis_server):
    shop = site(delay(0.05), {"/": "".join(f"<a href=/{n}></a>" for n in range(20))})

    class Following(Probe):
        def parse(self, response):
            yield from response.follow_all(css="a")

    queue = {
        "SCHEDULER_QUEUE_CLASS": "scrapy_redis.queue.FifoQueue",
        "SCHEDULER_IDLE_BEFORE_CLOSE": 1,
    }
    crawl([shop.url()], spider=Following, **on_scrapy_redis(redis_server.url, **queue))
    blocking = redis.Redis.from_url(redis_server.url).info("commandstats")["cmdstat_brpop"]["calls"]
    assert len(shop.pages) == 21 and blocking < 10


@pytest.mark.parametrize("queue", ["PriorityQueue", "FifoQueue"])
def test_scrapy_redis_on_a_cluster_of_one_shard(site, redis_server, queue):
    redis_server.stop()
    redis_server.start("--cluster-enabled", "yes", "--cluster-port", str(free_port()))
    client = redis.Redis.from_url(redis_server.url)
    client.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
    until(lambda: client.cluster("INFO")["cluster_state"] == "ok")
    shop, paused = site(Reply(delay=0.3)), site("", {"*": refusal(86400)})
    settings = on_scrapy_redis(
        redis_server.url, SCHEDULER_QUEUE_CLASS=f"scrapy_redis.queue.{queue}"
    )
    assert len(crawl(pages(shop, 10) + pages(paused, 10), **settings).fetched) == 10
    assert (client.zcard if queue == "PriorityQueue" else client.llen)("probe:requests") == 10


def test_concurrent_requests_bounds_fetches_of_robots_txt_with_a_store(site, shared_store):
    shops = [site(Reply(delay=0.2), host=f"127.0.0.{number + 2}") for number in range(16)]
    crawl([shop.url() for shop in shops], CONCURRENT_REQUESTS=4, RFC9309_STORE=shared_store)
    assert most_at_once(*shops, hits="hits") == 4


PER_ACCOUNT = {"RFC9309_LIMITS": [{"rate": "100/hour", "per": "meta:account"}]}


@pytest.mark.parametrize("key", ["account", "robots_delay", "download_slot"])
def test_a_stop_does_not_work_through_requests_that_each_have_a_bucket(site, key):
    shop = site(delay(0.02) if key == "download_slot" else "")
    requests = [scrapy.Request(url, meta={key: n / 100}) for n, url in enumerate(pages(shop, 200))]
    limits = PER_ACCOUNT if key == "account" else {}
    slowly = {"DOWNLOAD_DELAY": 0.05, "CONCURRENT_REQUESTS": 4, **ONE_AT_A_TIME}
    crawl(requests, CLOSESPIDER_PAGECOUNT=20, JOBDIR="job", **slowly, **limits)
    assert len(shop.pages) <= 20 + 4
    shop.routes["/robots.txt"] = ""
    crawl(requests, JOBDIR="job", RFC9309_STORE="memory://", **limits)
    assert sorted(shop.url(hit.path) for hit in shop.pages) == sorted(pages(shop, 200))


def test_many_buckets_of_one_slow_host_stay_queued_and_hold_up_no_other_host(site):
    slow, other = site("", {"*": Reply(delay=0.2)}), site(host="127.0.0.2")
    requests = [scrapy.Request(url, meta={"account": url}) for url in pages(slow, 200)]
    settings = PER_ACCOUNT | ONE_AT_A_TIME | {"CLOSESPIDER_PAGECOUNT": 30}
    outcome = crawl([*requests, *pages(other, 20)], **settings)
    assert len(served(other)) == 20 and outcome.stats["scheduler/dequeued"] <= 30 + 16


def test_a_thousand_long_delays_give_a_few_lines_and_few_wait_in_memory(site, caplog):
    shop, other = site(), site()
    urls = pages(shop, 1000)
    requests = [scrapy.Request(url, meta={"robots_delay": 7200 + n}) for n, url in enumerate(urls)]
    outcome = crawl([*requests, other.url()], CLOSESPIDER_PAGECOUNT=3)
    assert outcome.fetched == [other.url()] and not shop.pages
    assert caplog.text.count("robots_delay") < 5 and outcome.stats["scheduler/dequeued"] < 30


def test_the_crawl_waits_and_says_so_when_too_many_requests_wait_in_memory(site, caplog):
    shops = [site(delay(0.5), host=f"127.0.0.{number + 2}") for number in range(6)]
    urls = [url for shop in shops for url in pages(shop, 2)]
    assert sorted(crawl(urls, **given(waiting=2)).fetched) == sorted(urls)
    assert caplog.text.count("the whole crawl waits") == 1


def test_a_job_with_too_many_postponed_requests_closes_and_keeps_them(site):
    shop = site("", {"*": refusal(7200)})
    own = {"JOBDIR": "job", "SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue"}
    first = crawl(pages(shop, 60), **own, **ONE_AT_A_TIME, **given(waiting=20))
    assert first.stats["finish_reason"] == "origin_paused" and not first.errors
    shop.routes["*"] = "ok"
    assert sorted(crawl(RFC9309_STORE="memory://", **own, **a_day_later()).fetched) == sorted(
        pages(shop, 60)
    )
