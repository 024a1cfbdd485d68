"""One contract for all three stores, and what happens to a store that is not fit for use."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
import redis

from scrapy_rfc9309._core.status import RobotsFile
from scrapy_rfc9309._stores import open_store
from scrapy_rfc9309._stores.base import StoreError
from scrapy_rfc9309._stores.memory import MemoryStore
from scrapy_rfc9309._stores.schema import PaceUpdate, StoreSchema
from scrapy_rfc9309._tls import self_signed

from .support import PRIVATE, ROOT, crawl, free_port, until


@pytest.fixture(params=["memory", "sqlite", "redis"])
def stores(request):
    """Two connections to one store."""
    if request.param == "memory":
        yield [MemoryStore(time.monotonic)] * 2
        return
    redis_wanted = request.param == "redis"
    url = request.getfixturevalue("redis_server").url if redis_wanted else "sqlite:///store.db"
    with closing(open_store(url)) as one, closing(open_store(url)) as other:
        yield one, other


def test_values_are_shared_and_expire(stores):
    one, other = stores
    one.write("kept", b"\x00\xff", 100)
    one.write("brief", b"value", 0.01)
    value, left = other.read("kept")
    assert value == b"\x00\xff" and 90 < left <= 100.01 and other.read("absent") is None
    until(lambda: other.read("brief") is None)
    assert other.claim("brief", b"free again", 1) == 0


def test_extend_never_shortens(stores):
    one, other = stores
    for value, seconds in ((b"first", 50), (b"longer", 100), (b"shorter", 10)):
        one.extend("pause", value, seconds)
    assert other.read("pause")[0] == b"longer"


def test_a_claim_is_exclusive_renewable_and_released_only_by_its_holder(stores):
    one, other = stores
    assert one.claim("lease", b"one", 50) == one.claim("lease", b"one", 100) == 0
    other.release("lease", b"other")
    assert 90 < other.claim("lease", b"other", 5) <= 100.01
    one.release("lease", b"one")
    assert other.claim("lease", b"other", 5) == 0


def test_news_arrives_once(stores):
    one, other = stores
    heard = []
    one.announce(b"1")
    one.announce(b"2")
    until(lambda: heard.extend(other.news()) or len(heard) == 2)
    assert heard == [b"1", b"2"] and other.news() == []


def test_damaged_values_count_as_absent(stores):
    schema = StoreSchema(stores[0], "worker")
    for kind in ("robots", "outage", "rate"):
        stores[0].write(f"{kind}:http://h", b"\x80\x04cos\nsystem\n.", 100)
    stores[0].announce(b"[]")
    found = schema.look_up("http://h")
    assert (found.file, found.error, schema.hear_paces()) == (None, None, [])
    assert schema.find_pace("http://h").rate is None


def test_a_store_of_format_1_opens_whole():
    with closing(sqlite3.connect("old.db")) as db:
        db.executescript((ROOT / "tests" / "formats" / "store-1.sql").read_text())
    with closing(open_store("sqlite:///old.db")) as store:
        schema = StoreSchema(store, "worker")
        copy, _ = schema.look_up("https://shop.example").file
        note = schema.find_pace("https://shop.example")
    assert copy == RobotsFile("https://shop.example/robots.txt", 200, PRIVATE.encode(), etag='"v1"')
    assert note == PaceUpdate(note.scope, note.seconds, "answered 429", (9.0, 10.0, 1.0))


def spoil(path, how):
    if how == "not a database":
        path.write_bytes(b"my notes " * 100)
        return
    if how != "another program":
        open_store(f"sqlite:///{path}").close()
    if how == "corrupt|malformed":
        data = path.read_bytes()
        path.write_bytes(data[:4096] + b"\xff" * (len(data) - 4096))
        return
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2" if how == "format 2" else "CREATE TABLE mine (x)")


@pytest.mark.parametrize(
    "how", ["not a database", "another program", "corrupt|malformed", "format 2"]
)
def test_an_unfit_file_is_refused_and_left_untouched(site, how):
    path, shop = Path("store.db"), site()
    spoil(path, how)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=how):
        crawl([shop.url()], RFC9309_STORE="sqlite:///store.db")
    assert path.read_bytes() == before and not shop.hits


def test_an_unwritable_path_is_refused():
    Path("file").touch()
    with pytest.raises(StoreError, match=r"file/store\.db cannot be used"):
        crawl(RFC9309_STORE="sqlite:///file/store.db")


def test_a_newer_redis_format_is_refused_and_left_untouched(redis_server):
    client = redis.Redis.from_url(redis_server.url)
    client.set("rfc9309:format", 2)
    with pytest.raises(StoreError, match="has format 2"):
        crawl(RFC9309_STORE=redis_server.url)
    assert client.keys() == [b"rfc9309:format"] and client.ttl("rfc9309:format") == -1


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter2@127.0.0.1:{}/0",
        "rediss://joe:hunter2@127.0.0.1:{}/0",
        "redis://127.0.0.1:{}/0?password=hunter2",
        "redis://joe:hunter2/x@127.0.0.1:{}/0",
        "redis://:hunter2#x@127.0.0.1:{}/0",
    ],
)
def test_an_unreachable_redis_stops_the_crawl_and_shows_no_password(url, caplog):
    with pytest.raises(StoreError, match=r"127\.0\.0\.1") as error:
        crawl(RFC9309_STORE=url.format(free_port()))
    assert "hunter2" not in caplog.text + str(error.value)


def test_redis_with_tls_and_a_password(site, redis_server):
    Path("key.pem").write_bytes(self_signed("test")[0])
    redis_server.stop()
    port = free_port()
    redis_server.start(
        *("--requirepass", "hunter2", "--tls-port", str(port), "--tls-auth-clients", "no"),
        *("--tls-cert-file", "key.pem", "--tls-key-file", "key.pem"),
    )
    shop, url = site(PRIVATE), f"rediss://:hunter2@127.0.0.1:{port}/0?ssl_cert_reqs=none"
    for _ in range(2):
        assert crawl([shop.url()], RFC9309_STORE=url).fetched
    assert len(shop.robots_hits) == 1


def test_redis_keys_are_prefixed_and_expire_and_a_free_origin_costs_no_round_trips(
    site, redis_server
):
    shop, client = site(PRIVATE), redis.Redis.from_url(redis_server.url)
    crawl([shop.url(f"/{number}") for number in range(200)], RFC9309_STORE=redis_server.url)
    assert client.info("stats")["total_commands_processed"] < 50
    assert all(key.startswith(b"rfc9309:") and client.ttl(key) > 0 for key in client.keys("*"))
