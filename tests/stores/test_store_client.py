"""A crawl's client of its store, on the event loop: batches, closing, and misread pauses."""

import asyncio
import json
import time
from contextlib import asynccontextmanager, closing
from functools import wraps
from types import SimpleNamespace

import pytest
import pytest_twisted
import redis
from scrapy.utils.defer import deferred_from_coro

from scrapy_rfc9309._rules.status import FetchError, RobotsFile
from scrapy_rfc9309._stores import open_store
from scrapy_rfc9309._stores.base import Command, Verb
from scrapy_rfc9309._stores.client import StoreClient
from scrapy_rfc9309._stores.schema import PaceUpdate, StoredFile
from scrapy_rfc9309._throttle.own.status import Status

from ..relay import Relay

ORIGIN = "https://shop.example"
FILE = RobotsFile(f"{ORIGIN}/robots.txt", 200, b"User-agent: *\n\xff", True, '"1"', "today", 60.0)
CAUSE = "answered 429 with Retry-After"


def on_loop(test):
    @wraps(test)
    def run(**fixtures):
        pytest_twisted.blockon(deferred_from_coro(test(**fixtures)))

    return run


@asynccontextmanager
async def connect(url):
    lines = []
    log = SimpleNamespace(info=lines.append, warning=lines.append)
    client = StoreClient(url, time.monotonic, log)
    client.lines, client.heard = lines, []
    client.on_update = client.heard.append
    client.start()
    try:
        yield client
    finally:
        await client.close()


async def eventually(holds):
    for _ in range(1500):
        if holds():
            return
        await asyncio.sleep(0.02)
    pytest.fail("nothing happened for 30 s")


def test_the_memory_store_never_suspends():
    client = StoreClient("memory://", lambda: 0, None)

    async def work():
        assert await client.look_up(ORIGIN) == StoredFile(leased=True)
        client.publish(PaceUpdate(ORIGIN, 5, CAUSE))
        assert await client.find_paces(ORIGIN) == [PaceUpdate(ORIGIN, 5, CAUSE)]
        assert await client.take_turn("clock", 2) == 0
        client.restart_turn("clock", 3)
        assert await client.take_turn("clock", 2) == 3
        await client.close()

    with pytest.raises(StopIteration):
        work().send(None)


@on_loop
async def test_one_worker_holds_the_lease_and_the_next_reads_what_it_saved(shared_store):
    error = FetchError("answered 503", 503, 7.0)
    async with connect(shared_store) as other:
        async with connect(shared_store) as one:
            assert [(await each.look_up(ORIGIN)).leased for each in (one, other)] == [True, False]
            one.save_file(ORIGIN, FILE)
            one.save_error(ORIGIN, error, 100)
        found = await other.look_up(ORIGIN)
    assert (found.file[0], found.error[0], found.leased) == (FILE, error, True)
    assert 0 <= found.file[1] < 10 and 0 <= found.error[1] < 10


@on_loop
async def test_turns_are_shared(shared_store):
    async with connect(shared_store) as one, connect(shared_store) as other:
        assert await one.take_turn("clock", 100) == await one.take_turn("clock", 100) == 0
        assert await other.take_turn("clock", 100) > 90
        one.return_turn("clock")
        await one.take_turn("another", 1)
        assert await other.take_turn("clock", 100) == 0
        other.restart_turn("clock", 500)
        await other.take_turn("yet another", 1)
        assert await one.take_turn("clock", 100) > 400


@on_loop
async def test_origins_share_round_trips(redis_server):
    async def visit(origin):
        assert (await client.look_up(origin)).leased
        await client.find_paces(origin)
        client.save_file(origin, FILE)
        client.release(origin)

    with Relay(redis_server.port) as relay:
        async with connect(relay.url) as client:
            before = relay.round_trips
            await asyncio.gather(*(visit(f"http://{number}") for number in range(1000)))
    # A batch that spans several packets may count as several.
    assert relay.round_trips - before < 300
    server = redis.Redis.from_url(redis_server.url)
    assert len(server.keys("*:robots:*")) == 1000 and not server.keys("*:lease:*")


