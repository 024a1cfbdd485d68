"""Open files do not grow with the number of origins."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import scrapy
from scrapy import squeues

from benchmarks.jobs import stop_and_resume

from ..support import crawl, finish, given, once, served, start

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="counts the files in /proc")
QUEUES = ["PickleLifoDiskQueue", "MarshalFifoDiskQueue", "PickleFifoSQLiteQueue"]


def test_more_origins_than_file_descriptors_are_stopped_and_resumed():
    with ThreadPoolExecutor() as thread:  # this thread's event loop is the reactor's
        found = thread.submit(asyncio.run, stop_and_resume(300, 200, delay=3)).result()
    assert not found["errors"]
    assert found["kept"] > 200 and found["once"] == 300


def open_in_job():
    links = (os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd"))
    return sum("requests.queue" in link for link in links)


@pytest.mark.parametrize("name", QUEUES)
def test_closed_queues_keep_their_requests_in_order(site, name):
    if not hasattr(squeues, name):
        pytest.skip("this Scrapy has no such queue")
    shop, counts = site(), []
    queue = f"scrapy.squeues.{name}"
    settings = {"SCHEDULER_DISK_QUEUE": queue, "SCHEDULER_START_DISK_QUEUE": queue, "JOBDIR": "job"}
    ranks = [number * 7 % 30 for number in range(30)]
    requests = [scrapy.Request(shop.url(f"/{rank}"), priority=-rank) for rank in ranks]
    crawler, done = start(requests, prepare=pause_at_once, **settings, **given(open_queues=3))

    def stop():
        counts.append(open_in_job())
        scrapy.utils.defer.deferred_from_coro(crawler.engine.close_spider_async())

    once(lambda: crawler.stats.get_value("scheduler/enqueued") == 30, stop)
    finish(crawler, done)
    crawl(CONCURRENT_REQUESTS=1, **settings, **given(open_queues=3))
    assert served(shop) == [f"/{rank}" for rank in range(30)]
    assert 0 < counts[0] <= 6 and open_in_job() == 0
    assert os.listdir("job/requests.queue") == ["active.json"]


def pause_at_once(crawler):
    crawler.pause = lambda: crawler.engine.pause()
    crawler.signals.connect(crawler.pause, scrapy.signals.spider_opened)


def test_a_memory_queue_in_a_jobdir_is_never_closed_early(site):
    shop = site()
    requests = [scrapy.Request(shop.url(f"/{rank}"), priority=rank) for rank in range(20)]
    settings = {"SCHEDULER_START_DISK_QUEUE": "scrapy.squeues.FifoMemoryQueue", "JOBDIR": "job"}
    assert len(crawl(requests, **settings, **given(open_queues=1)).fetched) == 20
