"""A store that is locked, full or deleted lets no request go early."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import redis
from scrapy.utils.defer import deferred_from_coro

from scrapy_rfc9309._stores import sqlite
from scrapy_rfc9309._stores.base import Command, StoreError, Verb, hold
from scrapy_rfc9309._stores.project import Folders
from scrapy_rfc9309._stores.schema import PaceUpdate
from scrapy_rfc9309.testing import Reply

from ..commands.test_control import robots, stat  # noqa: F401
from ..support import PRIVATE, crawl, finish, make_project, once, pages, refusal, start
from .test_default_store import DEFAULT, FILE
from .test_store_client import CAUSE, ORIGIN, connect, eventually, on_loop

pytestmark = pytest.mark.usefixtures("brief_timeout")
DAY = 86400


@pytest.fixture
def brief_timeout(monkeypatch):
    monkeypatch.setattr(sqlite, "_BUSY_TIMEOUT", 0.3)


def locked(path=FILE):
    db = sqlite3.connect(path, isolation_level=None, timeout=30)
    db.execute("BEGIN IMMEDIATE")
    return closing(db)


@pytest.mark.parametrize("by", ["site", "operator", "limit"])
def test_a_file_that_is_locked_at_the_start_is_obeyed(site, robots, caplog, by):  # noqa: F811
    make_project(Path())
    held, other = site("", {"*": refusal(7200) if by == "site" else Reply()}), site()
    limits = [{"host": held.url().split("/")[2], "rate": "2/day"}] if by == "limit" else []
    crawl([held.url()], RFC9309_LIMITS=limits, **DEFAULT)
    if by == "operator":
        robots("pause", held.url(), "2h", store=None)
    with locked():
        outcome = crawl([*pages(held, 3), other.url()], JOBDIR="job", RFC9309_LIMITS=limits)
    assert len(held.hits) == 2 and outcome.fetched == [other.url()]
    assert caplog.text.count("Lost the store") == 1


def test_a_job_keeps_a_pause_and_a_copy_that_the_locked_file_could_not_take(site):
    shop, paused = site(PRIVATE), site("", {"*": refusal(7200)})
    crawl(**DEFAULT)
    for path in "/1", "/2":
        with locked():
            crawl([shop.url(path), paused.url(path)], JOBDIR="job")
    assert len(paused.pages) == 1 and len(shop.pages) == 2 and len(shop.robots_hits) == 1


def test_a_locked_cache_is_still_replayed(site, caplog):
    shop = site(PRIVATE)
    crawl([shop.url()], HTTPCACHE_ENABLED=True)
    with locked(".scrapy/httpcache/rfc9309.sqlite"):
        assert crawl([shop.url()], HTTPCACHE_ENABLED=True).fetched
    assert len(shop.hits) == 2 and "database is locked" in caplog.text


def test_a_command_that_cannot_write_fails(robots):  # noqa: F811
    robots("status")
    with locked("store.db"), pytest.raises(StoreError, match="locked"):
        robots("pause", "shop.test", "1h")


@pytest.fixture(params=["locked", "deleted", "full", "restarted"])
def outage(request):
    """A store, and the functions that begin and end a fault of it."""
    if request.param == "locked":
        locks = []
        return Folders(), lambda: locks.append(locked()), lambda: locks[0].thing.close()
    if request.param == "deleted":

        def delete():
            shutil.rmtree(FILE.parent)
            FILE.parent.touch()  # so that the store stays away

        return Folders(), delete, FILE.parent.unlink
    server = request.getfixturevalue("redis_server")
    if request.param == "restarted":
        return server.url, server.stop, server.start
    limit = redis.Redis.from_url(server.url).config_set
    return server.url, lambda: limit("maxmemory", 1), lambda: limit("maxmemory", 0)


async def spend(client, name, tries):
    """Return how many of so many requests a limit of 10 a day lets go."""
    granted = 0
    for number in range(tries):
        claim = hold("window:day", f"{name}{number}", 1, DAY + 1, 10, DAY)
        if int((await client.ask([claim]))[0][0]) < 10:
            client.write([hold("window:day", f"{name}{number}", 1, DAY, -1, DAY)])
            granted += 1
    return granted


@on_loop
async def test_a_count_goes_on_through_an_outage_and_after_it(outage):
    where, begin, end = outage
    async with connect(where) as earlier:
        assert await spend(earlier, "earlier", 4) == 4
    async with connect(where) as client:
        assert await spend(client, "before", 2) == 2
        await client.ask([Command.read("anything")])
        begin()
        client.write([Command(Verb.WRITE, "anything", b"", 1)])
        await eventually(lambda: client.away)
        assert await spend(client, "during", 2) == 2
        client.publish(PaceUpdate(ORIGIN, 100, CAUSE))
        await client.ask([Command.read("anything")])
        end()
        await eventually(lambda: not client.away)
        await client.ask([Command.read("anything")])
    async with connect(where) as later:
        assert await spend(later, "after", 9) == 2
        assert (await later.find_paces(ORIGIN))[0].seconds > 30


@on_loop
async def test_a_used_up_limit_stays_used_up(outage):
    where, begin, _ = outage
    async with connect(where) as earlier:
        assert await spend(earlier, "earlier", 8) == 8
    async with connect(where) as client:
        assert await spend(client, "before", 1) == 1
        begin()
        assert await spend(client, "during", 9) <= 1


@pytest.mark.parametrize("outage", ["locked", "full"], indirect=True)
@on_loop
async def test_a_store_that_takes_no_writes_is_still_read(outage):
    where, begin, _ = outage
    async with connect(where) as earlier:
        earlier.publish(PaceUpdate(ORIGIN, 100, CAUSE))
        earlier.restart_turn("clock", 100)
        await spend(earlier, "earlier", 10)
    async with connect(where) as client:
        begin()
        assert await spend(client, "during", 3) == 0 and client.away
        assert await client.take_turn("clock", 100) > 30
        assert (await client.find_paces(ORIGIN))[0].seconds > 30


@pytest.mark.parametrize("delete", [lambda: shutil.rmtree(FILE.parent), FILE.unlink])
def test_orders_outlast_a_deleted_store_and_new_ones_reach_the_crawl(site, robots, delete):  # noqa: F811
    make_project(Path())
    first, second = site(), site("", {"*": Reply(delay=0.1)})
    robots("pause", first.url(), "1h", store=None)
    urls, paused = [first.url(), *pages(second, 400)], []
    crawler, running = start(urls, CONCURRENT_REQUESTS_PER_DOMAIN=1, **DEFAULT)

    def pause():
        robots("pause", second.url(), "1h", store=None)
        once(lambda: stat(crawler, "origins_paused") == 2, look)

    def look():
        paused.extend(each["scope"] for each in robots("status", store=None)["pauses"])
        deferred_from_coro(crawler.engine.close_spider_async())

    once(lambda: second.pages, lambda: (delete(), once(FILE.exists, pause)))
    finish(crawler, running)
    assert len(paused) == 2 and not first.hits and len(second.pages) < 400
