"""Running a plan, with the add-on or on stock Scrapy."""

import json
import multiprocessing
import os
import subprocess
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from threading import Lock
from unittest.mock import patch

from redis import Redis

from ..browsing import HANDLER, launch_options
from ..support import ROOT, need
from . import worker
from .differences import chain_from
from .draw import MAX_PAUSE, MAX_REFUSALS, TIMEOUT
from .load import Load
from .sites import Sites

_HANDLERS = {
    "aiohttp": "scrapy.core.downloader.handlers._aiohttp.AiohttpDownloadHandler",
    "chromium": HANDLER,
}
_MIDDLEWARES = {
    "fetch": worker.Fetch,
    "fetch-some": worker.FetchSome,
    "rewrite": worker.Rewrite,
    "api": worker.Api,
    "agent": worker.Agent,
}
# Importing costs more than a small crawl does, so workers are forked from a process that has.
_PROCESSES, _STARTING = multiprocessing.get_context("forkserver"), Lock()
_PROCESSES.set_forkserver_preload([f"{__package__}.preload"])
# The fork server ignores our sys.path, and scrapy-splash installs a package called `tests` too.
_OUR_TESTS_FIRST = {"PYTHONPATH": str(ROOT)}


@dataclass
class Run:
    """What one process left behind."""

    name: str
    journal: list
    log: str
    hung: bool

    @property
    def reason(self):
        return next((line["reason"] for line in self.journal if line["kind"] == "closed"), None)

    @property
    def endings(self):
        return [line for line in self.journal if "key" in line]


@dataclass
class Crawl:
    sites: Sites
    runs: list = field(default_factory=list)
    #: The requests that a persistent queue held at the end.
    queued: list = field(default_factory=list)
    audit: list = field(default_factory=list)
    load: Load = field(default_factory=Load)
    redis_pids: list = field(default_factory=list)

    @property
    def endings(self):
        return [line for run in self.runs for line in run.endings]

    @property
    def arrived(self):
        return {line["key"] for line in self.endings if line["kind"] == "page"}

    @property
    def requested(self):
        plan = self.sites.plan
        return {*plan.start, *(link for key in self.arrived for link in plan.page(key).links)}


def crawl(plan, folder, stock=False, sabotage=None):
    """Stock Scrapy runs as one worker and is not stopped, which can only get it more pages."""
    project = plan.project
    folder.mkdir(parents=True)
    with ExitStack() as stack:
        result = Crawl(stack.enter_context(Sites(plan)))
        if "redis" in (project.scheduler, not stock and project.store):
            result.redis_pids.append(stack.enter_context(_redis(folder)))
        if project.spider == "redis":
            with Redis(unix_socket_path=f"{folder}/redis.sock") as redis:
                redis.rpush("start", *map(json.dumps, plan.start))
        workers = range(1 if stock else project.workers)

        def job(number, run):
            job = _job(result.sites, folder, number, run)
            if not stock:
                job["settings"] |= _addon_settings(plan, folder)
                if project.scheduler != "redis":
                    job["start"] = plan.start[number :: project.workers]
            if sabotage:
                job["settings"]["ADDONS"][sabotage] = 200
            return job

        for run, stop in enumerate([None] if stock else [*plan.stops, None]):
            result.runs += _run([job(number, run) for number in workers], result, stop)
            if any(each.hung for each in result.runs):
                break
        if project.persistent and not stock and _some_left(result):
            result.queued = _drain(result, folder, workers)
    result.audit = _lines(folder / "audit.jsonl")
    (folder / "sites.log").write_text("".join(_site_log(result.sites)))
    return result


