"""A drawn project as Scrapy's settings and requests."""

import shutil
from urllib.parse import urlencode

from . import worker
from .draw import MAX_PAUSE, MAX_REFUSALS, OUTAGE_WAIT, TIMEOUT

MIN_DELAY, OWN_RATE = 0.6, 4
_HANDLERS = {
    "aiohttp": "scrapy.core.downloader.handlers._aiohttp.AiohttpDownloadHandler",
    "chromium": "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler",
}
_CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-gpu",
    "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.*",
]


def job(sites, folder, number, run):
    """What one process needs to crawl on stock Scrapy."""
    plan, project = sites.plan, sites.plan.project
    return {
        "errbacks": project.errbacks,
        "folder": folder,
        "name": f"worker{number}-run{run}",
        "open_files": 256 if project.broad else None,
        "pages": plan.pages,
        "requests": {key: _request(sites, key) for key in plan.pages},
        "settings": _settings(sites, folder, number, run),
        "spider": project.spider,
        "start": plan.start,
    }


def _request(sites, key):
    plan, project, page = sites.plan, sites.plan.project, sites.plan.page(key)
    host = plan.sites[key[0]].host
    old = "/was" if project.middleware == "rewrite" and page.marked else ""
    url = sites.url((key[0], old + key[1])).replace(host, host + "." * page.final_dot)
    meta = {"key": key, "playwright" if project.handler == "chromium" else "marked": page.marked}
    if project.proxy == "meta":
        meta["use_proxy"] = True
    if any("silent" in plan.page(hop).answers for hop in plan.chain(key)):
        meta["download_timeout"] = TIMEOUT  # elsewhere, a busy machine would trip it
    if project.middleware == "target":
        meta["robots_target_url"], url = url, f"{sites.api}/?{urlencode({'url': url})}"
    request = {"url": url, "method": page.method, "meta": meta, "headers": {}}
    if "bearer" in project.secrets:
        request["headers"]["Authorization"] = f"Bearer s3cret-bearer-{key[0]}-{page.login}"
    if "header" in project.secrets:
        request["headers"]["X-Api-Key"] = f"s3cret-header-{key[0]}"
    if "cookie" in project.secrets:
        request["cookies"] = {"session": f"s3cret-cookie-{key[0]}"}
    if "query" in project.secrets:
        request["url"] += f"{'&' if '?' in url else '?'}access_token=s3cret-query-{key[0]}"
    return request