@on_loop
async def test_closing_skips_queued_reads_and_writes_pauses_first(redis_server):
    server = redis.Redis.from_url(redis_server.url)
    with Relay(redis_server.port) as relay:
        async with connect(relay.url) as client:
            relay.open.clear()
            reads = asyncio.gather(*(client.look_up(f"http://{n}") for n in range(2000)))
            await asyncio.sleep(0)
            for number in range(1000):
                client.save_file(f"http://{number}", FILE)
            client.publish(PaceUpdate(ORIGIN, 100, CAUSE))
            asyncio.get_running_loop().call_soon(relay.open.set)
        assert len(await reads) == 2000
    assert len(server.keys("*:lease:*")) <= 100 and len(server.keys("*:robots:*")) == 1000
    assert server.get(f"rfc9309:1:pause:{ORIGIN}") == CAUSE.encode()


@on_loop
async def test_closing_does_not_wait_for_a_store_that_hangs(redis_server):
    with Relay(redis_server.port) as relay:
        async with connect(f"{relay.url}?socket_timeout=600") as client:
            relay.open.clear()
            client.publish(PaceUpdate(ORIGIN, 100, CAUSE))
            await client.close(timeout=0.05)
    assert "did not take the last writes" in client.lines[0]


@on_loop
async def test_after_a_dead_subscription_the_missed_pause_can_be_read(redis_server):
    with Relay(redis_server.port) as relay:
        async with connect(relay.url) as deaf, connect(redis_server.url) as other:
            relay.silence_subscriptions()
            other.publish(PaceUpdate(ORIGIN, 100, CAUSE))
            await eventually(lambda: deaf.connection)
            (missed,) = await deaf.find_paces(ORIGIN)
            assert missed.seconds > 60 and not deaf.heard
            other.publish(PaceUpdate(ORIGIN, 200, CAUSE))
            await eventually(lambda: deaf.heard)


def misread(age):
    """What release 0.1.0 stored `age` seconds ago, for a Unix time in Retry-After."""
    rate = [0.5, float("inf"), 1e9]
    error = {"cause": "answered 503", "status": 503, "retry_after": 1e9, "hopeless": False}
    return [
        Command(Verb.WRITE, f"pause:{ORIGIN}", CAUSE.encode(), 1e9 - age),
        Command(Verb.WRITE, f"rate:{ORIGIN}", json.dumps(rate).encode(), 600),
        Command(Verb.WRITE, f"outage:{ORIGIN}", json.dumps(error | {"kept": 1e9}).encode(), 1e9),
    ]


@pytest.mark.parametrize(("age", "most"), [(0, 5), (365 * 86400, 0)])
@on_loop
async def test_a_misread_unix_time_is_mended(shared_store, age, most):
    with closing(open_store(shared_store)) as store:
        async with connect(shared_store) as client:
            store.run(misread(age))
            (update,) = await client.find_paces(ORIGIN)
            assert most / 5 <= update.seconds <= most and update.rate is None
            assert (await client.look_up(ORIGIN)).error is None
        status = Status([f"pause:{ORIGIN}"], [], [])
        shown = status.read(store.run(status.commands), time.time(), str)["pauses"]
    assert [each["seconds"] <= most for each in shown] == ([True] if most else [])


@pytest.mark.parametrize("seconds", [3600, 1e9])
@on_loop
async def test_a_real_pause_replaces_a_misread_one_and_is_never_mended(shared_store, seconds):
    with closing(open_store(shared_store)) as store:
        store.run(misread(0))
    async with connect(shared_store) as other:
        async with connect(shared_store) as one:
            one.publish(PaceUpdate(ORIGIN, seconds, CAUSE))
        await eventually(lambda: other.heard)
        for update in (*await other.find_paces(ORIGIN), *other.heard):
            assert 0.75 * seconds < update.seconds < seconds + 1
