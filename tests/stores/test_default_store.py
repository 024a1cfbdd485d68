"""The store of a project that names none, and the files in a JOBDIR and an HTTP cache."""

import os
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest
from scrapy.settings import Settings

from scrapy_rfc9309._settings import store_url
from scrapy_rfc9309._stores import open_store, project
from scrapy_rfc9309._stores.base import Command, Verb, hold
from scrapy_rfc9309._stores.orders import Order, change_orders
from scrapy_rfc9309._stores.project import Folders, ProjectStore
from scrapy_rfc9309._stores.schema import PaceUpdate

from ..support import (
    PRIVATE,
    Probe,
    assert_spaced,
    crawl,
    delay,
    finish,
    pages,
    refusal,
    start,
    until,
)
from .test_store_client import CAUSE, ORIGIN, connect, eventually, on_loop
from .test_stores import run, spoil

DEFAULT = {"RFC9309_STORE": None}
FILE = Path(".scrapy/rfc9309.sqlite")
JOB = Folders(job="job")


def opened(folders=None):
    return ProjectStore(folders or Folders(), pytest.fail)


def warnings(caplog):
    return [each.getMessage() for each in caplog.records if "Going on" in each.getMessage()]


@pytest.mark.parametrize(
    ("first", "second", "removed"),
    [
        ({}, {}, None),
        ({"JOBDIR": "job"}, {}, "job"),
        ({}, {"JOBDIR": "job"}, None),
        ({"JOBDIR": "job"}, {"JOBDIR": "job"}, ".scrapy"),
        ({"RFC9309_STORE": "sqlite:///job/rfc9309.sqlite"}, {"JOBDIR": "job"}, None),
        (
            {"RFC9309_STORE": "sqlite:///.scrapy/httpcache/rfc9309.sqlite"},
            {"JOBDIR": "job", "HTTPCACHE_ENABLED": True},
            None,
        ),
    ],
)
def test_the_next_run_keeps_the_pause(site, first, second, removed):
    shop = site("", {"*": refusal(7200)})
    crawl([shop.url("/1")], **DEFAULT | first)
    if removed:
        shutil.rmtree(removed)
    crawl([shop.url("/2")], **DEFAULT | second)
    assert [hit.path for hit in shop.hits] == ["/robots.txt", "/1"]


def test_two_crawls_share_a_crawl_delay_and_each_asks_for_robots_txt(site):
    shop = site(delay(0.2))
    urls = pages(shop, 8)
    for each in [start(urls[:4], **DEFAULT), start(urls[4:], JOBDIR="job")]:
        assert len(finish(*each).fetched) == 4
    assert_spaced(shop, 0.2)
    assert len(shop.hits) - len(shop.pages) == 2
    with closing(open_store(store_url(Settings()))) as store:
        assert not store.keys("robots:")


@pytest.mark.parametrize("read_only", [False, True])
def test_a_cache_folder_alone_replays_offline(site, monkeypatch, caplog, read_only):
    shop = site(PRIVATE)
    urls, cache = [shop.url("/public"), shop.url("/private")], Path("moved").absolute()
    crawl(urls, HTTPCACHE_ENABLED=True, JOBDIR="job")
    shutil.move(".scrapy/httpcache", cache)
    shutil.rmtree(".scrapy")
    hits, before = len(shop.hits), (cache / FILE.name).read_bytes()
    if read_only:  # permissions do not bind root
        monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    offline = {"HTTPCACHE_DIR": str(cache), "HTTPCACHE_IGNORE_MISSING": True}
    outcome = crawl(urls, HTTPCACHE_ENABLED=True, **offline)
    assert outcome.fetched == urls[:1] and len(shop.hits) == hits and not warnings(caplog)
    assert outcome.stats["rfc9309/from_store"] == 1
    assert ((cache / FILE.name).read_bytes() == before) == read_only


@pytest.mark.parametrize(
    "how", ["File exists", "scrapy.cfg", "network disk", "not a database", "malformed", "format 3"]
)
def test_without_its_default_store_a_crawl_goes_on_and_says_so_once(site, monkeypatch, caplog, how):
    if how == "File exists":
        FILE.parent.touch()
    elif how == "scrapy.cfg":  # as in an egg
        monkeypatch.setenv("SCRAPY_SETTINGS_MODULE", "json")
    elif how == "network disk":
        Path("mounts").write_text(f"/dev/a / ext4 rw 0 0\nnas:/a {Path.cwd()} nfs4 rw 0 0\n")
        monkeypatch.setattr(project, "_MOUNTS", Path("mounts"))
    else:
        FILE.parent.mkdir()
        spoil(FILE, "corrupt|malformed" if how == "malformed" else how)
    shop = site(PRIVATE)
    assert crawl([shop.url(), shop.url("/private")], **DEFAULT).fetched == [shop.url()]
    (line,) = warnings(caplog)
    assert how in line and "in memory" in line


def test_a_job_keeps_its_pause_where_the_project_can_have_no_store(site, caplog):
    FILE.parent.touch()
    shop = site("", {"*": refusal(7200)})
    for _ in range(2):
        crawl([shop.url()], JOBDIR="job")
    assert len(shop.pages) == 1 and len(warnings(caplog)) == 2


@pytest.mark.parametrize("settings", [{"RFC9309_STORE": "memory://"}, {"RFC9309_MODE": "observe"}])
def test_no_file_is_made(site, settings):
    assert crawl([site().url()], JOBDIR="job", **settings).fetched
    assert not list(Path().rglob(FILE.name))


