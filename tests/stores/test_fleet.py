"""Several workers as one crawler, on real SQLite files and a real Redis."""

import signal

import pytest
import redis

from scrapy_rfc9309.testing import Reply

from ..support import (
    PRIVATE,
    assert_quiet,
    assert_spaced,
    crawl,
    delay,
    finish,
    given,
    once,
    pages,
    refusal,
    served,
    start,
    until,
)
from ..throttle.test_throttle import close

pytestmark = pytest.mark.filterwarnings("ignore:Passing a 'spider' argument")  # scrapy-redis's


def on_scrapy_redis(url, **more):
    return {
        "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
        "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
        "SCHEDULER_PERSIST": True,
        "REDIS_URL": url,
        "RFC9309_STORE": url,
        **more,
    }


def test_workers_with_different_clocks_share_a_fetch_and_a_crawl_delay(site, worker, shared_store):
    shop = site(Reply(body=delay(0.4), delay=1))
    workers = [
        worker(pages(shop, 12)[number::3], RFC9309_STORE=shared_store, clock_skew=skew)
        for number, skew in enumerate((0, 9e4, -9e4))
    ]
    assert sum(len(each.wait()["fetched"]) for each in workers) == 12
    assert len(shop.robots_hits) == 1
    assert_spaced(shop, 0.4)


def test_one_workers_refusal_pauses_and_slows_the_others(site, shared_store):
    shop = site("", {"*": [Reply(delay=0.05)] * 8 + [refusal(1.5), Reply(delay=0.05)]})
    settings = {"RFC9309_STORE": shared_store, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
    crawls = [start(pages(shop, 30)[number::2], **settings) for number in range(2)]
    outcomes = [finish(*each) for each in crawls]
    assert_quiet(shop, 1.5)
    assert [outcome.stats["rfc9309/pauses"] for outcome in outcomes] == [1, 1]
    # Both restart at the few requests a second that were seen, and share them.
    resumed = [hit.time for hit in shop.pages if hit.time > shop.pages[8].answered + 1.4]
    assert resumed[3] - resumed[0] > 0.3 and len(served(shop)) == 30


def test_a_killed_workers_lease_lapses(site, worker, shared_store):
    shop = site([Reply(delay=600), PRIVATE])
    doomed = worker([shop.url()], RFC9309_STORE=shared_store)
    until(lambda: shop.robots_hits)
    doomed.process.kill()
    assert crawl([shop.url(), shop.url("/private")], RFC9309_STORE=shared_store).fetched == [
        shop.url()
    ]


def test_an_outage_is_shared_with_running_workers_but_not_with_a_later_run(site, shared_store):
    shop = site([Reply(500, delay=0.5), ""])
    settings = {"RFC9309_STORE": shared_store, "RFC9309_UNREACHABLE_WAIT": 0, "RETRY_TIMES": 0}
    for each in [start([shop.url()], **settings) for _ in range(2)]:
        assert not finish(*each).fetched
    assert len(shop.hits) == 1
    assert crawl([shop.url()], **settings).fetched


def test_losing_redis_costs_no_page_and_the_worker_rejoins(site, redis_server, worker):
    shop = site(PRIVATE + "Crawl-delay: 0.3")
    crawling = worker([*pages(shop, 25), shop.url("/private")], RFC9309_STORE=redis_server.url)
    until(lambda: shop.pages)
    redis_server.stop()
    until(lambda: "Lost the store" in crawling.log)
    redis_server.start()
    client = redis.Redis.from_url(redis_server.url)
    until(lambda: client.keys("rfc9309:1:turn:*"))
    assert len(crawling.wait()["fetched"]) == 25 and len(shop.pages) == 25
    assert crawling.log.count("Lost the store") == crawling.log.count("Rejoined the store") == 1
    assert_spaced(shop, 0.3)


def test_a_frozen_redis_does_not_block_the_loop(site, redis_server, caplog):
    healthy, late = site("", {"*": Reply(delay=0.02)}), site()
    crawler, done = start(
        pages(healthy, 40), RFC9309_STORE=redis_server.url, CONCURRENT_REQUESTS_PER_DOMAIN=1
    )

    def freeze():
        redis_server.process.send_signal(signal.SIGSTOP)
        crawler.engine.crawl(crawler.spider.request(late.url()))

    once(lambda: healthy.pages, freeze)
    assert len(finish(crawler, done).fetched) == 41 and "Lost the store" in caplog.text
    assert sum(hit.time < late.hits[0].time for hit in healthy.pages) > 5


@pytest.mark.parametrize("queue", ["PriorityQueue", "FifoQueue"])
def test_scrapy_redis_gets_past_a_paused_origin_and_gives_all_back(site, redis_server, queue):
    paused, healthy = site("", {"*": refusal(600)}), site()
    client = redis.Redis.from_url(redis_server.url)
    settings = on_scrapy_redis(
        redis_server.url, SCHEDULER_QUEUE_CLASS=f"scrapy_redis.queue.{queue}"
    )
    settings |= given(without_buckets=100)
    crawler, done = start(pages(paused, 300) + pages(healthy, 20), **settings)
    count = client.zcard if queue == "PriorityQueue" else client.llen
    aside = []

    def look_and_close():
        aside.extend(count(key) for key in client.keys("probe:requests:rfc9309:1:lanes:*"))
        close(crawler)

    once(lambda: len(crawler.spider.responses) == 20, look_and_close)
    outcome = finish(crawler, done)
    retries = len(paused.pages)
    # The few that were in the downloader when the pause began go back unsent.
    again = outcome.stats["scheduler/dequeued/redis"] - 320 - retries
    assert 0 <= again <= 16, "requests went round"
    assert sum(aside) > 276, "requests piled up in the worker"
    assert count("probe:requests") == 300 and not client.keys("*lanes*")


def test_requests_set_aside_by_a_killed_worker_are_taken_up(site, redis_server, worker):
    shop = site("", {"*": [refusal(4), "ok"]})
    client = redis.Redis.from_url(redis_server.url)
    settings = on_scrapy_redis(redis_server.url, CONCURRENT_REQUESTS=1)
    doomed = worker(pages(shop, 20), **settings)
    aside = lambda: sum(map(client.zcard, client.keys("worker:requests:rfc9309:1:lanes:*")))  # noqa: E731
    until(lambda: shop.pages and aside() > 10 and not client.exists("worker:requests"))
    doomed.process.kill()
    doomed.process.wait()
    queued = aside() + client.zcard("worker:requests")
    assert len(worker([], **settings).wait()["fetched"]) == queued
    assert_quiet(shop, 4)
