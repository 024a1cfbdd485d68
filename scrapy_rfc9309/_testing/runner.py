"""Running a project's spider in a process of its own, because a reactor cannot be restarted."""

from __future__ import annotations

import pickle
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from itemadapter import ItemAdapter
from scrapy import Spider, signals
from scrapy.crawler import Crawler
from scrapy.utils.project import get_project_settings

from .._base.text import printable
from .confinement import Confinement
from .process import crawl_to_end
from .proxy import ProxyAddress, SiteProxy
from .site import Site

#: What a crawl would otherwise keep from one run to the next, or write for others to read.
NOTHING_KEPT: dict[str, Any] = {
    "FEEDS": {},
    "FEED_URI": None,
    "HTTPCACHE_ENABLED": False,
    "JOBDIR": None,
    "LOG_FILE": None,
    "REMOTE_CONTROL_ENABLED": False,
    "RFC9309_AUDIT_LOG": None,
    "RFC9309_STORE": "memory://",
    "TELNETCONSOLE_ENABLED": False,
}
_CHILD = (
    "import pickle, sys; job = open(sys.argv[1], 'rb'); sys.path[:] = pickle.load(job); "
    f"from {__name__} import _crawl; _crawl(*pickle.load(job))"
)


@dataclass
class CrawlResult:
    items: list[dict[str, Any]]
    stats: dict[str, Any]
    log: str

    @property
    def finish_reason(self) -> str:
        return str(self.stats["finish_reason"])


def run_spider(
    spider: type[Spider] | str,
    *,
    settings: Mapping[str, Any] | None = None,
    timeout: float = 60,
    sites: Mapping[str, Site] | None = None,
    **arguments: Any,
) -> CrawlResult:
    """Crawl with the project's settings and `settings` on top. `arguments` go to the spider.

    The project's feeds, job, cache, store and audit log are off unless `settings` names them.
    `sites` maps origins to the `Site`s that answer for them. A request to any other origin then
    goes nowhere, and raises AssertionError.
    """
    if sites is not None and not _are_sites(sites):
        raise TypeError("sites must map origins to Sites, as in {'https://shop.test': site}")
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        job, result, log, hosts = (Path(folder, name) for name in ("job", "result", "log", "hosts"))
        proxy = None if sites is None else stack.enter_context(closing(SiteProxy(sites)))
        order = spider, dict(settings or {}), arguments, proxy and proxy.address, hosts, result
        try:
            job.write_bytes(pickle.dumps(sys.path) + pickle.dumps(order))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise TypeError(
                "The crawl runs in another process, so the spider must be a name or a class at "
                f"the top level of a module, and settings and arguments must pickle: {error}"
            ) from None
        hosts.touch()
        fault = "The crawl failed"
        with log.open("wb") as output:
            try:
                command = [sys.executable, "-c", _CHILD, str(job)]
                subprocess.run(command, stdout=output, stderr=output, timeout=timeout, check=False)
            except subprocess.TimeoutExpired:
                fault = f"The crawl was still running after {timeout} s"
        _judge_hosts(set(hosts.read_text("utf-8").split()), proxy)
        text = log.read_text(errors="replace")
        if not result.exists():
            raise AssertionError(f"{fault}. Its log ends:\n{text[-3000:]}")
        items, stats = pickle.loads(result.read_bytes())
        return CrawlResult(items, stats, text)


def _are_sites(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(each, Site) for each in value.values())


def _judge_hosts(outside: set[str], proxy: SiteProxy | None) -> None:
    names = printable(", ".join(sorted(outside | proxy.unknown_origins if proxy else outside)))
    if names and proxy:
        raise AssertionError(f"The crawl asked for {names}, which `sites` does not have")
    if names:
        message = f"This test left loopback, for {names}. run_spider(sites=...) can stand in."
        warnings.warn(message, stacklevel=3)


def _crawl(
    spider: type[Spider] | str,
    chosen: dict[str, Any],
    arguments: dict[str, Any],
    proxy: ProxyAddress | None,
    hosts: Path,
    result: Path,
) -> None:
    settings, items = get_project_settings(), []
    settings.setdict(NOTHING_KEPT | chosen, "cmdline")
    Confinement.install(proxy, hosts)

    def keep(item: Any) -> None:
        items.append(ItemAdapter(item).asdict())

    def prepare(crawler: Crawler) -> None:
        Confinement.join(crawler.settings)
        crawler.signals.connect(keep, signals.item_scraped)

    crawler = crawl_to_end(settings, spider, arguments, prepare)
    result.write_bytes(pickle.dumps((items, crawler.stats.get_stats())))
