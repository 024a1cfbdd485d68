"""Real crawls for the tests: in this process, or in one that can be signalled."""

import atexit
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import pytest_twisted
import scrapy
from scrapy.crawler import CrawlerRunner
from scrapy.utils.asyncio import call_later
from twisted.internet.defer import Deferred

from scrapy_rfc9309._base.bounds import Bounds
from scrapy_rfc9309._base.clock import Clock
from scrapy_rfc9309.components import ThrottleExtension
from scrapy_rfc9309.testing import Reply

from .forks import start_python

ROOT = Path(__file__).parent.parent
USER_AGENT = "Mozilla/5.0 (compatible; ExampleBot/1.0; +https://example.com/bot)"
PRIVATE = "User-agent: *\nDisallow: /private\n"
CLOSED = "User-agent: *\nDisallow: /\n"
SETTINGS = {
    "ADDONS": {"scrapy_rfc9309.Addon": 100},
    "CLOSESPIDER_TIMEOUT": 45,  # a hang fails its test instead of stopping the suite
    "REMOTE_CONTROL_ENABLED": False,
    "TELNETCONSOLE_ENABLED": False,
    "USER_AGENT": USER_AGENT,
}
#: The stats that the reference lists. No test's crawl may count another of ours.
STATS = set(re.findall(r"`(rfc9309/[\w/]+)`", (ROOT / "docs" / "reference.md").read_text()))
IN_FLIGHT = 0.4  # seconds in which a request that left before a refusal may still arrive


class SkippingClock(Clock):
    skipped = 0

    def now(self):
        return super().now() + self.skipped


def given(clock=None, **bounds):
    """Settings for a crawl with this clock and these bounds."""
    attributes = {"_clock": clock, "_bounds": Bounds(**bounds)}
    return {"EXTENSIONS": {type("Given", (ThrottleExtension,), attributes): 0}}


def alone(settings):
    """A test's crawls are independent, unless it gives a folder or RFC9309_STORE, be that None."""
    has_folder = settings.get("JOBDIR") or settings.get("HTTPCACHE_ENABLED")
    return settings if has_folder else {"RFC9309_STORE": "memory://"} | settings


def redirect(to, status=302, **headers):
    return Reply(status, headers={"Location": to, **headers})


def refusal(seconds, status=429, **options):
    return Reply(status, headers={"Retry-After": str(seconds)}, **options)


def pages(site, count):
    return [site.url(f"/page/{number}") for number in range(count)]


def served(site):
    return [hit.path for hit in site.pages if hit.status == 200]


def assert_quiet(site, seconds):
    """Nothing reached the site in the pause after its first refusal, and something did later."""
    refused = next(hit for hit in site.hits if hit.status in (429, 503))
    later = [(hit.time - refused.answered, hit.path) for hit in site.hits if hit is not refused]
    early = [
        (after, path)
        for after, path in later
        if after < seconds and after > (0 if path == refused.path else IN_FLIGHT)
    ]
    assert not early
    assert any(after >= seconds for after, _ in later)


def delay(seconds):
    return f"User-agent: *\nCrawl-delay: {seconds}\n"


def assert_spaced(shop, seconds):
    """A busy server reads one request late, which shortens one gap; it cannot shorten them all."""
    assert min(shop.gaps) > seconds / 2
    assert sum(shop.gaps) > seconds * (len(shop.gaps) - 0.5)


def most_at_once(*shops, hits="pages"):
    found = [hit for shop in shops for hit in getattr(shop, hits)]
    return max(sum(other.time <= hit.time < other.answered for other in found) for hit in found)


def free_port():
    """Return a port that refuses connections until a test starts a server on it.

    It stays bound, or the system could give it to a site of a test that runs beside this one.
    """
    reserved = socket.socket()
    atexit.register(reserved.close)
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    return reserved.getsockname()[1]


def need(program):
    path = os.environ.get(program.upper().replace("-", "_")) or shutil.which(program)
    if path is None:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"{program} is not on PATH (on Debian: apt-get install {program})")
    return path


def until(holds, timeout=30):
    deadline = time.monotonic() + timeout
    while not holds():
        assert time.monotonic() < deadline, f"nothing happened for {timeout} s"
        time.sleep(0.02)


class Probe(scrapy.Spider):
    name = "probe"
    requests = ()
    request_meta = {}

    def __init__(self, **attributes):
        super().__init__(**attributes)
        self.responses, self.errors = [], {}

    async def start(self):
        for each in self.requests:
            yield self.request(each)

    def request(self, target):
        if isinstance(target, str):
            target = scrapy.Request(target, meta=self.request_meta)
        return target.replace(errback=self.failed)

    def parse(self, response):
        self.responses.append(response)

    def failed(self, failure):
        assert failure.request.url not in self.errors
        self.errors[failure.request.url] = failure.value