def _run(jobs, result, stop=None):
    sites, folder, began = result.sites, jobs[0]["folder"], time.monotonic()
    processes = [_PROCESSES.Process(target=worker.work, args=(job,)) for job in jobs]
    before, stop_at = len(sites.log), None
    with (
        _STARTING,
        patch.dict(os.environ, _OUR_TESTS_FIRST),
    ):  # starting a process polls the others, which is not thread-safe
        for process in processes:
            process.start()

    def alive():
        with _STARTING, patch.dict(os.environ, _OUR_TESTS_FIRST):
            return [process.is_alive() for process in processes]

    def overdue():
        """The sites have heard nothing for long, or the crawl goes round in circles."""
        now, patience = time.monotonic(), sites.plan.patience
        latest = max([began, *(entry.hit.time for entry in sites.log[-1:])])
        silence = now - latest - result.load.between(latest, now)
        running = now - began - result.load.between(began, now) / (len(jobs) + 2)
        return silence > patience or running > 5 * patience + len(sites.plan.start) / 10

    while any(hung := alive()) and not overdue():
        result.load.sleep(0.1, [process.pid for process in processes] + result.redis_pids)
        if stop and len(sites.log) - before >= stop[0]:
            stop_at, stop = time.monotonic() + stop[1], None
        if stop_at and stop_at <= time.monotonic():
            stop_at = None
            for job in jobs:
                (folder / f"{job['name']}.stop").touch()
    runs = []
    for job, process, stuck in zip(jobs, processes, hung, strict=True):
        if stuck:
            process.kill()
        journal, log = (folder / f"{job['name']}.{kind}" for kind in ("journal", "log"))
        runs.append(Run(job["name"], _lines(journal), log.read_text(errors="replace"), stuck))
    return runs


def _some_left(result):
    last = result.runs[-result.sites.plan.project.workers :]
    ended = {line["key"] for line in result.endings}
    return any(run.reason != "finished" for run in last) or result.requested - ended


def _drain(result, folder, workers):
    """Stock Scrapy reads the queue, as it must be able to."""
    sites = result.sites
    shared = sites.plan.project.scheduler == "redis"
    jobs = [_job(sites, folder, number, "-drain") for number in ([0] if shared else workers)]
    for job in jobs:
        job["start"] = []
        job["settings"] |= {"DOWNLOADER_MIDDLEWARES": {worker.Drain: 1}, "DOWNLOAD_HANDLERS": {}}
    return [line["key"] for run in _run(jobs, result) for line in run.endings]


def _pages(sites):
    project, pages = sites.plan.project, {}
    for site in sites.plan.sites:
        for path, page in site.pages.items():
            old = "/old" if project.middleware == "rewrite" and page.marked else ""
            mark = "playwright" if project.handler == "chromium" else "marked"
            url = sites.url((site.number, old + path))
            meta = {mark: page.marked}
            hops = chain_from(sites.plan, (site.number, path))
            if any("silent" in sites.plan.page(hop).answers for hop in hops):
                meta["download_timeout"] = TIMEOUT  # elsewhere, a busy machine would trip it
            pages[site.number, path] = url, meta, page.links
    return pages


