"""What a seed stands for: a project and its sites. The interleaving is the machine's."""

from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from random import Random

MAX_PAUSE, MAX_REFUSALS, TIMEOUT = 60, 3, 4
DAY = 86400

FAULTS = ["500", "502", "503", "reset", "cut"]
REFUSALS = ["429 1", "429 1", "429 2", "503 1", "429"]  # a status and its Retry-After
UNTIDY_REFUSALS = ["403 1", "429 1s", "429 0", "429 1 cut", "429 1 unix", "429 1 date"]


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
    proxy: bool = False
    middleware: str = "none"
    position: int = 543
    scope: str = "origin"
    purpose: str = ""
    workers: int = 1
    stops: int = 0
    total: int = 16
    per_host: int = 2
    #: Whether sites announce quotas, and refuse in untidy ways.
    quotas: bool = True

    @property
    def persistent(self):
        return self.scheduler != "memory"

    def scope_of(self, site):
        domain = site.host.partition(".")[2]
        return {"origin": site.number, "host": site.host, "domain": domain}[self.scope]


@dataclass
class Page:
    #: The answers in turn, of which the last repeats.
    answers: list = field(default_factory=lambda: ["ok"])
    #: What "redirect" leads to, what the spider follows, and what a browser loads.
    target: tuple | None = None
    links: list = field(default_factory=list)
    images: list = field(default_factory=list)
    #: It is rendered, or fetched by a middleware, in a project that does so for some pages.
    marked: bool = True


@dataclass
class SitePlan:
    """A path's first letter says who may have it: see `sites.py`."""

    number: int
    host: str
    robots: list = field(default_factory=lambda: ["rules"])
    changing_rules: bool = False
    crawl_delay: float = 0
    latency: float = 0.03
    #: So many pages in so many seconds, and the headers that announce it.
    limit: tuple | None = None
    reserves: str = ""
    pages: dict = field(default_factory=dict)
    #: Nothing about it calls for a wait.
    healthy: bool = False


@dataclass
class Plan:
    project: Project
    sites: list
    #: Pages, each as its site's number and its path.
    start: list
    #: For each stop, the requests that the sites receive first, and the seconds after those.
    stops: list = field(default_factory=list)
    #: Seconds without a request after which the crawl counts as hung.
    patience: float = MAX_PAUSE

    def page(self, key):
        return self.sites[key[0]].pages[key[1]]


def draw(seed, origins=None, pages=None, **fixed):
    """`origins` asks for a broad crawl of faulty sites, stopped and resumed."""
    chance = Random(seed)
    if origins:
        broad = {"scheduler": "jobdir", "workers": 1, "stops": 3, "total": 32, "middleware": "none"}
        fixed = broad | {"handler": "twisted", "autothrottle": False, "spider": "plain"} | fixed
    project = _project(chance, fixed)
    sites = []
    rendering = project.handler == "chromium"  # which costs far more a page
    for number in range(origins or chance.randint(2, 2 if rendering else 4)):
        domain = number // 2 if origins else chance.randrange(2)
        host = f"{chance.choice(['www', 'www', 'img'])}.shop{domain}.test"
        sites.append(_site(chance, project, SitePlan(number, host)))
    start = []
    for site in sites:
        trouble = chance.choice([0, 0.15, 0.4])
        for _ in range(pages or chance.randint(3, 3 if rendering else 7)):
            start.append(_page(chance, project, sites, site, trouble))
    if chance.random() < 0.5:
        chance.shuffle(start)
    if chance.random() < 0.85:
        pages = {f"/p{number}": Page(marked=not rendering) for number in range(4)}
        sites.append(SitePlan(len(sites), "www.healthy.test", pages=pages, healthy=True))
        start += [(sites[-1].number, path) for path in pages]
    most = len(start) // (project.stops + 1)
    stops = [(chance.randint(1, most), chance.choice([0, 0.3])) for _ in range(project.stops)]
    return Plan(project, sites, start, stops)