@dataclass
class Outcome:
    crawler: object
    fetched: list = field(init=False)

    def __post_init__(self):
        self.spider, self.stats = self.crawler.spider, self.crawler.stats.get_stats()
        assert {name for name in self.stats if name.startswith("rfc9309/")} <= STATS
        self.responses = getattr(self.spider, "responses", [])
        self.errors = getattr(self.spider, "errors", {})
        self.fetched = [response.url for response in self.responses]

    def error_types(self):
        return [type(error) for error in self.errors.values()]


def start(requests=(), *, spider=Probe, attributes=None, meta=None, prepare=None, **settings):
    """Return a crawler and the Deferred of its crawl."""
    runner = CrawlerRunner(SETTINGS | alone(settings))
    crawler = runner.create_crawler(spider)
    if prepare:
        prepare(crawler)
    arguments = {"requests": requests, "request_meta": meta or {}, **(attributes or {})}
    return crawler, runner.crawl(crawler, **arguments)


def finish(crawler, deferred, timeout=100):
    """pytest shows the log of a crawl that hangs, since the test fails."""
    ended = Deferred()
    timer = call_later(timeout, ended.errback, AssertionError(f"the crawl hung for {timeout} s"))
    deferred.addBoth(lambda result: None if ended.called else ended.callback(result))
    try:
        pytest_twisted.blockon(ended)
    finally:
        timer.cancel()
    return Outcome(crawler)


def crawl(*args, **options):
    outcome = finish(*start(*args, **options))
    if "CLOSESPIDER_TIMEOUT" not in options:
        assert outcome.stats["finish_reason"] != "closespider_timeout"
    return outcome


def once(holds, then):
    """While a crawl runs in this process, call `then` as soon as `holds` does."""
    deadline = time.monotonic() + 45

    def look():
        if holds():
            then()
        elif time.monotonic() < deadline:
            call_later(0.01, look)

    look()


def kill_group(process):
    """Also end the browser that the process may have started."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class Worker:
    """A crawl in its own process. Only a `fresh` one, which is not forked, knows its memory."""

    def __init__(
        self, folder, name, urls, *, files=(), meta=None, clock_skew=0, fresh=False, **settings
    ):
        self._result, self._log = folder / f"{name}.json", folder / f"{name}.log"
        job = {"urls": list(urls), "files": list(files), "settings": SETTINGS | alone(settings)}
        (folder / f"{name}.job").write_text(
            json.dumps(job | {"clock_skew": clock_skew, "meta": meta or {}})
        )
        arguments = [ROOT / "tests" / "worker.py", f"{name}.job", self._result]
        self._fresh = fresh or bool(clock_skew)  # the clock is replaced before any import
        self.process = start_python(arguments, folder, self._log, self._log, fresh=self._fresh)

    @property
    def log(self):
        return self._log.read_text()

    def kill(self):
        kill_group(self.process)

    def wait(self, timeout=60, tracebacks=False):
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise AssertionError(f"the crawl hung for {timeout} s:\n{self.log}") from None
        assert self._result.exists(), self.log
        assert tracebacks or "Traceback" not in self.log
        outcome = json.loads(self._result.read_text())
        if not self._fresh:
            del outcome["peak_mib"]  # a fork's leaves out the libraries that it has not touched
        return outcome


def scrapy_command(folder, *arguments, input=b""):
    with TemporaryDirectory() as streams:
        stdout, stderr = Path(streams, "out"), Path(streams, "err")
        process = start_python(["-m", "scrapy", *arguments], folder, stdout, stderr, input)
        try:
            code = process.wait(90)
        except subprocess.TimeoutExpired:
            kill_group(process)
            raise AssertionError(f"the command hung:\n{stderr.read_text()}") from None
        output = [path.read_bytes().decode() for path in (stdout, stderr)]
    done = subprocess.CompletedProcess(process.args, code, *output)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def make_project(folder, settings="", spider=""):
    (folder / "scrapy.cfg").write_text("[settings]\ndefault = shop_settings\n")
    (folder / "shop_spiders.py").write_text(f"import scrapy\n{spider}")
    lines = [f"{name} = {value!r}" for name, value in SETTINGS.items()]
    (folder / "shop_settings.py").write_text(
        "\n".join([*lines, "SPIDER_MODULES = ['shop_spiders']", settings])
    )
