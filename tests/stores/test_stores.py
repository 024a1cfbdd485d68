"""One contract for all three stores, and what happens to a store that is not fit for use."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from random import Random

import pytest

from scrapy_rfc9309._rules.status import RobotsFile
from scrapy_rfc9309._stores import open_store, schema
from scrapy_rfc9309._stores.base import MAX_BATCH, Command, StoreError, Verb, hold
from scrapy_rfc9309._stores.memory import MemoryStore
from scrapy_rfc9309._stores.orders import read_orders

from ..support import PRIVATE, ROOT, crawl, until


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


def run(store, verb, key, value=b"", seconds=0):
    return store.run([Command(Verb[verb], key, value, seconds)])[0]


def test_values_are_shared_and_expire(stores):
    one, other = stores
    run(one, "WRITE", "kept", b"\x00\xff", 100)
    run(one, "WRITE", "brief", b"value", 0.01)
    value, left = run(other, "READ", "kept")
    assert value == b"\x00\xff" and 90 < left <= 100.01 and run(other, "READ", "absent") is None
    until(lambda: run(other, "READ", "brief") is None)
    assert run(other, "CLAIM", "brief", b"free again", 1) is None


def test_live_keys_are_listed_by_prefix(stores):
    one, other = stores
    for key in ("pause:http://[::1]", "pause:http://[::1]:8/é", "pause:http://1", "rate:a"):
        run(one, "WRITE", key, b"", 100)
    run(one, "WRITE", "pause:http://[::1]:9", b"", 0)
    until(lambda: not other.keys("pause:http://[::1]:9"))  # it lasts for a millisecond
    assert other.keys("pause:http://[::1]") == ["pause:http://[::1]", "pause:http://[::1]:8/é"]
    assert len(other.keys("")) == 4 and other.keys("*") == []


def test_extend_shortens_only_what_is_implausibly_long(stores):
    one, other = stores
    for value, seconds in ((b"misread", 1e9), (b"first", 50), (b"longer", 100), (b"shorter", 10)):
        run(one, "EXTEND", "pause", value, seconds)
    assert run(other, "READ", "pause")[0] == b"longer"


def test_a_claim_is_exclusive_renewable_and_released_only_by_its_holder(stores):
    one, other = stores
    assert run(one, "CLAIM", "lease", b"one", 50) is run(one, "CLAIM", "lease", b"one", 100) is None
    run(other, "RELEASE", "lease", b"other")
    assert 90 < run(other, "CLAIM", "lease", b"other", 5)[1] <= 100.01
    run(one, "RELEASE", "lease", b"one")
    assert run(other, "CLAIM", "lease", b"other", 5) is None


def test_a_swap_needs_the_value_that_the_key_has(stores):
    one, other = stores
    assert run(one, "SWAP", "key", b"old\nnew", 100) == (b"", 0)
    assert run(one, "SWAP", "key", b"\nfirst", 100) is None
    assert run(other, "SWAP", "key", b"\nsecond", 100)[0] == b"first"
    run(one, "WRITE", "key", b"two\nlines", 100)
    assert run(other, "SWAP", "key", b"two\nlines\nthird", 100) is None
    assert run(one, "READ", "key")[0] == b"third"


def test_a_counter_only_goes_down_and_only_zero_moves_its_expiry(stores):
    one, other = stores

    def lower(count, seconds):
        run(one, "LOWER", "quota", b"%d" % count, seconds)
        value, left = run(other, "READ", "quota")
        return int(value), round(left, -2)

    assert lower(10**12, 100) == (10**12, 100)
    assert lower(10**12, 900) == (10**12, 100)
    assert lower(1, 900) == (1, 100)
    assert lower(5, 900) == (1, 100)
    assert lower(0, 1) == (0, 100)
    assert lower(0, 900) == (0, 900)


def test_a_full_batch_gives_what_its_commands_give_one_by_one(stores):
    random, reference = Random(9309), MemoryStore(lambda: 0)
    values = [b"0", b"1", b"3", b"40"]

    def command():
        verb = random.choice(list(Verb))
        value = random.choice(values if verb is Verb.LOWER else [*values, b"-1", b"\xff", b"1e3"])
        # Expiries only grow apart while the test runs, so no comparison of two depends on it.
        return Command(verb, f"key{random.randrange(20)}", value, random.randrange(1, 10**5) * 1000)

    for _ in range(4):
        batch = [command() for _ in range(MAX_BATCH)]
        results = [each and (each[0], round(each[1], -3)) for each in stores[0].run(batch)]
        assert results == [reference.run([each])[0] for each in batch]


def test_units_are_held_renewed_spent_and_given_back(stores):
    def held(store, holder, units, seconds, capacity=5):
        others, wait = store.run([hold("window", holder, units, seconds, capacity, 1000)])[0]
        return int(others), round(wait, -2)

    one, other = stores
    assert held(one, "a", 3, 2000) == held(one, "a", 3, 2000) == (0, 0)
    assert held(other, "b", 3, 2000) == (3, 0)  # refused, but "a" may yet give its units back
    held(one, "a", 3, 300)
    assert held(other, "b", 2, 900) == (3, 0)
    assert held(other, "c", 3, 2000) == (5, 300) and held(other, "c", 4, 2000) == (5, 900)
    assert held(one, "d", 9, 2000, capacity=-1) == (5, 0) and held(one, "e", 0, 0, -1) == (14, 0)
    held(one, "d", 0, 0, -1)
    assert held(other, "e", 0, 0, -1) == (5, 0)


def test_spent_units_take_no_more_room_however_many_there_are():
    now = 0
    store = MemoryStore(lambda: now)
    for now in range(0, 86400, 30):  # noqa: B007
        store.run([hold("day", "a", 1, 86400, window=86400)])
    assert store.run([hold("day", "b", 0, 0)])[0][0] == b"2880"
    assert run(store, "READ", "day")[0].count(b" ") <= 250


def test_workers_never_exceed_a_capacity(shared_store):
    def take_all(worker):
        with closing(open_store(shared_store)) as store:
            commands = [hold("places", f"{worker}.{n}", 1, 100, 100) for n in range(40)]
            return [int(store.run([each])[0][0]) for each in commands]

    with ThreadPoolExecutor(4) as pool:
        seen = [count for counts in pool.map(take_all, range(4)) for count in counts]
    assert sorted(seen) == list(range(100)) + [100] * 60


def test_news_arrives_once(shared_store):
    with closing(open_store(shared_store)) as one, closing(open_store(shared_store)) as other:
        heard = []
        one.run([Command(Verb.ANNOUNCE, "", b"1"), Command(Verb.ANNOUNCE, "", b"2")])
        until(lambda: heard.extend(other.news()) or len(heard) == 2)
        assert heard == [b"1", b"2"] and other.news() == []


def test_news_that_expired_unheard_is_noticed():
    with closing(open_store("sqlite:///store.db")) as suspended:
        suspended.run([Command(Verb.ANNOUNCE, "", b"1"), Command(Verb.ANNOUNCE, "", b"2")])
        with closing(sqlite3.connect("store.db")) as db, db:
            db.execute("UPDATE news SET at = at - 3600")
        open_store("sqlite:///store.db").close()
        with pytest.raises(StoreError, match="news expired"):
            suspended.news()


@pytest.mark.parametrize(
    "value",
    [b"\x80\x04cos\nsystem\n.", b"[]", b"[" * 10**5, b'{"url": "", "status": 1e999, "kept": 1}'],
    ids=["pickle", "list", "deep", "infinite"],
)
def test_damaged_values_count_as_absent(value):
    entry = value, 100
    assert schema.read_file(entry) is None and schema.read_error(entry) is None
    assert schema.read_pace("http://h", [None, entry, entry]).rate is None
    assert schema.read_news(value, "worker") is None and read_orders(entry) == []


def test_a_store_of_format_1_opens_whole():
    with closing(sqlite3.connect("old.db")) as db:
        db.executescript((ROOT / "tests" / "formats" / "store-1.sql").read_text())
    origin = "https://shop.example"
    with closing(open_store("sqlite:///old.db")) as store:
        pace = schema.read_pace(origin, store.run(schema.find_pace(origin)))
        (stored,) = store.run([Command(Verb.READ, f"robots:{origin}")])
    file, _ = schema.read_file(stored)
    assert file == RobotsFile(f"{origin}/robots.txt", 200, PRIVATE.encode(), etag='"v1"')
    assert (pace.cause, pace.rate) == ("answered 429", None) and pace.seconds > 1e10
    assert schema.save_file(origin, file, store.retention)[0].value == stored[0]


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
        db.execute("PRAGMA user_version = 3" if how == "format 3" else "CREATE TABLE mine (x)")


@pytest.mark.parametrize(
    "how", ["not a database", "another program", "corrupt|malformed", "format 3"]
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
