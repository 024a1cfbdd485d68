"""The stores and queues of release 0.2.0 and later open whole, with every wait.

Each release wrote its samples in `formats/`, on Scrapy 2.19. Never edit one. In their crawls:

    shop.example      served `PRIVATE` and /first, and paused the crawl for two hours at /page/0
    slow.example      refused once, which taught the crawl a rate
    api.example       said that nothing remained of its quota

and from 0.3.0 on:

    keyed.example     refused /search for two hours, naming a quota, to the key "first"
    partner.example   was under `LIMITS`: the store has 2 units spent, and the queues have 3
    owner.example     was paused by the operator
    capped.example    was limited to 2/day by the operator, and both units were spent
    late.example      had a request with `robots_delay`
    blog.example      served a GET and a POST, whose items wait for files of cdn.example

In the JOBDIR named "signed", middlewares had signed shop.example's /page/0 before it was refused,
and api.example had confirmed a quota whose reset counts milliseconds.

The Redis keys are those of a worker that was killed while it waited.
"""

import json
import re
import shutil
import sqlite3
import struct
import time
from base64 import b64decode
from contextlib import closing
from pathlib import Path

import pytest
import redis
from scrapy import Request

from scrapy_rfc9309 import RobotsDisallowed
from scrapy_rfc9309.testing import Reply

from .in_scrapy.test_signing import HeaderOnce, UrlByMeta
from .support import Probe, crawl
from .test_formats import FORMATS, SHOP, redis_settings, through

pytestmark = pytest.mark.filterwarnings("ignore:Passing a 'spider' argument")  # scrapy-redis's

