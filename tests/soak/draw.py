"""What a seed stands for: a project and its sites. The interleaving is the machine's.

A path's first letter says what the page is. The rules forbid /x, /c: and one of /a and /b.
tdmrep.json may reserve /t, and /h reserves itself. The project may disallow /o. /s is a search,
/f a media file, /i an image that a browser loads, and /p a plain page.
"""

from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from random import Random

from .quotas import DAY, FALSE_HEADERS, STYLES, Quota

MAX_PAUSE, MAX_REFUSALS, OUTAGE_WAIT, TIMEOUT = 60, 2, 4, 2

FAULTS = ["500", "502", "503", "503", "522", "reset", "cut"]
REFUSALS = ["429 1", "429 1", "429 2", "503 1", "429"]  # a status and its Retry-After
UNTIDY = ["403 1", "502 1", "408 1", "429 1s", "429 0", "429 1 cut", "429 1 unix", "429 1 date"]
CHALLENGES = ["challenge 202", "challenge 403", "challenge 429"]
#: Where a project keeps a secret. The first four are each for one site, and the rest for all.
PLACES = ["bearer", "header", "cookie", "query", "default", "addedheader", "addedquery"]
BOT, BROWSER = "ExampleBot/1.0", "Mozilla/5.0 Chrome/126.0 Safari/537.36"
#: The middlewares that fetch a page themselves or through an API.
DETOURS = ("fetch", "fetch-some", "api", "target")


@dataclass
class Project:
    scheduler: str = "memory"
    #: "redis" takes its start URLs from Redis. "inline" downloads links in its callback.
    spider: str = "plain"
    queue: str = "default"
    store: str = "default"
    handler: str = "twisted"
    reactor: str = "asyncio"
    cache: str = "none"
    autothrottle: bool = False
    delay: float = 0
    #: A middleware sets it on "all" requests, or on those with a "meta" key of the project's.
    proxy: str = ""
    middleware: str = "none"
    position: int = 543
    agent: str = BOT
    secrets: tuple = ()
    media: bool = False
    errbacks: bool = True
    retries: str = "default"
    #: "throttle" turns ROBOTSTXT_OBEY off, and "observe" is a trial run of such a project.
    mode: str = "enforce"
    scope: str = "origin"
    purpose: str = ""
    override: str = ""
    limit: str = ""
    workers: int = 1
    #: Two runs in a row each take half of the start URLs.
    runs: int = 1
    stops: int = 0
    total: int = 16
    per_host: int = 2
    #: So many origins with a Crawl-delay, crawled under a low limit on open files.
    broad: int = 0

    @property
    def persistent(self):
        return self.scheduler != "memory"

    @property
    def alone(self):
        return self.workers == self.runs == 1 and not self.stops

    @property
    def tries(self):
        return 1 if self.retries == "off" else 3

    @property
    def retry_codes(self):
        return [500, 502, 503, 504, 522, 524, 408, 429] + [403] * (self.retries == "403 too")

    def scope_of(self, site):
        domain = site.host.partition(".")[2]
        return {"origin": site.number, "host": site.host, "domain": domain}[self.scope]


@dataclass
class Page:
    #: The answers in turn, of which the last repeats.
    answers: list = field(default_factory=lambda: ["ok"])
    #: What "redirect" leads to, what the spider follows or stores, and what a browser loads.
    target: tuple | None = None
    links: list = field(default_factory=list)
    files: list = field(default_factory=list)
    images: list = field(default_factory=list)
    #: It is rendered, or fetched by a middleware, in a project that does so for some pages.
    marked: bool = True
    method: str = "GET"
    #: Which of the project's two bearer tokens for the site it is asked with.
    login: int = 0
    final_dot: bool = False
    latency: float = 0


@dataclass
class SitePlan:
    number: int
    host: str
    tls: bool = False
    robots: list = field(default_factory=lambda: ["rules"])
    #: How robots.txt addresses the crawler: by its "token", by its whole "header", or as "*".
    wording: str = "*"
    changing_rules: bool = False
    crawl_delay: float = 0
    latency: float = 0.03
    quota: Quota | None = None
    #: It has no quota, and sends these of FALSE_HEADERS all the same.
    false_headers: str = ""
    reserves: str = ""
    #: What it answers to everything for two seconds, after three pages.
    wall: str = ""
    #: Its port is closed when the crawl begins.
    closed: bool = False
    pages: dict = field(default_factory=dict)
    #: Nothing about it calls for a wait.
    healthy: bool = False
    #: The project never asks it for anything. Images and redirects of robots.txt lead there.
    stranger: bool = False

    def add(self, letter, page=None):
        path = f"/{'c%3A' if letter == 'c' else letter}/{len(self.pages)}"
        self.pages[path] = page or Page(marked=False)
        return self.number, path


