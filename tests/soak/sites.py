"""The sites of a plan. Each logs what it received, and what it truly asked of the crawler."""

import json
import re
import time
from base64 import b64decode
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from email.utils import formatdate
from math import ceil
from threading import Lock
from urllib.parse import parse_qs, urlsplit

from scrapy_rfc9309.testing import Hit, Reply, Site

from .closed_port import ClosedPort
from .draw import TIMEOUT
from .quotas import FALSE_HEADERS

ROBOTS, MOVED, TDMREP = "/robots.txt", "/moved/robots.txt", "/.well-known/tdmrep.json"
#: Each secret says where the project keeps it, and then which site it is for, if for one.
SECRET = re.compile(r"s3cret-([a-z]+)(?:-(\d+))?(?:-\d)?")
CHALLENGE_TEXT = "Checking your browser"
_CHALLENGE_MARKS = {202: "X-Amzn-Waf-Action", 403: "Cf-Mitigated", 429: "X-Vercel-Mitigated"}
_OUR_LINES = {"token": "ExampleBot", "header": "Mozilla/5.0 (compatible; ExampleBot/1.0)", "*": "*"}
_OTHERS_LINES = ["Acme Images", "Mozilla/5.0 (compatible; OtherBot/1.0)"]


@dataclass
class Entry:
    """One line of a site's log."""

    site: object
    path: str
    hit: Hit
    #: "direct", "proxy" or "api".
    way: str
    answer: str = ""
    #: Seconds for which the answer orders the crawler to stay away.
    wait: float = 0
    #: The order holds for the whole scope, and not just for one quota.
    holds_all: bool = True
    #: The quota's bucket that the request drew on, and the end of that window.
    window: tuple | None = None
    #: For robots.txt: whose file it is, and the first letters of the paths that it forbids.
    rules_of: int | None = None
    forbids: str | None = None

    def __post_init__(self):
        self.key, self.time = (self.site.number, self.path), self.hit.time
        agent = self.hit.headers.get("user-agent", "")
        self.agent, sender = agent.partition(" (")[0], re.search(r"worker (\d+), run (\d+)", agent)
        #: The process that sent it: its worker's number and its run's.
        self.sender = tuple(map(int, sender.groups())) if sender else (0, None)
        text = " ".join([self.hit.path, *self.hit.headers.values()])
        text += "".join(str(b64decode(login)) for login in re.findall(r"Basic (\S+)", text))
        self.secrets = {match[0] for match in SECRET.finditer(text)}

    @property
    def refused(self):
        return self.wait > 0 or self.answer.startswith("429")

    @property
    def failed(self):
        return self.answer != "ok" and not self.answer.startswith("redirect")

    def __str__(self):
        return f"site {self.site.number} {self.path}"