API, BLOG, CAPPED, CDN, KEYED, LATE, OWNER, PARTNER, SLOW = (
    f"http://{name}.example"
    for name in ("api", "blog", "capped", "cdn", "keyed", "late", "owner", "partner", "slow")
)
LIMITS = [{"host": "partner.example", "path": "/page", "rate": "3/day"}]
RELEASES = ["0.2.0", "0.3.0", "0.4.0"]
MEDIA = {"ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1}, "FILES_STORE": "files"}
WAIT = 1.5


def move_store(path, shortened=()):
    """Make the store as if just written, with `WAIT` left of the `shortened` kinds of key."""
    with closing(sqlite3.connect(path)) as db, db:
        now = time.time()
        if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'clock'").fetchone():
            age = now - db.execute("SELECT reached FROM clock").fetchone()[0]
            db.execute("UPDATE clock SET reached = ?", (now,))
        else:
            age = now - db.execute("SELECT max(at) FROM news").fetchone()[0]
        for key, value, expires in db.execute("SELECT * FROM entries").fetchall():
            expires += age
            if key.partition(":")[0] in shortened:
                expires = min(expires, now + WAIT)
            if key.startswith("window:"):  # spent units name the moment at which they come back
                value = b"%s:%.6f" % (value.rpartition(b":")[0], expires)
            db.execute("REPLACE INTO entries VALUES (?, ?, ?)", (key, value, expires))
        db.execute("UPDATE news SET at = at + ?", (age,))


def load_store(release, shortened=()):
    with closing(sqlite3.connect("store.db")) as db:
        (sample,) = FORMATS.glob(f"store-*-{release}.sql")
        db.executescript(sample.read_text())
    move_store("store.db", shortened)
    return {"RFC9309_STORE": "sqlite:///store.db"}


def with_short_delay(pickled):
    moment = struct.pack(">d", time.time() + WAIT)  # as pickle writes a float
    signed = struct.pack(">d", time.time() - 7200)
    pickled = re.sub(rb"(?s)(_rfc9309_signature.+?\x94G).{8}", lambda at: at[1] + signed, pickled)
    return re.sub(rb"(?s)(?<=_not_before\x94G).{8}", lambda _: moment, pickled)


def load_job(release):
    shutil.unpack_archive(FORMATS / f"jobdir-1-{release}.zip", "job")
    Path("job/requests.seen").unlink()  # Scrapy's own, and its format differs between versions
    move_store("job/rfc9309.sqlite", ("pause", "window"))
    for path in filter(Path.is_file, Path("job/requests.queue").rglob("*")):
        path.write_bytes(with_short_delay(path.read_bytes()))
    queue = "scrapy.pqueues.DownloaderAwarePriorityQueue"
    return {"JOBDIR": "job", "SCHEDULER_PRIORITY_QUEUE": queue}


def load_redis(server, release):
    client = redis.Redis.from_url(server.url)
    for each in json.loads((FORMATS / f"redis-1-{release}.json").read_text()):
        key, value = each["key"], each["value"]
        if each["type"] == "string":
            shortened = ":pause:" in key or ":window:" in key
            client.set(key, b64decode(value), px=int(WAIT * 1000) if shortened else each["ms"])
        elif each["type"] == "zset":
            client.zadd(key, {with_short_delay(b64decode(one)): at for one, at in value.items()})
        else:
            client.sadd(key, *map(b64decode, value))
    return redis_settings(server, "PriorityQueue")


def arrivals(proxy, origin):
    return [hit.time for hit in proxy.hits if hit.path.startswith(origin)]


@pytest.mark.parametrize("release", RELEASES)
def test_a_store_keeps_its_rules_pause_and_quota(site, release):
    proxy, began = site(), time.monotonic()
    store = load_store(release, ("pause", "quota"))
    with closing(sqlite3.connect("store.db")) as db, db:  # 0.2.0's pause would hide the quota
        db.execute("DELETE FROM entries WHERE key = ?", (f"pause:{API}",))
    urls = [f"{SHOP}/page/0", f"{API}/page/1", *(f"{SLOW}/page/{number}" for number in range(3))]
    outcome = crawl([*urls, f"{SHOP}/private"], **store, **through(proxy))
    assert sorted(hit.path for hit in proxy.hits) == sorted(outcome.fetched) == sorted(urls)
    assert outcome.error_types() == [RobotsDisallowed]
    assert min(arrivals(proxy, SHOP) + arrivals(proxy, API)) >= began + WAIT


@pytest.mark.parametrize("release", RELEASES[1:])
def test_a_store_keeps_keyed_quotas_spent_units_and_orders(site, release):
    def keyed(path, key):
        return Request(f"{KEYED}{path}", headers={"X-Api-Key": key}, dont_filter=True)

    proxy = site()
    requests = [keyed("/search", "first"), keyed("/search", "second"), keyed("/list", "first")]
    requests += [f"{OWNER}/", f"{CAPPED}/", f"{PARTNER}/page/1", f"{PARTNER}/page/2"]
    # A JOBDIR lets the crawl close with the requests that must wait for hours.
    crawl(requests, **load_store(release), **through(proxy), JOBDIR="job", RFC9309_LIMITS=LIMITS)
    sent = sorted((hit.path, hit.headers.get("x-api-key")) for hit in proxy.hits)
    assert sent[:2] == [(f"{KEYED}/list", "first"), (f"{KEYED}/search", "second")]
    assert len(sent) == 3 and len(arrivals(proxy, PARTNER)) == 1


class WithFiles(Probe):
    def parse(self, response):
        super().parse(response)
        if "file" in response.meta:
            yield {"file_urls": [response.meta["file"]]}


def resume(proxy, began, release, settings, urls):
    """Each of `urls` comes once and after its wait. Return the first run's responses by URL."""
    settings = {"spider": WithFiles, **settings, **through(proxy)}
    outcome = crawl(**settings, RFC9309_LIMITS=LIMITS)
    assert list(outcome.errors) == [f"{SHOP}/private"]
    assert outcome.error_types() == [RobotsDisallowed]
    fetched = outcome.fetched
    if release != "0.2.0":
        assert len(arrivals(proxy, PARTNER)) == 1, "each request costs a day's units"
        urls = [*urls, f"{LATE}/", f"{PARTNER}/page/1", f"{PARTNER}/page/2"]
        fetched = fetched + crawl(**settings).fetched
    assert sorted(fetched) == sorted(urls)
    assert all(hit.time >= began + WAIT for hit in proxy.hits if not hit.path.startswith(BLOG))
    assert not any(hit.path.endswith("/robots.txt") for hit in proxy.hits)
    return {response.url: response for response in outcome.responses}


def test_a_job_of_release_0_2_resumes(site):
    urls = [f"{SHOP}/page/{number}" for number in range(4)]
    resume(site(), time.monotonic(), "0.2.0", load_job("0.2.0"), urls)


def test_a_job_of_release_0_3_resumes_and_gets_its_files_without_a_second_post(site):
    proxy, began = site(), time.monotonic()
    urls = [*(f"{SHOP}/page/{number}" for number in range(4)), f"{BLOG}/post", f"{BLOG}/search"]
    responses = resume(proxy, began, "0.3.0", load_job("0.3.0") | MEDIA, urls)
    assert responses[f"{BLOG}/search"].text == "found"
    assert {hit.method for hit in proxy.hits} == {"GET"}
    assert {f"{CDN}/a.txt", f"{CDN}/b.txt"} <= proxy.paths
    assert len(list(Path("files").rglob("*.txt"))) == 2


def test_the_items_of_a_job_get_their_files_and_no_page_is_fetched_again(site):
    proxy, began = site(), time.monotonic()
    urls = [f"{SHOP}/page/{number}" for number in range(4)]
    feed = {"FEEDS": {"items.jsonl": {"format": "jsonlines"}}}
    resume(proxy, began, "0.4.0", load_job("0.4.0") | MEDIA | feed, urls)
    items = map(json.loads, Path("items.jsonl").read_text().splitlines())
    files = sorted(item["files"][0]["url"] for item in items)
    assert files == [f"{CDN}/a.txt", f"{CDN}/b.txt"] and not arrivals(proxy, BLOG)


def test_a_signed_request_of_a_job_is_sent_as_it_was_stored(site):
    proxy, began = site(), time.monotonic()
    signers = through(proxy)["DOWNLOADER_MIDDLEWARES"] | {UrlByMeta: 543, HeaderOnce: 544}
    crawl(**load_job("0.3.0-signed"), DOWNLOADER_MIDDLEWARES=signers)
    (hit,) = proxy.hits
    assert hit.time >= began + WAIT and hit.path.count("at=") == 1 and hit.headers["x-bogus"]


def test_a_job_keeps_the_unit_of_a_quota(site):
    used_up = {"X-RateLimit-Limit": "2", "X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "900"}
    proxy = site("", {f"{API}/1": Reply(headers=used_up), f"{API}/2": Reply(headers=used_up)})
    crawl([f"{API}/1", f"{API}/2"], **load_job("0.3.0-signed"), **through(proxy))
    first, second = arrivals(proxy, API)
    assert second - first >= 0.9


@pytest.mark.parametrize(("release", "in_downloader"), [("0.2.0", {1, 2}), ("0.3.0", set())])
def test_the_queues_of_a_killed_worker_are_taken_up(site, redis_server, release, in_downloader):
    urls = [f"{SHOP}/page/{number}" for number in range(12) if number not in in_downloader]
    resume(site(), time.monotonic(), release, load_redis(redis_server, release), urls)
    assert not redis.Redis.from_url(redis_server.url).keys("probe:requests*")


def test_the_queues_of_a_killed_worker_of_release_0_4_are_taken_up(site, redis_server):
    """The first request of each wait was in the worker's downloader."""
    proxy, began = site(), time.monotonic()
    outcome = crawl(**load_redis(redis_server, "0.4.0"), **through(proxy), RFC9309_LIMITS=LIMITS)
    urls = [*(f"{SHOP}/page/{number}" for number in range(1, 12)), f"{PARTNER}/page/2"]
    assert sorted(hit.path for hit in proxy.hits) == sorted(outcome.fetched) == sorted(urls)
    assert list(outcome.errors) == [f"{SHOP}/private"]
    assert all(hit.time >= began + WAIT for hit in proxy.hits)
    assert not redis.Redis.from_url(redis_server.url).keys("probe:requests*")
