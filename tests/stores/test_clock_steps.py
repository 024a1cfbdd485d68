"""An SQLite store on a machine whose clock is set."""

import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from scrapy_rfc9309._stores.base import hold
from scrapy_rfc9309._stores.sqlite import SQLiteStore

from .test_stores import run


@pytest.fixture
def clock(monkeypatch):
    clock, connect = SimpleNamespace(step=0), sqlite3.connect

    def stepped(*args, **options):
        db = connect(*args, **options)
        db.create_function("julianday", 1, lambda _: (time.time() + clock.step) / 86400 + 2440587.5)
        return db

    monkeypatch.setattr(sqlite3, "connect", stepped)
    return clock


def opened():
    return closing(SQLiteStore("store.db"))


def left(store):
    entry = run(store, "READ", "pause")
    return entry and round(entry[1], -1)


@pytest.mark.parametrize("step", [-1e9, -120, 60, 1e6])
def test_a_step_changes_no_wait_for_running_crawls_or_for_the_next(clock, step):
    with opened() as one, opened() as other:
        run(one, "WRITE", "pause", b"", 100)
        clock.step = step
        assert left(one) == 100
        one.news()
        assert left(other) == 100
        other.news()
        with opened() as late:
            assert left(one) == left(other) == left(late) == 100
        clock.step = 2 * step
    with opened() as later:
        assert left(later) == 100


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_step_neither_frees_nor_prolongs_a_full_window(clock, step):
    spend = hold("window", "worker", 3, 60, capacity=3, window=60)
    with opened() as store:
        store.run([spend])
        clock.step = step
        store.news()
        ((held, wait),) = store.run([spend])
    assert held == b"3" and 50 < wait < 70


@pytest.mark.parametrize(("step", "expected"), [(-86400, 100), (60, 40), (200, None)])
def test_between_runs_time_only_passes(clock, step, expected):
    with opened() as store:
        run(store, "WRITE", "pause", b"", 100)
    clock.step = step
    with opened() as store:
        assert left(store) == expected