class Sites(ExitStack):
    def __init__(self, plan):
        super().__init__()
        self.plan, self.log, self.origins, self.closed_ports = plan, [], [], {}
        self._lock, self._turns, self._windows, self._walls = Lock(), Counter(), {}, {}
        self._images = {key for page in plan.pages.values() for key in page.images}
        for site in plan.sites:
            server = self._serve(
                lambda hit, site=site: self._receive(site, hit.path, hit), site.tls
            )
            port = urlsplit(server).port
            if site.closed:
                self.closed_ports[site.number] = self.enter_context(ClosedPort(port))
                port = self.closed_ports[site.number].port
            self.origins.append(f"http{'s' * site.tls}://{site.host}:{port}")
        self._by_port = {urlsplit(url).port: n for n, url in enumerate(self.origins)}
        self.proxy = self._serve(lambda hit: self._forward(hit.path, hit, "proxy"))
        self.api = self._serve(self._scraping_api).replace("127.0.0.1", "api.scraper.test")

    def url(self, key):
        return self.origins[key[0]] + key[1]

    def key(self, url):
        return self._by_port.get(urlsplit(url).port), urlsplit(url).path

    def is_page(self, entry):
        """The project asked for it, and not the add-on or a rendered page."""
        return entry.path in entry.site.pages and entry.key not in self._images

    def _serve(self, route, tls=False):
        return self.enter_context(Site(route, {"*": route}, tls=tls)).url("")

    def _scraping_api(self, hit):
        return self._forward(parse_qs(urlsplit(hit.path).query).get("url", [""])[0], hit, "api")

    def _forward(self, url, hit, way):
        hit.headers.pop("proxy-authorization", None)
        if (number := self.key(url)[0]) is None:
            return Reply(404)
        return self._receive(self.plan.sites[number], url, hit, way)

    def _receive(self, site, url, hit, way="direct"):
        entry = Entry(site, urlsplit(url).path, hit, way)
        with self._lock:
            for port in self.closed_ports.values():
                port.open_soon()
            if entry.path == ROBOTS or entry.path.startswith(MOVED):
                reply = self._robots(entry)
            elif entry.path in site.pages:
                reply = self._page(entry)
            elif entry.path == TDMREP and site.reserves == "tdmrep.json":
                entry.answer = "ok"
                reply = Reply(body=json.dumps([{"location": "/t", "tdm-reservation": 1}]))
            else:
                reply = self._trouble(entry, "404")
            if entry.path != "/favicon.ico":
                self.log.append(entry)
        if self.plan.project.broad:  # or idle connections would use up the open files
            reply.headers = {**reply.headers, "Connection": "close"}
        return reply

    def _upcoming(self, entry, answers):
        return answers[min(self._turns[entry.key], len(answers) - 1)]

    def _robots(self, entry):
        moved = entry.path != ROBOTS
        site = self.plan.sites[int(entry.path.rpartition("/")[2])] if moved else entry.site
        answer = "rules" if moved else self._upcoming(entry, site.robots)
        if answer == "firewall":
            answer = "403" if "Scrapy" in entry.agent else "rules"
        entry.answer, entry.rules_of = answer, site.number
        self._turns[entry.key] += 1
        if answer in ("moved", "away", "refresh"):
            url = self.url((0 if answer == "away" else site.number, f"{MOVED}/{site.number}"))
            if answer == "refresh":
                return Reply(body=f'<html><meta http-equiv="refresh" content="0;url={url}"></html>')
            return Reply(301, headers={"Location": url})
        if answer not in ("rules", "slow"):
            # A 403 that the rules follow is drawn only for a project that retries 403s.
            entry.forbids = "" if answer in ("403", "404") and site.robots[-1] != "rules" else None
            return self._trouble(entry, answer)
        entry.forbids = "xcb" if site.changing_rules and self._turns[entry.key] % 2 else "xca"
        others = _OTHERS_LINES if site.wording == "*" else ["*"]
        lines = [f"User-agent: {other}\nDisallow: /x\n" for other in others]
        lines += [f"User-agent: {_OUR_LINES[site.wording]}"]
        lines += [f"Disallow: /{letter.replace('c', 'c:')}" for letter in entry.forbids]
        lines += [f"Crawl-delay: {site.crawl_delay}"] * bool(site.crawl_delay)
        lines += ["Content-Signal: search=yes, ai-train=no"] * (site.reserves == "robots.txt")
        cookie = {"Set-Cookie": "visitor=robot"} if self.plan.project.mode == "observe" else {}
        return Reply(body="\n".join(lines), headers=cookie, delay=1 if answer == "slow" else 0)

    def _page(self, entry):
        site, page = entry.site, entry.site.pages[entry.path]
        entry.answer, headers = self._upcoming(entry, page.answers), {}
        nth, self._turns[site.number] = self._turns[site.number], self._turns[site.number] + 1
        if (
            site.wall
            and nth >= 3
            and entry.time < self._walls.setdefault(site.number, entry.time) + 2
        ):
            entry.answer = site.wall
        if site.quota and self.is_page(entry) and not entry.failed:
            headers = self._count(entry)
        elif site.false_headers and (site.false_headers == "zeros" or not entry.failed):
            headers = FALSE_HEADERS[site.false_headers](nth)
        self._turns[entry.key] += entry.answer != "spent"
        if entry.answer == "spent":
            reply = Reply(429)
        elif entry.answer == "ok":
            images = "".join(f'<img src="{self.url(key)}">' for key in page.images)
            reply = Reply(body=f"<html><p>{entry}</p>{images}</html>")
            headers |= {"TDM-Reservation": "1"} if entry.path[1] == "h" else {}
        elif entry.answer.startswith("redirect"):
            reply = Reply(302, headers={"Location": self.url(page.target)})
            if entry.answer == "redirect 1" and (site.quota or site.false_headers):
                entry.answer = "redirect"
            headers |= {"Retry-After": "1"} if entry.answer == "redirect 1" else {}
        else:
            reply = self._trouble(entry, entry.answer)
        reply.headers = {**reply.headers, **headers}
        reply.delay = reply.delay or page.latency or site.latency
        return reply

    def _count(self, entry):
        """Draw on the quota, and return the headers that describe it."""
        site, quota = entry.site, entry.site.quota
        token = entry.hit.headers.get("authorization")
        bucket = quota.bucket(entry.path, token and int(token[-1]))
        ends, used = self._windows.get((site.number, bucket), (0, 0))
        ends, used = (ends, used + 1) if entry.time < ends else (entry.time + quota.seconds, 1)
        self._windows[site.number, bucket], entry.window = (ends, used), (bucket, ends)
        left, reset = quota.size_of(bucket) - used, ends - entry.time
        headers = quota.headers(bucket, max(left, 0), reset)
        if left < 0:
            entry.answer, entry.wait, entry.holds_all = (
                "spent",
                max(reset - site.latency, 1e-3),
                False,
            )
            if quota.retry_after or not quota.plain_to_read:
                headers["Retry-After"], entry.holds_all = str(ceil(reset)), not quota.named
        return headers

    def _trouble(self, entry, answer):
        entry.answer = answer
        if answer == "silent":
            return Reply(delay=TIMEOUT + 1, fault="reset")
        if answer in ("reset", "cut"):
            return Reply(body="User-agent: *\n", fault=answer)
        if answer == "denied":  # which the project's middleware turns into a 429
            entry.wait = 1
            return Reply(403, "Access denied")
        status, wait, form = [*answer.split(), "", ""][:3]
        if status == "challenge":
            mark = {_CHALLENGE_MARKS[int(wait)]: "challenge"}
            return Reply(int(wait), f"<html>{CHALLENGE_TEXT}</html>", mark)
        entry.wait = float(wait.rstrip("s") or 0)
        moment = ceil(time.time() + entry.wait + entry.site.latency)
        wait = {"unix": str(moment), "date": formatdate(moment, usegmt=True)}.get(form, wait)
        headers = {"Retry-After": wait} if wait else {}
        return Reply(int(status), "No.", headers, fault="cut" if form == "cut" else None)
