"""An SQLite store on a machine whose clock is set."""

import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from scrapy_rfc9309._stores.base import Command, Verb, hold
from scrapy_rfc9309._stores.schema import PaceUpdate
from scrapy_rfc9309._stores.sqlite import SQLiteStore

from .test_faults import spend
from .test_store_client import CAUSE, ORIGIN, connect, eventually, on_loop
from .test_stores import run


@pytest.fixture
def clock(monkeypatch):
    clock, connect, real = SimpleNamespace(step=0), sqlite3.connect, time.time
    monkeypatch.setattr(time, "time", lambda: real() + clock.step)

    def stepped(*args, **options):
        db = connect(*args, **options)
        db.create_function("julianday", 1, lambda _: time.time() / 86400 + 2440587.5)
        return db

    monkeypatch.setattr(sqlite3, "connect", stepped)
    return clock


def opened():
    return closing(SQLiteStore("store.db"))


def left(store):
    entry = run(store, "READ", "pause")
    return entry and round(entry[1], -1)


def test_a_clock_set_back_changes_no_wait_of_a_running_crawl(clock):
    spend = hold("window", "worker", 3, 60, capacity=3, window=60)
    with opened() as store:
        store.run([Command(Verb.WRITE, "pause", b"", 100), spend])
        clock.step = -3600
        store.news()
        ((held, wait),) = store.run([spend])
        assert left(store) == 100 and held == b"3" and 40 < wait < 70


@on_loop
async def test_after_a_clock_is_set_forward_a_running_crawl_stores_its_waits_anew(clock):
    async with connect("sqlite:///store.db") as running:
        running.publish(PaceUpdate(ORIGIN, 100, CAUSE))
        assert await spend(running, "before", 10) == 10
        await running.ask([Command.read("anything")])
        clock.step = 1e6
        await eventually(lambda: running.connection)
        await running.ask([Command.read("anything")])
        async with connect("sqlite:///store.db") as later:
            assert 30 < (await later.find_paces(ORIGIN))[0].seconds < 101
            assert await spend(later, "after", 1) == 0


@pytest.mark.parametrize(("step", "expected"), [(-100, 200), (60, 40), (200, None)])
def test_between_runs_the_wall_clock_counts(clock, step, expected):
    with opened() as store:
        run(store, "WRITE", "pause", b"", 100)
    clock.step = step
    with opened() as store:
        assert left(store) == expected
