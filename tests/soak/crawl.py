"""Running a plan, with the add-on or on stock Scrapy."""

import json
import multiprocessing
import os
import re
import subprocess
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from pathlib import Path
from threading import Lock
from unittest.mock import patch

from redis import Redis

from . import jobs, worker
from .load import Load
from .sites import Sites

_SLOWEST_START = 90  # seconds, on a machine that is busy with other tests
# Importing costs more than a small crawl does, so workers are forked from a process that has.
_PROCESSES, _STARTING = multiprocessing.get_context("forkserver"), Lock()
_PROCESSES.set_forkserver_preload([f"{__package__}.preload"])
# The fork server ignores our sys.path, and scrapy-splash installs a package called `tests` too.
_OUR_TESTS_FIRST = {"PYTHONPATH": str(Path(__file__).parents[2])}


@dataclass
class Run:
    """What one process left behind."""

    name: str
    journal: list
    log: str
    hung: bool

    @property
    def records(self):
        """The log's records, each without its time."""
        return re.split(r"^\d{4}-\S+ \S+ ", self.log, flags=re.MULTILINE)

    @property
    def close(self):
        return next((line for line in self.journal if line["kind"] == "closed"), {})

    @property
    def reason(self):
        return self.close.get("reason")


@dataclass
class Crawl:
    sites: Sites
    folder: Path
    runs: list = field(default_factory=list)
    #: The requests that a persistent queue held at the end, and the files of the items there.
    queued: list = field(default_factory=list)
    #: The exit code of `scrapy robots report`.
    verdict: int | None = None
    load: Load = field(default_factory=Load)
    redis_pids: list = field(default_factory=list)

    def __post_init__(self):
        self.plan, self.project, self.log = self.sites.plan, self.sites.plan.project, self.sites.log

    def noted(self, *kinds):
        return [line for run in self.runs for line in run.journal if line["kind"] in kinds]

    @property
    def pages(self):
        """The entries of the sites' logs that the project asked for."""
        return list(filter(self.sites.is_page, self.log))

    @property
    def arrived(self):
        return {line["key"] for line in self.noted("page")}

    @property
    def requested(self):
        pages = map(self.plan.page, self.arrived)
        return {*self.plan.start, *(key for page in pages for key in page.links + page.files)}

    @property
    def audit(self):
        return _lines(self.folder / "audit.jsonl")


def crawl(plan, folder, stock=False, sabotage=None):
    """Stock Scrapy runs once, as one worker, and is not stopped, which can only get it more."""
    project = plan.project
    folder.mkdir(parents=True)
    with ExitStack() as stack:
        result = Crawl(stack.enter_context(Sites(plan)), folder)
        if "redis" in (project.scheduler, not stock and project.store):
            result.redis_pids.append(stack.enter_context(_redis(folder)))
        if project.spider == "redis":
            with Redis(unix_socket_path=f"{folder}/redis.sock") as redis:
                redis.rpush("start", *map(json.dumps, plan.start))
        if stock:
            job = jobs.job(result.sites, folder, 0, project.runs - 1)
            result.runs += _run([job | {"open_files": None}], result)
        else:
            _with_the_addon(result, sabotage)
    (folder / "sites.log").write_text("".join(_site_log(result.sites)))
    return result


def _with_the_addon(result, sabotage):
    plan, project, folder = result.plan, result.project, result.folder

    def job(number, run):
        job = jobs.job(result.sites, folder, number, run)
        job["settings"] |= jobs.addon_settings(plan, folder)
        job["start"] = plan.start[run % project.runs :: project.runs]
        if project.scheduler != "redis":
            job["start"] = job["start"][number :: project.workers]
        if sabotage:
            job["settings"]["ADDONS"][sabotage] = 200
        return job

    for run, stop in enumerate([*plan.stops, *[None] * project.runs]):
        result.runs += _run([job(number, run) for number in range(project.workers)], result, stop)
        if any(each.hung for each in result.runs):
            return
    with _starting():
        (reporter := _PROCESSES.Process(target=worker.report, args=(folder,))).start()
    wait([reporter.sentinel])
    with _starting():
        result.verdict = reporter.exitcode
    unfinished = any(run.reason != "finished" for run in result.runs[-project.workers :])
    ended = {line["key"] for line in result.noted("page", "error")}
    if project.persistent and (unfinished or result.requested - ended):
        result.queued = _drain(result)


@contextmanager
def _starting():
    """Starting a process polls the others, which is not thread-safe."""
    with _STARTING, patch.dict(os.environ, _OUR_TESTS_FIRST):
        yield


def _run(batch, result, stop=None):
    sites, folder, began = result.sites, batch[0]["folder"], time.monotonic()
    processes = [_PROCESSES.Process(target=worker.work, args=(job,)) for job in batch]
    before, stop_at = len(sites.log), None
    with _starting():
        for process in processes:
            process.start()

    def alive():
        with _starting():
            return [process.is_alive() for process in processes]

    def overdue():
        """The sites have heard nothing for long, or the crawl goes round in circles."""
        now, patience = time.monotonic(), sites.plan.patience
        if not all((folder / f"{job['name']}.log").exists() for job in batch):
            return now - began > _SLOWEST_START
        latest = max([began, *(entry.hit.time for entry in sites.log[-1:])])
        silence = now - latest - result.load.between(latest, now)
        running = now - began - result.load.between(began, now) / (len(batch) + 2)
        return silence > patience or running > 5 * patience + len(sites.plan.start) / 10

    while any(hung := alive()) and not overdue():
        result.load.sleep(0.1, [process.pid for process in processes] + result.redis_pids)
        if stop and len(sites.log) - before >= stop[0]:
            stop_at, stop = time.monotonic() + stop[1], None
        if stop_at and stop_at <= time.monotonic():
            stop_at = None
            for job in batch:
                (folder / f"{job['name']}.stop").touch()
    runs = []
    for job, process, stuck in zip(batch, processes, hung, strict=True):
        if stuck:
            process.kill()
        journal, log = (folder / f"{job['name']}.{kind}" for kind in ("journal", "log"))
        runs.append(Run(job["name"], _lines(journal), log.read_text(errors="replace"), stuck))
    return runs


def _drain(result):
    """Stock Scrapy reads the queue, as it must be able to."""
    workers = range(1 if result.project.scheduler == "redis" else result.project.workers)
    batch = [jobs.job(result.sites, result.folder, number, "-drain") for number in workers]
    for job in batch:
        job |= {"start": [], "open_files": None}
        job["settings"] |= {"DOWNLOADER_MIDDLEWARES": {worker.Drain: 1}, "DOWNLOAD_HANDLERS": {}}
    lines = [line for run in _run(batch, result) for line in run.journal]
    return [line["key"] for line in lines if line["kind"] == "queued"]


@contextmanager
def _redis(folder):
    command = ["redis-server", "--port", "0", "--unixsocket", "redis.sock", "--save", ""]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("ready to accept" in line.lower() for line in server.stdout)
            yield server.pid
            with Redis(unix_socket_path=f"{folder}/redis.sock") as redis:
                keys = redis.keys("rfc9309:*")
                (folder / "store.redis").write_text(repr([keys, keys and redis.mget(keys)]))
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
            f"{clock} +{took:.3f} {entry.sender} {entry.way} {entry.hit.method} {entry}"
            f" -> {entry.answer}{f', wait {entry.wait:.2f}' * bool(entry.wait)}"
            f" {sites.url(entry.key)} {' '.join(sorted(entry.secrets))}\n"
        )
