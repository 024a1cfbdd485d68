"""The sites of a plan. Each logs what it received and what it asked of the crawler.

The rules forbid /x, and one of /a and /b. tdmrep.json may reserve /t, and /h reserves itself.
"""

import json
import re
import time
from collections import Counter
from dataclasses import dataclass
from email.utils import formatdate
from math import ceil
from threading import Lock
from urllib.parse import parse_qs, urlsplit

from scrapy_rfc9309._testing.proxy import SiteProxy
from scrapy_rfc9309.testing import Hit, Reply, Site

from .draw import TIMEOUT

ROBOTS, MOVED, TDMREP = "/robots.txt", "/moved/robots.txt", "/.well-known/tdmrep.json"


@dataclass
class Entry:
    """One line of a site's log."""

    site: object
    path: str
    hit: Hit
    #: The process that sent it: its worker's number and its run's.
    sender: tuple
    answer: str = ""
    #: Seconds for which the answer asks the crawler to stay away.
    wait: float = 0
    quota_left: int | None = None
    #: For robots.txt: the first letters of the paths that it forbids.
    forbids: str | None = None

    @property
    def key(self):
        return self.site.number, self.path

    @property
    def is_page(self):
        return self.path in self.site.pages and not self.path.endswith(".png")

    @property
    def refused(self):
        return self.hit.status == 429 or (self.hit.status in (403, 503) and self.wait > 0)

    def __str__(self):
        return f"site {self.site.number} {self.path}"


class Sites:
    def __init__(self, plan):
        self.plan, self.log = plan, []
        self._lock, self._turns, self._windows = Lock(), Counter(), {}
        self._servers = [self._serve(site) for site in plan.sites]
        self._servers.append(Site(Reply(404), {"*": self._scraping_api}))
        hosts = [site.host for site in plan.sites] + ["api.scraper.test"]
        self.origins = [
            server.url("").replace("127.0.0.1", host)
            for server, host in zip(self._servers, hosts, strict=True)
        ]
        self.proxy = SiteProxy(dict(zip(self.origins, self._servers, strict=True)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in (*self._servers, self.proxy):
            server.close()

    def url(self, key):
        return self.origins[key[0]] + key[1]

    def _serve(self, site):
        def route(hit):
            return self._receive(site, hit.path, hit)

        return Site(route, {"*": route})

    def _scraping_api(self, hit):
        url = urlsplit(parse_qs(urlsplit(hit.path).query)["url"][0])
        site = self.plan.sites[self.origins.index(f"http://{url.netloc}")]
        return self._receive(site, url.path, hit)

    def _receive(self, site, path, hit):
        sender = re.search(r"worker (\d+), run (\d+)", hit.headers.get("user-agent", ""))
        entry = Entry(site, path, hit, tuple(map(int, sender.groups())) if sender else (0, None))
        with self._lock:
            if path in (ROBOTS, MOVED):
                reply = self._robots(entry)
            elif path in site.pages:
                reply = self._page(entry)
            elif path == TDMREP and site.reserves == "tdmrep.json":
                entry.answer = "ok"
                reply = Reply(body=json.dumps([{"location": "/t", "tdm-reservation": 1}]))
            else:
                reply = self._trouble(entry, "404")
            if path != "/favicon.ico":
                self.log.append(entry)
        return reply

    def _next(self, entry, answers):
        self._turns[entry.key] += 1
        entry.answer = answers[min(self._turns[entry.key], len(answers)) - 1]
        return entry.answer

    def _robots(self, entry):
        site = entry.site
        answer = self._next(entry, ["rules"] if entry.path == MOVED else site.robots)
        if answer == "moved":
            return Reply(301, headers={"Location": self.url((site.number, MOVED))})
        if answer not in ("rules", "slow"):
            entry.forbids = "" if answer in ("403", "404") else None
            return self._trouble(entry, answer)
        entry.forbids = "xb" if site.changing_rules and self._turns[entry.key] % 2 else "xa"
        lines = ["User-agent: *", "Disallow: /x", "", "User-agent: ExampleBot"]
        lines += [f"Disallow: /{letter}" for letter in entry.forbids]
        lines += [f"Crawl-delay: {site.crawl_delay}"] * bool(site.crawl_delay)
        lines += ["Content-Signal: search=yes, ai-train=no"] * (site.reserves == "robots.txt")
        return Reply(body="\n".join(lines), delay=1 if answer == "slow" else 0)

    def _page(self, entry):
        site, page = entry.site, entry.site.pages[entry.path]
        left, reset, quota = self._count(site) if site.limit and entry.is_page else (1, 0, {})
        if left < 0:
            answer, reply = "", self._trouble(entry, f"429 {ceil(reset)}")
        elif (answer := self._next(entry, page.answers)) == "ok":
            images = "".join(f'<img src="{self.url(key)}">' for key in page.images)
            headers = {"TDM-Reservation": "1"} if entry.path[1] == "h" else {}
            reply = Reply(body=f"<html><p>{entry}</p>{images}</html>", headers=headers)
        elif answer.startswith("redirect"):
            headers = {"Retry-After": "1"} if answer == "redirect 1" else {}
            reply = Reply(302, headers={"Location": self.url(page.target), **headers})
        else:
            reply = self._trouble(entry, answer)
        reply.delay = reply.delay or site.latency
        # Beside a quota, the Retry-After of another status may be a limiter's routine one.
        if quota and not reply.fault and (reply.status == 429 or not entry.wait):
            reply.headers = {**reply.headers, **quota}
            entry.quota_left = max(left, 0)
            if left <= 0 and not entry.wait:  # Retry-After goes before the reset
                entry.wait = min(reset - reply.delay, 1 if answer == "redirect 1" else reset)
        return reply

    def _count(self, site):
        """Return the pages left in the window, the seconds to its end, and headers that say so."""
        (most, seconds, style), now = site.limit, time.monotonic()
        ends, used = self._windows.get(site.number, (0, 0))
        ends, used = self._windows[site.number] = (
            (ends, used + 1) if now < ends else (now + seconds, 1)
        )
        left, reset = max(most - used, 0), ceil(ends - now)
        headers = {}
        if style == "RateLimit":
            policy = f'"all";q={most};w={seconds}'
            headers = {style: f'"all";r={left};t={reset}', "RateLimit-Policy": policy}
        elif style:
            moment = ceil(time.time() + ends - now) if style.startswith("X") else reset
            values = {"Limit": most, "Remaining": left, "Reset": moment}
            headers = {style + name: str(value) for name, value in values.items()}
        return most - used, ends - now, headers

    def _trouble(self, entry, answer):
        entry.answer = answer
        if answer == "silent":
            return Reply(delay=TIMEOUT + 1, fault="reset")
        if answer in ("reset", "cut"):
            return Reply(body="User-agent: *\n", fault=answer)
        status, wait, form = [*answer.split(), "", ""][:3]
        entry.wait = float(wait.rstrip("s") or 0)
        moment = ceil(time.time() + entry.wait + entry.site.latency)
        wait = {"unix": str(moment), "date": formatdate(moment, usegmt=True)}.get(form, wait)
        headers = {"Retry-After": wait} if wait else {}
        return Reply(int(status), "No.", headers, fault="cut" if form == "cut" else None)