def _project(chance, fixed):
    pick = chance.choice
    project = Project(
        scheduler=pick(["memory", "jobdir", "redis"]),
        queue=pick(["default", "default", "plain"]),
        store=pick(["default", "default", "memory", "sqlite", "redis", "redis"]),
        handler=pick(["twisted"] * 7 + ["aiohttp"] * 4 + ["chromium"]),
        reactor=pick(["asyncio", "asyncio", "other"]),
        cache=pick(["none", "none", "none", "DummyPolicy", "RFC2616Policy"]),
        autothrottle=chance.random() < 0.2,
        delay=pick([0, 0, 0, 0.1]),
        proxy=chance.random() < 0.25,
        middleware=pick(["none"] * 3 + ["fetch", "fetch-some", "rewrite", "api", "agent"]),
        position=pick([200, 543, 950]),
        scope=pick(["origin", "origin", "host", "domain"]),
        purpose=pick(["", "", "ai-train", "search"]),
        workers=pick([1, 1, 1, 2, 2, 3]),
        stops=pick([0, 0, 1, 2]),
        total=pick([1, 2, 4, 16]),
        per_host=pick([1, 2, 8]),
        spider=pick(["plain", "plain", "redis", "redis", "inline"]),
    )
    project = replace(project, **fixed)
    if project.handler == "aiohttp" and not find_spec("scrapy.core.downloader.handlers._aiohttp"):
        project.handler = "twisted"
    if project.handler == "chromium":
        project.reactor, project.workers = "asyncio", 1
        if project.middleware in ("fetch", "fetch-some", "api"):
            project.middleware = "none"
    if project.spider == "redis" and project.scheduler != "redis":
        project.spider = "plain"
    if not project.persistent or project.spider == "inline":  # a stop would lose requests
        project.stops = 0
    return project


def _site(chance, project, site):
    pick = chance.choice
    if chance.random() < 0.45:
        site.robots = pick(
            [
                ["404"],
                ["403"],
                ["503"],
                ["moved"],
                ["slow"],
                [pick(FAULTS), "rules"],
                [pick(FAULTS), "500", "reset", "rules"],
                [pick(REFUSALS), "rules"],
                ["rules", pick(FAULTS), "500", "503", "rules"],
            ]
        )
    site.changing_rules = chance.random() < 0.15 and project.workers == 1
    site.crawl_delay = pick([0, 0, 0, 0.6])
    site.latency = pick([0, 0.03, 0.1])
    site.reserves = pick(["", "", "", "robots.txt", "tdmrep.json", "tdmrep.json"])
    announced = pick(["", "RateLimit", "RateLimit-", "X-RateLimit-"])
    limit = pick([None] * 7 + [(3, 2), (3, 2), (2, 1), (4, 2), (3, DAY)])
    site.limit = limit and (*limit, announced if project.quotas else "")
    return site


def _page(chance, project, sites, site, trouble, depth=0):
    pick, page = chance.choice, Page(marked=chance.random() < 0.7)
    path = f"/{pick('ppppppxxabth')}{len(site.pages)}"
    site.pages[path] = page
    untidy = pick(UNTIDY_REFUSALS)
    refusal = pick([*REFUSALS, *[untidy if project.quotas else "429 1"] * 3])
    rendered = project.handler == "chromium" and page.marked
    if chance.random() < (max(trouble, 0.4) if rendered else trouble):
        # Chromium waits out its time-out for a document that is cut short.
        fault = pick(FAULTS[:-1] if rendered else [*FAULTS, *FAULTS, "silent"])
        passing = [[refusal], [refusal], [refusal], [fault], [fault, refusal], [refusal, fault]]
        lasting = [["404"], ["403"], ["500"], ["429"]]
        page.answers = [*pick(passing), "ok"] if chance.random() < 0.85 else pick(lasting)
    if page.answers[-1] != "ok" or depth > 1:
        return site.number, path
    if (kind := chance.random()) < 0.15:
        page.answers[-1] = pick(["redirect", "redirect", "redirect 1"])
        page.target = _page(chance, project, sites, pick([site, pick(sites)]), trouble, 2)
    elif kind < (0.7 if project.spider == "inline" else 0.3):
        page.links = [_page(chance, project, sites, pick(sites), trouble, depth + 1)]
    elif project.handler == "chromium":
        for letter in "px":
            other = pick(sites)
            image = f"/{letter}{len(other.pages)}.png"
            other.pages[image] = Page([pick(["ok", "ok", "ok", "429 1"]), "ok"])
            page.images.append((other.number, image))
    return site.number, path