def _settings(sites, folder, number, run):
    project = sites.plan.project
    agent = "OtherBot/1.0" if project.middleware == "agent" else project.agent
    if project.runs > 1 and run == 0:  # another spider of the project, which names no bot
        agent = "Scrapy/2"
    middlewares = {worker.Keys: 400}
    settings = {
        "AUTOTHROTTLE_ENABLED": project.autothrottle,
        "AUTOTHROTTLE_MAX_DELAY": 0.3,
        "AUTOTHROTTLE_START_DELAY": 0.1,
        "CONCURRENT_REQUESTS": project.total,
        "CONCURRENT_REQUESTS_PER_DOMAIN": project.per_host,
        "DOWNLOAD_DELAY": project.delay,
        "DOWNLOAD_TIMEOUT": 30,
        "DOWNLOADER_MIDDLEWARES": middlewares,
        "LOG_FORMAT": "%(asctime)s.%(msecs)03d [%(name)s] %(levelname)s: %(message)s",
        "REFERER_ENABLED": False,  # or Scrapy itself takes a key in a URL to other sites
        "REMOTE_CONTROL_ENABLED": False,
        "RETRY_ENABLED": project.retries != "off",
        "RETRY_HTTP_CODES": project.retry_codes,
        "ROBOTSTXT_OBEY": project.mode == "enforce",
        "SOAK_API": sites.api,
        "SOAK_PROXY": sites.proxy,
        "SOAK_PROXY_ALL": project.proxy == "all",
        "SOAK_SECRETS": project.secrets,
        "TELNETCONSOLE_ENABLED": False,
        "USER_AGENT": f"{agent} (worker {number}, run {run})",
    }
    if "default" in project.secrets:
        settings["DEFAULT_REQUEST_HEADERS"] = {"Accept": "*/*", "X-Customer": "s3cret-default"}
    if project.media:
        # Scrapy's workers would race to make it.
        (folder / "files/full").mkdir(parents=True, exist_ok=True)
        settings |= {"ITEM_PIPELINES": {worker.Files: 1}, "FILES_STORE": "files"}
    if project.mode == "observe":  # which the project's own requests cannot reach
        settings["CLOSESPIDER_PAGECOUNT"] = len(sites.plan.pages) + 1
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
        settings["DOWNLOAD_HANDLERS"] = dict.fromkeys(["http", "https"], _HANDLERS[project.handler])
    if project.handler == "chromium":
        options = {"executable_path": shutil.which("chromium"), "args": _CHROMIUM_ARGUMENTS}
        proxy = {"proxy": {"server": sites.proxy}} if project.proxy else {}
        settings["PLAYWRIGHT_LAUNCH_OPTIONS"] = options | proxy
    if project.reactor == "other" and project.handler == "aiohttp":
        settings["TWISTED_REACTOR_ENABLED"] = False
    elif project.reactor == "other":
        settings["TWISTED_REACTOR"] = "twisted.internet.pollreactor.PollReactor"
    if project.cache != "none":
        settings |= {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": f"{folder}/cache{number}"}
        settings["HTTPCACHE_POLICY"] = f"scrapy.extensions.httpcache.{project.cache}"
    if project.proxy:
        middlewares[worker.Proxy] = 150
        settings["SOAK_PROXY"] = sites.proxy.replace(
            "//", "//" if project.middleware.startswith("fetch") else "//me:s3cret-proxy@"
        )
    if project.middleware in worker.MIDDLEWARES:
        middlewares[worker.MIDDLEWARES[project.middleware]] = project.position
    return settings


def addon_settings(plan, folder):
    project, host = plan.project, plan.sites[1].host
    stores = {
        "memory": "memory://",
        "sqlite": f"sqlite:///{folder}/store.sqlite",
        "redis": f"unix://{folder}/redis.sock",
    }
    overrides = {
        "disallow": {"disallow": ["/o"]},
        "allow": {"allow": ["/a", "/t"], "reason": "the owner lets us fetch these"},
        "min_delay": {"host": host, "min_delay": MIN_DELAY},
    }
    limits = {
        "host": {"host": host, "rate": f"{OWN_RATE}/second"},
        "origin": {"rate": f"{OWN_RATE}/s", "per": "origin"},
        "key": {"rate": f"{OWN_RATE} per 1 second", "per": "header:Authorization"},
        "concurrency": {"host": host, "path": "/p", "concurrency": 1},
    }
    refetch = any(
        site.changing_rules or site.robots[0] == "rules" != site.robots[-1] for site in plan.sites
    )
    settings = {
        "ADDONS": {"scrapy_rfc9309.Addon": 100},
        "RFC9309_AUDIT_LOG": "audit.jsonl",
        "RFC9309_CACHE_TTL": refetch and 2,
        "RFC9309_LIMITS": project.limit and [limits[project.limit]],
        "RFC9309_MAX_PAUSE": MAX_PAUSE,
        "RFC9309_MAX_REFUSALS": MAX_REFUSALS,
        "RFC9309_MODE": project.mode == "observe" and "observe",
        "RFC9309_OVERRIDES": project.override and [overrides[project.override]],
        "RFC9309_PURPOSE": project.purpose and [project.purpose],
        "RFC9309_SCOPE": project.scope,
        "RFC9309_STORE": stores.get(project.store),
        "RFC9309_UNREACHABLE_TTL": plan.has_outage and 1,
        "RFC9309_UNREACHABLE_WAIT": OUTAGE_WAIT,
    }
    return {name: value for name, value in settings.items() if value}
