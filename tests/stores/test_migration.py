"""Release 0.3.0 kept all orders in one key. Those of its sample must stand in format 2."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import redis

from scrapy_rfc9309._stores import open_store
from scrapy_rfc9309._stores.orders import stored_orders

from ..commands.test_control import robots  # noqa: F401
from ..support import crawl, make_project
from ..test_formats import through
from ..test_formats_waits import CAPPED, OWNER, load_store
from .test_default_store import FILE, JOB, opened
from .test_faults import brief_timeout, locked  # noqa: F401

KEY = "control:orders"


@pytest.fixture
def sample():
    """The sample's orders. Its store is in store.db."""
    load_store("0.3.0")
    with closing(sqlite3.connect("store.db")) as db:
        return json.loads(
            db.execute("SELECT value FROM entries WHERE key = ?", [KEY]).fetchone()[0]
        )


def place(path):
    Path(path).parent.mkdir(exist_ok=True)
    shutil.copy("store.db", path)


def test_a_file_keeps_its_orders_and_counts_and_shuts_out_earlier_releases(sample, robots):  # noqa: F811
    for _ in range(2):
        status = robots("status")
        (pause,) = (each for each in status["pauses"] if each["by"] == "project")
        assert (pause["scope"], pause["cause"]) == (OWNER, "the owner rang")
        assert 7000 < pause["seconds"] < 7200
        assert [(each["selects"], each["left"]) for each in status["limits"]] == [(CAPPED, 0)]
    robots("resume", OWNER)
    assert all(each["by"] == "site" for each in robots("status")["pauses"])
    with closing(sqlite3.connect("store.db")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (2,)


def test_redis_keeps_its_orders_and_the_stricter_rate_of_a_site(sample, redis_server):
    server = redis.Redis.from_url(redis_server.url)
    looser = sample[0] | {
        "id": "later",
        "origin": "https://www.capped.example",
        "rate": "1,000/day",
    }
    server.set("rfc9309:format", 1)
    server.set(f"rfc9309:1:{KEY}", json.dumps([*sample, looser]), ex=7300 * 86400 - 3600)
    with closing(open_store(redis_server.url)) as store:
        limit, pause = stored_orders(store)
    assert limit.rate == "2/day" and 3500 < pause.seconds < 3600
    assert server.get("rfc9309:format") == b"2"


def test_a_moved_job_brings_its_orders(sample, site):
    place("job/rfc9309.sqlite")
    proxy = site()
    for _ in range(2):
        crawl([f"{OWNER}/", f"{CAPPED}/"], JOBDIR="job", **through(proxy))
        shutil.rmtree(".scrapy")
    assert not proxy.hits


def test_a_job_does_not_bring_back_orders_that_its_project_has_lifted(sample):
    place("job/rfc9309.sqlite")
    place(FILE)
    with closing(sqlite3.connect(FILE)) as db, db:
        db.execute("UPDATE entries SET value = '[]' WHERE key = ?", [KEY])
    with closing(opened(JOB)) as store:
        assert stored_orders(store) == []


@pytest.mark.usefixtures("brief_timeout")
def test_a_file_that_cannot_be_migrated_yet_is_obeyed(sample, site):
    make_project(Path())
    place(FILE)
    proxy = site()
    with locked():
        crawl([f"{OWNER}/", f"{CAPPED}/"], JOBDIR="job", **through(proxy))
    assert not proxy.hits
