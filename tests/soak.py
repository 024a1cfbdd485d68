"""A seeded crawl of origins that misbehave at random, stopped and resumed, judged by their logs.

Run it with `make soak`. The seed fixes each origin's script; the interleaving is the machine's.
"""

import argparse
import random
import resource
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

from scrapy_rfc9309.testing import Reply, Site

from .support import Worker

#: How late a server's thread may stamp a request that left in time.
SLACK = 0.5
SETTINGS = {
    "CLOSESPIDER_TIMEOUT": 600,
    "CONCURRENT_REQUESTS": 32,
    "CONCURRENT_REQUESTS_PER_DOMAIN": 2,
    "DOWNLOAD_TIMEOUT": 2,
    "JOBDIR": "job",
    "LOG_LEVEL": "INFO",
    "RFC9309_AUDIT_LOG": "audit.jsonl",
    "RFC9309_CACHE_TTL": 2,
    "RFC9309_MAX_PAUSE": 20,
    "RFC9309_UNREACHABLE_TTL": 1,
    "RFC9309_UNREACHABLE_WAIT": 4,
}
FAULTS = [Reply(500), Reply(503), Reply(fault="reset"), Reply(delay=3), Reply(fault="cut")]


class Origin:
    """Keeps its own books: which rules it served, and which pauses it asked for."""

    def __init__(self, number, seed):
        self.chance = random.Random(f"{seed}/{number}")
        self.trouble = self.chance.choice([0, 0.1, 0.3])
        self.dead = self.chance.random() < 0.03
        self.crawl_delay = self.chance.choice([0, 0, 0, 1])
        self.rules, self.pauses = [], []  # each with the hit that it answered
        self.resets = []
        host = f"127.0.{1 + number // 250}.{1 + number % 250}"
        self.site = Site(self.robots, {"*": self.page}, host=host)

    def robots(self, hit):
        if self.dead or self.chance.random() < self.trouble:
            return self.misbehave(hit)
        closed = self.chance.choice("ab")
        self.rules.append((hit, closed))
        return f"User-agent: *\nDisallow: /{closed}\nDisallow: /c\nCrawl-delay: {self.crawl_delay}"

    def page(self, hit):
        return self.misbehave(hit) if self.chance.random() < self.trouble else "ok"

    def misbehave(self, hit):
        if self.chance.random() < 0.5:
            reply = self.chance.choice([*FAULTS, Reply(429)])
            self.resets += [hit] * (reply.fault == "reset")
            return reply
        seconds = 9999 if self.chance.random() < 0.02 else self.chance.choice([1, 2])
        self.pauses.append((hit, seconds))
        return Reply(self.chance.choice([429, 503]), headers={"Retry-After": str(seconds)})

    def offences(self):
        for hit in self.site.pages:
            served = [(when.answered, closed) for when, closed in self.rules]
            settled = [closed for at, closed in served if at <= hit.time - SLACK][-1:]
            crossing = [closed for at, closed in served if hit.time - SLACK < at <= hit.time]
            if all(hit.path[1] in (closed, "c") for closed in settled + crossing):
                yield f"forbidden: {self.site.url(hit.path)}"
        for refused, seconds in self.pauses:
            for hit in self.site.hits:
                least = 0 if hit.path == refused.path else SLACK
                if least < hit.time - refused.answered < seconds:
                    yield f"sent during a pause: {self.site.url(hit.path)}"
        for earlier, later in pairwise(self.site.pages):
            # Twisted repeats a request at once when a kept-alive connection is reset under it.
            repeated = earlier.path == later.path and any(hit is earlier for hit in self.resets)
            if later.time - earlier.time < self.crawl_delay - SLACK and not repeated:
                yield f"sent within the Crawl-delay: {self.site.url(later.path)}"


def crawl_with_stops(folder, urls, chance, stops):
    outcomes = []
    for run in range(stops + 1):
        # The duplicate filter drops the start requests that an earlier run queued.
        worker = Worker(folder, f"run{run}", urls, **SETTINGS)
        try:
            if run < stops:
                while "Spider opened" not in worker.log and worker.process.poll() is None:
                    time.sleep(0.05)
                time.sleep(chance.uniform(2, 4))
                worker.process.send_signal(signal.SIGINT)
            outcomes.append(worker.wait(700))
        finally:
            worker.process.kill()
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("origins", 300), ("pages", 20), ("stops", 3), ("seed", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    chance, files = random.Random(options.seed), resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        origins = [Origin(number, options.seed) for number in range(options.origins)]
        sites = [stack.enter_context(origin.site) for origin in origins]
        urls = [
            s.url(f"/{chance.choice('abcddd')}{n}") for s in sites for n in range(options.pages)
        ]
        outcomes = crawl_with_stops(folder, urls, chance, options.stops)
    fetched = [url for outcome in outcomes for url in outcome["fetched"]]
    failed = [entry for outcome in outcomes for entry in outcome["failed"]]
    endings = Counter(fetched + [url for url, _ in failed])
    delivered = {site.url(hit.path) for site in sites for hit in site.pages if hit.status == 200}
    offences = [offence for origin in origins for offence in origin.offences()]
    offences += [f"ended {endings[url]} times: {url}" for url in urls if endings[url] != 1]
    offences += [f"fetched but never served: {url}" for url in fetched if url not in delivered]
    print(f"{len(urls)} requests, {sum(len(site.hits) for site in sites)} hits on the sites")
    print(f"{len(fetched)} fetched; in errbacks: {dict(Counter(why for _, why in failed))}")
    print("\n".join(offences[:20]) or "No forbidden request, none early, and each ended once.")
    return bool(offences)


if __name__ == "__main__":
    sys.exit(main())
