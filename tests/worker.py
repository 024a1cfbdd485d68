"""Run the crawl that the JSON file in argv[1] describes, and write its outcome to argv[2]."""

import json
import resource
import sys
import time
from pathlib import Path

job = json.loads(Path(sys.argv[1]).read_text())
if job["clock_skew"]:
    true_time = time.time
    time.time = lambda: true_time() + job["clock_skew"]

import scrapy  # noqa: E402
from scrapy.settings import Settings  # noqa: E402

from scrapy_rfc9309._testing.process import crawl_to_end  # noqa: E402

fetched, failed = [], []


class WorkerSpider(scrapy.Spider):
    name = "worker"

    async def start(self):
        for url in job["urls"]:
            yield scrapy.Request(url, errback=self.failed, meta={"first_url": url, **job["meta"]})

    def parse(self, response):
        fetched.append(response.meta["first_url"])
        if job["files"]:
            yield {"file_urls": job["files"]}

    def failed(self, failure):
        failed.append([failure.request.meta["first_url"], failure.type.__name__])


def peak_mib():
    status = Path("/proc/self/status")  # unlike ru_maxrss, it does not start at the parent's
    if status.exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


stats = crawl_to_end(Settings(job["settings"]), WorkerSpider).stats.get_stats()
outcome = {"fetched": fetched, "failed": failed, "stats": stats, "peak_mib": peak_mib()}
outcome["playwright_imported"] = any("playwright" in name for name in sys.modules)
Path(sys.argv[2]).write_text(json.dumps(outcome, default=str))