@dataclass
class Plan:
    project: Project
    sites: list = field(default_factory=list)
    #: Pages, each as its site's number and its path.
    start: list = field(default_factory=list)
    #: For each stop, the requests that the sites receive first, and the seconds after those.
    stops: list = field(default_factory=list)
    #: Seconds without a request after which the crawl counts as hung.
    patience: float = 30

    def add(self, host, **traits):
        self.sites.append(SitePlan(len(self.sites), host, **traits))
        return self.sites[-1]

    def page(self, key):
        return self.sites[key[0]].pages[key[1]]

    def chain(self, key):
        """The page and the target of its redirect."""
        return [key, *filter(None, [self.page(key).target])]

    @property
    def has_outage(self):
        return any(len(site.robots) > 1 or site.robots == ["503"] for site in self.sites)

    @property
    def pages(self):
        return {(s.number, path): page for s in self.sites for path, page in s.pages.items()}


def draw(seed, **fixed):
    chance = Random(seed)
    project = _consistent(replace(_project(chance), **fixed))
    plan = Plan(project)
    plan.add("cdn.stranger.test", stranger=True)
    if project.broad:
        for number in range(project.broad):
            site = plan.add(f"www.shop{number}.test", crawl_delay=4, latency=0)
            plan.start += [site.add("p"), site.add("p")]
    elif chance.random() < 0.12:
        _bad_day(chance, plan)
    else:
        _ordinary_day(chance, plan)
    most = len(plan.start) // (project.stops + 1) + 1
    plan.stops = [(chance.randint(1, most), chance.choice([0, 0.3])) for _ in range(project.stops)]
    return plan


def _project(chance):
    pick = chance.choice
    middlewares = [*DETOURS, "rewrite", "agent", "sign", "translate"]
    return Project(
        scheduler=pick(["memory", "memory", "memory", "jobdir", "jobdir", "redis"]),
        spider=pick(["plain", "plain", "redis", "redis", "inline"]),
        queue=pick(["default", "default", "plain"]),
        store=pick(["default", "default", "default", "memory", "sqlite", "redis"]),
        handler=pick(["twisted"] * 9 + ["aiohttp"] * 4 + ["chromium"]),
        reactor=pick(["asyncio", "asyncio", "other"]),
        cache=pick(["none"] * 5 + ["DummyPolicy", "DummyPolicy", "RFC2616Policy"]),
        autothrottle=chance.random() < 0.2,
        delay=pick([0, 0, 0, 0.1]),
        proxy=pick([""] * 8 + ["all", "meta"]),
        middleware=pick(["none"] * 8 + middlewares),
        position=pick([200, 543, 950]),
        agent=pick([BOT, BOT, BOT, "Acme Crawler/1.0", BROWSER]),
        secrets=tuple(place for place in PLACES if chance.random() < 0.25),
        media=chance.random() < 0.25,
        errbacks=chance.random() < 0.7,
        retries=pick(["default"] * 4 + ["off", "403 too"]),
        mode=pick(["enforce"] * 10 + ["throttle", "observe"]),
        scope=pick(["origin", "origin", "host", "domain"]),
        purpose=pick(["", "", "ai-train", "search"]),
        override=pick(["", "", "disallow", "disallow", "allow", "min_delay"]),
        limit=pick([""] * 6 + ["host", "origin", "key", "concurrency"]),
        workers=pick([1] * 6 + [2, 2, 3]),
        runs=pick([1, 1, 1, 2]),
        stops=pick([0, 0, 1, 1, 2]),
        total=pick([1, 2, 4, 16, 16]),
        per_host=pick([1, 2, 8]),
        broad=pick([0] * 39 + [160]),
    )