def _job(sites, folder, number, run):
    project = sites.plan.project
    bot = "OtherBot" if project.middleware == "agent" else "ExampleBot"
    settings = {
        "AUTOTHROTTLE_ENABLED": project.autothrottle,
        "AUTOTHROTTLE_MAX_DELAY": 0.3,
        "AUTOTHROTTLE_START_DELAY": 0.1,
        "CONCURRENT_REQUESTS": project.total,
        "CONCURRENT_REQUESTS_PER_DOMAIN": project.per_host,
        "DOWNLOAD_DELAY": project.delay,
        "DOWNLOAD_TIMEOUT": 30,
        "DOWNLOADER_MIDDLEWARES": {},
        "LOG_FORMAT": "%(asctime)s.%(msecs)03d [%(name)s] %(levelname)s: %(message)s",
        "REMOTE_CONTROL_ENABLED": False,
        "ROBOTSTXT_OBEY": True,
        "SOAK_API": sites.origins[-1],
        "SOAK_PROXY": sites.proxy.address.url,
        "TELNETCONSOLE_ENABLED": False,
        "USER_AGENT": f"{bot}/1.0 (worker {number}, run {run})",
    }
    if project.scheduler == "jobdir":
        settings["JOBDIR"] = f"job{number}"
    elif project.scheduler == "redis":
        settings["SCHEDULER"] = "scrapy_redis.scheduler.Scheduler"
        settings["DUPEFILTER_CLASS"] = "scrapy_redis.dupefilter.RFPDupeFilter"
        settings |= {"SCHEDULER_PERSIST": True, "REDIS_URL": f"unix://{folder}/redis.sock"}
        settings |= {"MAX_IDLE_TIME_BEFORE_CLOSE": 1, "REDIS_START_URLS_KEY": "start"}
    if project.queue == "plain":
        settings["SCHEDULER_PRIORITY_QUEUE"] = "scrapy.pqueues.ScrapyPriorityQueue"
    if project.handler in _HANDLERS:
        settings["DOWNLOAD_HANDLERS"] = {"http": _HANDLERS[project.handler]}
    if project.handler == "chromium":
        rules = "" if project.proxy else "MAP *.test 127.0.0.1, "
        proxy = {"proxy": {"server": settings["SOAK_PROXY"]}} if project.proxy else {}
        options = launch_options(**proxy)
        options["args"] = [arg.replace("rules=", f"rules={rules}") for arg in options["args"]]
        settings["PLAYWRIGHT_LAUNCH_OPTIONS"] = options
    if project.reactor == "other" and project.handler == "aiohttp":
        settings["TWISTED_REACTOR_ENABLED"] = False
    elif project.reactor == "other":
        settings["TWISTED_REACTOR"] = "twisted.internet.pollreactor.PollReactor"
    if project.cache != "none":
        settings |= {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": f"{folder}/cache{number}"}
        settings["HTTPCACHE_POLICY"] = f"scrapy.extensions.httpcache.{project.cache}"
    if project.proxy:
        settings["DOWNLOADER_MIDDLEWARES"][worker.Proxy] = 150
    if project.middleware in _MIDDLEWARES:
        settings["DOWNLOADER_MIDDLEWARES"][_MIDDLEWARES[project.middleware]] = project.position
    return {
        "folder": folder,
        "name": f"worker{number}-run{run}",
        "pages": _pages(sites),
        "proxy": project.proxy,
        "settings": settings,
        "spider": project.spider,
        "start": sites.plan.start,
    }


def _addon_settings(plan, folder):
    project = plan.project
    stores = {
        "default": None,
        "memory": "memory://",
        "sqlite": f"sqlite:///{folder}/store.db",
        "redis": f"unix://{folder}/redis.sock",
    }
    return {
        "ADDONS": {"scrapy_rfc9309.Addon": 100},
        "RFC9309_AUDIT_LOG": "audit.jsonl",
        "RFC9309_CACHE_TTL": 2 if any(site.changing_rules for site in plan.sites) else 86400,
        "RFC9309_MAX_PAUSE": MAX_PAUSE,
        "RFC9309_MAX_REFUSALS": MAX_REFUSALS,
        "RFC9309_PURPOSE": [project.purpose] if project.purpose else [],
        "RFC9309_SCOPE": project.scope,
        "RFC9309_STORE": stores[project.store],
        "RFC9309_UNREACHABLE_TTL": 1,
        "RFC9309_UNREACHABLE_WAIT": 4,
    }


@contextmanager
def _redis(folder):
    command = [need("redis-server"), "--port", "0", "--unixsocket", "redis.sock", "--save", ""]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("ready to accept" in line.lower() for line in server.stdout)
            yield server.pid
        finally:
            server.kill()


def _lines(path):
    lines = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    return [line | {"key": tuple(line["key"])} if "key" in line else line for line in lines]


def _site_log(sites):
    offset = time.time() - time.monotonic()
    for entry in sites.log:
        arrived, took = entry.hit.time + offset, entry.hit.answered - entry.hit.time
        clock = time.strftime("%H:%M:%S", time.localtime(arrived)) + f"{arrived % 1:.3f}"[1:]
        yield (
            f"{clock} +{took:.3f} {entry.sender} {entry.site.number} {sites.url(entry.key)}"
            f" -> {entry.answer}{f', wait {entry.wait:.2f}' * bool(entry.wait)}\n"
        )