def test_a_moved_job_has_what_it_wrote_and_what_it_read():
    with closing(opened()) as other, closing(opened(JOB)) as job:
        run(other, "WRITE", "quota:a", b"0", 500)
        run(job, "READ", "quota:a")
        run(job, "WRITE", "trust:a", b"confirmed", 500)
        job.run([hold("window:day", "a", 3, 500, window=500)])
    shutil.rmtree(".scrapy")
    with closing(opened(JOB)) as job:
        assert 490 < run(job, "READ", "quota:a")[1] < 501
        assert run(job, "READ", "trust:a")[0] == b"confirmed"
        assert job.run([hold("window:day", "b", 0, 0)])[0][0] == b"3"


def test_a_job_brings_back_a_pause_that_the_project_lost_but_not_one_that_it_forgot():
    opened(JOB).close()
    shutil.copy(FILE, "earlier")
    with closing(opened(JOB)) as job:
        run(job, "EXTEND", f"pause:{ORIGIN}", b"429", 500)
    shutil.copy("earlier", FILE)  # as each start of a container does with the one in its image
    with closing(opened(JOB)) as job:
        assert run(job, "READ", f"pause:{ORIGIN}")
    with closing(opened()) as other:
        run(other, "RELEASE", f"pause:{ORIGIN}", b"429")
        forget = Order.new(ORIGIN, None, "forget")._replace(scopes=(ORIGIN,))
        change_orders(other, forget.host, lambda _: [forget])
    for _ in range(2):
        with closing(opened(JOB)) as job:
            assert run(job, "READ", f"pause:{ORIGIN}") is None


def test_a_job_that_is_killed_and_moved_keeps_its_pause(site, worker):
    shop = site("", {"*": refusal(600)})
    doomed = worker([shop.url("/1")], JOBDIR="job", **DEFAULT)

    def is_saved():
        with suppress(sqlite3.Error), closing(sqlite3.connect("job/rfc9309.sqlite")) as db:
            return db.execute("SELECT 1 FROM entries WHERE key LIKE 'pause:%'").fetchone()

    until(lambda: shop.pages and is_saved())
    doomed.kill()
    Path("moved").mkdir()
    shutil.move("job/rfc9309.sqlite", "moved")
    shutil.rmtree(".scrapy")
    crawl([shop.url("/2")], JOBDIR="moved", RFC9309_MAX_PAUSE=60)
    assert len(shop.pages) == 1


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs a list of open files")
def test_the_folders_files_are_complete_and_closed_before_spider_closed(site):
    class Tidy(Probe):
        def closed(self, reason):
            self.open_files = [os.path.realpath(each) for each in Path("/proc/self/fd").iterdir()]
            shutil.copytree("job", "moved")

    shop = site("", {"*": refusal(7200)})
    outcome = crawl([shop.url()], spider=Tidy, JOBDIR="job", HTTPCACHE_ENABLED=True)
    folders = os.path.realpath("job/rfc9309"), os.path.realpath(".scrapy/httpcache/rfc9309")
    assert not [each for each in outcome.spider.open_files if each.startswith(folders)]
    with closing(open_store("sqlite:///moved/rfc9309.sqlite")) as store:
        assert store.keys("pause:") and store.keys("robots:")


def test_a_folders_file_needs_no_write_ahead_log_and_a_cache_holds_only_copies(site):
    with closing(open_store("sqlite:///job/rfc9309.sqlite")):  # as release 0.3.0 left it
        pass
    crawl([site("", {"*": refusal(7200)}).url()], JOBDIR="job", HTTPCACHE_ENABLED=True)
    for folder, kinds in ("job", {"robots", "pause"}), (".scrapy/httpcache", {"robots"}):
        with closing(sqlite3.connect(Path(folder, FILE.name))) as db:
            assert db.execute("PRAGMA journal_mode").fetchone() == ("delete",)
            live = db.execute("SELECT key FROM entries WHERE expires > ?", (time.time() + 60,))
            assert {key.partition(":")[0] for (key,) in live} == kinds


@on_loop
async def test_only_an_origin_that_the_store_knows_costs_a_round_trip():
    async with connect(Folders()) as one, connect(Folders()) as other:
        await other.ask([Command(Verb.READ, "anything")])
        with pytest.raises(StopIteration):
            other.find_paces(ORIGIN).send(None)
        one.publish(PaceUpdate(ORIGIN, 100, CAUSE))
        await eventually(lambda: other.heard)
        assert (await other.find_paces(ORIGIN))[0].seconds > 90


@on_loop
async def test_a_job_keeps_a_pause_that_it_only_heard_of():
    async with connect(Folders()) as one, connect(JOB) as job:
        job.on_update = lambda update: (job.remember(update), job.heard.append(update))
        one.publish(PaceUpdate(ORIGIN, 100, CAUSE))
        await eventually(lambda: job.heard)
    with closing(open_store("sqlite:///job/rfc9309.sqlite")) as store:
        assert store.keys("pause:") == [f"pause:{ORIGIN}"]


def test_the_file_shrinks_when_its_entries_have_expired():
    with closing(opened()) as store:
        for batch in range(20):
            store.run([Command(Verb.WRITE, f"pause:{batch}.{n}", b"1", 100) for n in range(300)])
    full = FILE.stat().st_size
    with closing(sqlite3.connect(FILE)) as db, db:
        db.execute("UPDATE entries SET expires = expires - 101")
    opened().close()
    assert FILE.stat().st_size < full / 5