def _consistent(project):
    """Leave out what no real project could combine, or what would cost too much."""
    if project.broad:
        kept = {name: getattr(project, name) for name in ("broad", "store", "queue", "stops")}
        return Project(scheduler="jobdir", **kept)
    if project.handler == "aiohttp" and not find_spec("scrapy.core.downloader.handlers._aiohttp"):
        project.handler = "twisted"
    if project.handler == "chromium":
        project.reactor, project.workers, project.runs = "asyncio", 1, 1
        project.proxy = project.proxy and "all"
        if project.middleware in (*DETOURS, "translate"):  # which sees a page only once rendered
            project.middleware = "none"
    if project.middleware in DETOURS:
        project.limit, project.media = "", False
        project.secrets = project.secrets if project.middleware == "target" else ()
    if project.middleware in ("api", "target"):
        project.proxy = ""
    if project.middleware == "translate":  # the cache and the retries would see the 403 first
        project.cache, project.retries = "none", project.retries.replace("403 too", "default")
    if project.middleware == "sign":  # so that requests are past it when a pause begins
        project.delay, project.total, project.per_host = 0.2, 16, 8
    if project.middleware == "agent":
        project.agent = BOT
    if project.limit == "key":
        project.secrets = tuple(sorted({"bearer", *project.secrets}))
    if project.spider == "redis" and (project.scheduler != "redis" or project.runs > 1):
        project.spider = "plain"
    if project.spider == "inline":
        project.media, project.errbacks = False, True
    if project.mode == "observe":
        project.workers, project.runs, project.stops = 1, 1, 0
    # Without a queue that keeps every request, a stop loses some in stock Scrapy too.
    if not project.persistent or project.spider == "inline" or project.runs > 1:
        project.stops = 0
    return project


def _bad_day(chance, plan):
    """One thing goes wrong everywhere, so that most pages are lost."""
    trouble = chance.choice([f"429 {DAY}", f"429 {DAY}", "reset", "403", "robots", *CHALLENGES])
    for number in range(2):
        site = plan.add(f"www.shop{number}.test", robots=["503" if trouble == "robots" else "404"])
        answer = "ok" if trouble == "robots" else trouble
        plan.start += [site.add("p", Page([answer], marked=False)) for _ in range(3)]
    if chance.random() < 0.6:
        plan.start.append(plan.add("www.healthy.test", healthy=True).add("p"))


def _ordinary_day(chance, plan):
    project, pick = plan.project, chance.choice
    few = project.handler == "chromium"  # which costs far more a page
    sites = [_site(chance, plan) for _ in range(2 if few else chance.randint(2, 3))]
    for site in sites:
        trouble = pick([0, 0.15, 0.4]) * (not site.quota)
        for _ in range(2 if few else 7 if site.quota else chance.randint(3, 5)):
            plan.start.append(_page(chance, plan, sites, site, trouble))
    if project.media:
        cdn = plan.add("files.media.test", crawl_delay=pick([0, 0.6, 0.6]))
        for _ in range(2):
            answers = [[pick(["ok"] * 30 + [*REFUSALS, f"429 {DAY}"]), "ok"] for _ in range(4)]
            files = [cdn.add("f", Page(each, marked=False)) for each in answers]
            plan.start.insert(0, pick(sites).add("p", Page(files=files, marked=False)))
    if project.middleware == "sign":
        slow = plan.add("www.signed.test")
        plan.start += [slow.add("p", Page(["429 7", "ok"], marked=False))]
        plan.start += [slow.add("p") for _ in range(3)]
    if chance.random() < 0.5:
        chance.shuffle(plan.start)
    direct = not project.proxy and project.middleware not in DETOURS
    if chance.random() < 0.25 and direct and not plan.has_outage:
        site, slow = plan.add("www.restarting.test", closed=True), plan.add("www.slow.test")
        later = Page(links=[site.add("p"), site.add("p")], latency=3, marked=False)
        plan.start[:0] = site.add("p"), slow.add("p", later)
    if chance.random() < 0.15 and project.alone and not (project.delay or project.limit):
        site = plan.add("www.walled.test", wall=pick(["403", "522", "502"]), latency=0)
        plan.start += [site.add("p") for _ in range(80)]
    healthy = plan.add("www.healthy.test", healthy=True)
    plan.start += [healthy.add("p") for _ in range(3)]


