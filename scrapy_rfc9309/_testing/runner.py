"""Running a project's spider in a process of its own, because a reactor cannot be restarted."""

from __future__ import annotations

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from itemadapter import ItemAdapter
from scrapy import Spider, signals
from scrapy.crawler import Crawler
from scrapy.utils.project import get_project_settings

from .process import crawl_to_end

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
    **arguments: Any,
) -> CrawlResult:
    """Crawl with the project's settings and `settings` on top. `arguments` go to the spider.

    The project's feeds, job, cache, store and audit log are off unless `settings` names them.
    """
    with tempfile.TemporaryDirectory() as folder:
        job, result, log = (Path(folder, name) for name in ("job", "result", "log"))
        try:
            work = pickle.dumps((spider, dict(settings or {}), arguments, result))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise TypeError(
                "The crawl runs in another process, so the spider must be a name or a class at "
                f"the top level of a module, and settings and arguments must pickle: {error}"
            ) from None
        job.write_bytes(pickle.dumps(sys.path) + work)
        fault = "The crawl failed"
        with log.open("wb") as output:
            try:
                command = [sys.executable, "-c", _CHILD, str(job)]
                subprocess.run(command, stdout=output, stderr=output, timeout=timeout, check=False)
            except subprocess.TimeoutExpired:
                fault = f"The crawl was still running after {timeout} s"
        text = log.read_text(errors="replace")
        if not result.exists():
            raise AssertionError(f"{fault}. Its log ends:\n{text[-3000:]}")
        items, stats = pickle.loads(result.read_bytes())
        return CrawlResult(items, stats, text)


def _crawl(
    spider: type[Spider] | str, chosen: dict[str, Any], arguments: dict[str, Any], result: Path
) -> None:
    settings, items = get_project_settings(), []
    settings.setdict(NOTHING_KEPT | chosen, "cmdline")

    def keep(item: Any) -> None:
        items.append(ItemAdapter(item).asdict())

    def listen(crawler: Crawler) -> None:
        crawler.signals.connect(keep, signals.item_scraped)

    crawler = crawl_to_end(settings, spider, arguments, listen)
    result.write_bytes(pickle.dumps((items, crawler.stats.get_stats())))