def _site(chance, plan):
    project, pick = plan.project, chance.choice
    site = plan.add(f"{pick(['www', 'www', 'img'])}.shop{chance.randrange(2)}.test")
    site.tls = chance.random() < 0.25 and not (
        project.proxy or project.middleware in DETOURS or project.handler == "chromium"
    )
    robots = [["404"], ["403"], ["503"], ["moved"], ["away"], ["away"], ["refresh"], ["slow"]]
    robots += [[pick(FAULTS), "rules"], [pick(REFUSALS), "rules"]]
    robots += [[pick(FAULTS), "500", "reset", "rules"], ["rules", pick(FAULTS), "503", "rules"]]
    robots += [[pick(CHALLENGES), "rules"]] * 2 * (project.tries > 1)
    robots += [["rules", pick(CHALLENGES)]] * project.alone
    robots += [["403", "rules"]] * 6 * (project.retries == "403 too")
    robots += [["firewall"]] * 6 * (project.runs > 1)
    site.robots = pick(robots) if chance.random() < 0.6 else ["rules"]
    if project.agent == BOT and project.runs == 1:
        site.wording = pick(["token", "token", "token", "header", "*"])
    site.changing_rules = chance.random() < 0.15 and project.workers == 1
    site.crawl_delay, site.latency = pick([0, 0, 0.6]), pick([0, 0.03, 0.1])
    site.reserves = pick(["", "", "", "robots.txt", "tdmrep.json", "tdmrep.json"])
    if (kind := chance.random()) < 0.15:
        site.false_headers = pick(list(FALSE_HEADERS))
    elif kind < 0.45:
        by = pick(["all", "all", "route", *["key"] * 3 * ("bearer" in project.secrets)])
        size = pick([(2, 1), (3, 2), (3, DAY)] if by == "all" else [(2, 1), (2, DAY), (2, DAY)])
        style = pick(["", *STYLES]) if by == "all" else "unix"
        site.quota, site.crawl_delay = Quota(*size, by, style, chance.random() < 0.5), 0
    return site


def _page(chance, plan, sites, site, trouble, depth=0):
    project, pick = plan.project, chance.choice
    page = Page(marked=chance.random() < 0.7, login=int(len(site.pages) > 3))
    by_route = site.quota and site.quota.by == "route" and len(site.pages) < 4
    key = site.add("s" if by_route else "p" if site.quota else pick("ppppppsxabcoth"), page)
    rendered = project.handler == "chromium" and page.marked
    plain = site.robots == ["rules"] and not site.changing_rules and not rendered
    page.final_dot = plain and project.middleware not in DETOURS and chance.random() < 0.15
    if chance.random() < (max(trouble, 0.3) if rendered else trouble):
        refusal = "denied" if project.middleware == "translate" else pick([*REFUSALS, *UNTIDY])
        # Chromium itself repeats after a 408 or a reset, and hangs on a document that is cut short.
        refusal = refusal.replace("408", "502") if rendered else refusal
        fault = pick(FAULTS[:-2] if rendered else [*FAULTS, "reset", "silent"])
        passing = [[refusal], [refusal], [refusal], [fault], [fault, refusal], [refusal, fault]]
        lasting = ["404", "403", "403", "500", "503", "429", f"429 {DAY}", *CHALLENGES]
        page.answers = [*pick(passing), "ok"] if chance.random() < 0.75 else [pick(lasting)]
    if depth > 1:
        return key
    if (kind := chance.random()) < 0.2 and not rendered:
        page.method, page.answers = "POST", pick([page.answers, page.answers, ["503"]])
    elif rendered:
        for letter, other in (("i", plan.sites[0]), (pick("ix"), pick(sites))):
            answers = [pick(["ok", "ok", "ok", "429 1"]), "ok"]
            page.images.append(other.add(letter, Page(answers)))
    if page.answers[-1] != "ok" or page.method == "POST":
        return key
    if 0.2 <= kind < 0.32 and project.middleware != "target":
        page.answers[-1] = pick(["redirect", "redirect", "redirect 1"])
        page.target = _page(chance, plan, sites, pick([site, pick(sites)]), trouble, 2)
    elif kind > (0.5 if project.spider == "inline" else 0.85):
        page.links = [_page(chance, plan, sites, pick(sites), trouble, depth + 1)]
    return key
