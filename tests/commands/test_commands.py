"""`scrapy robots check` and `selftest`, and Scrapy's own commands."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from scrapy_rfc9309.testing import Reply

from ..support import PRIVATE, free_port, make_project, need, refusal, scrapy_command


def check(*arguments, **options):
    return scrapy_command(".", "robots", "check", *arguments, **options)


@pytest.mark.parametrize(
    ("robots", "path", "code", "words"),
    [
        (PRIVATE + "Crawl-delay: 60", "/public", 0, "Crawl-delay 60 s"),
        (PRIVATE, "/private", 3, "Disallow: /private (line 2); group *"),
        (Reply(403), "/private", 0, "answered 403"),
        (refusal(500, 503), "/", 4, "answered 503"),
    ],
)
def test_check_fetches_only_robots_txt(site, robots, path, code, words):
    shop = site(robots)
    done = check(shop.url(path), shop.url(f"{path}?2"))
    assert done.returncode == code and words in done.stdout
    assert [hit.path for hit in shop.hits] == ["/robots.txt"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_check_reads_lists_and_files_as_people_save_them(encoding):
    rules = "User-agent: a\r\nCrawl-delay: 5\r\nUser-agent: b\r\n Disallow: /café \r\n"
    Path("robots.txt").write_bytes(rules.encode(encoding))
    urls = " https://example.com/café \r\n\r\nhttps://joe:hunter2@example.com/tea\r\n"
    done = check(
        "--file", "robots.txt", "--agent", "a", "--format", "json", input=urls.encode(encoding)
    )
    first, second = json.loads(done.stdout)
    assert (first["allowed"], first["line"], first["crawl_delay"]) == (False, 4, 5)
    assert (second["url"], second["allowed"], second["rule"]) == (
        "https://example.com/tea",
        True,
        None,
    )
    (trap,) = first["traps"]
    assert trap["line"] == 2 and "'a' and 'b' are in one group" in trap["message"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "expected check, report or selftest"),
        (["check"], "needs URLs"),
        (["check", "example.com"], "is not a URL"),
        (["check", "http://h/", "--file", "missing"], "cannot be read"),
        (["check", "http://h/", "--format", "html"], "invalid choice: 'html'"),
        (["check", "--spider", "nobody"], "there is no spider"),
        (["check", "--agnet", "a"], "unrecognized arguments: --agnet"),
        (["report", "log", "--agent", "a"], "unrecognized arguments: --agent"),
    ],
)
def test_usage_errors(arguments, message):
    done = scrapy_command(".", "robots", *arguments)
    assert done.returncode == 2 and message in done.stderr


WRITES_EVERYWHERE = """
FEEDS = {"wrote-feed.json": {"format": "json"}}
JOBDIR, LOG_FILE = "wrote-job", "wrote.log"
HTTPCACHE_ENABLED = True
RFC9309_STORE, RFC9309_AUDIT_LOG = "sqlite:///wrote.db", "wrote.jsonl"
ITEM_PIPELINES = EXTENSIONS = {"shop_spiders.Writer": 1}
DOWNLOADER_MIDDLEWARES = {"shop_spiders.Proxied": 100}
DOWNLOAD_DELAY, CONCURRENT_REQUESTS_PER_DOMAIN, AUTOTHROTTLE_ENABLED = 5, 1, True
"""
COMPONENTS = """
class Writer:
    def __init__(self):
        open("wrote-component", "w").close()

class Proxied:
    def process_request(self, request):
        request.meta["proxy"] = {proxy!r}
"""


def written():
    return [path for path in Path().iterdir() if path.name.startswith(("wrote", ".scrapy"))]


def test_check_takes_a_spiders_agent_overrides_and_start_urls(site, tmp_path):
    shop = site("User-agent: NewsBot\nDisallow: /\n")
    spider = f"""
class News(scrapy.Spider):
    name, robots_agent = "news", "NewsBot"
    custom_settings = {{"RFC9309_OVERRIDES": [{{"allow": ["/ok"], "reason": "contract"}}]}}
    start_urls = {[shop.url("/ok"), shop.url("/no")]}
"""
    make_project(tmp_path, WRITES_EVERYWHERE, COMPONENTS.format(proxy=None) + spider)
    done = check("--spider", "news", "--format", "json")
    verdicts = [(each["allowed"], each["reason"]) for each in json.loads(done.stdout)]
    assert verdicts == [(True, "contract"), (False, None)] and not shop.pages and not written()


def test_selftest_writes_nothing_and_contacts_only_its_own_sites(site, tmp_path):
    proxy = site()
    elsewhere = f"SCHEDULER = 'scrapy_redis.scheduler.Scheduler'\nREDIS_URL = 'redis://127.0.0.1:{free_port()}'"
    make_project(tmp_path, WRITES_EVERYWHERE + elsewhere, COMPONENTS.format(proxy=proxy.url("")))
    done = scrapy_command(".", "robots", "selftest")
    assert done.returncode == 0 and "8 passed, 0 failed" in done.stdout
    assert not proxy.hits and not written()


@pytest.mark.parametrize(("addons", "code"), [("", 0), ("ADDONS = {}\nROBOTSTXT_OBEY = True", 1)])
def test_selftest_judges_the_project_and_its_browser(tmp_path, addons, code):
    browser = f"""
DOWNLOAD_HANDLERS = {{"http": "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"}}
PLAYWRIGHT_LAUNCH_OPTIONS = {{"executable_path": {need("chromium")!r}}}
"""
    make_project(tmp_path, browser + addons)
    done = scrapy_command(".", "robots", "selftest")
    failed = {line.split()[0] for line in done.stdout.splitlines() if "FAILED" in line}
    assert done.returncode == code
    assert failed >= {"403", "500", "time-out", "Retry-After", "browser"} if code else not failed


@pytest.mark.parametrize(
    ("settings", "code", "words"),
    [
        ("", 0, "1 passed, 0 failed\nROBOTSTXT_OBEY is False"),
        ("RFC9309_MAX_REFUSALS = 0", 0, "1 passed, 0 failed"),
        ("ADDONS = {}", 1, "0 passed, 1 failed"),
    ],
)
def test_selftest_tests_the_throttle_alone_if_robots_txt_is_off(tmp_path, settings, code, words):
    make_project(tmp_path, f"ROBOTSTXT_OBEY = False\n{settings}")
    done = scrapy_command(".", "robots", "selftest")
    assert done.returncode == code and words in done.stdout
    assert ("ADDONS" in done.stdout) == bool(code)


def test_a_bad_setting_fails_selftest_with_its_message(tmp_path):
    make_project(tmp_path, "RFC9309_MAX_SIZE = 1")
    done = scrapy_command(".", "robots", "selftest")
    assert done.returncode == 1 and "RFC9309_MAX_SIZE is 1" in done.stderr


SPIDER = '''
class Shop(scrapy.Spider):
    name = "shop"

    def parse(self, response):
        """
        @url {url}
        @returns items 1 1
        """
        yield {{"body": response.text}}
'''


@pytest.mark.parametrize(
    "command",
    [["fetch"], ["shell", "-c", "response and response.text"], ["parse", "--spider", "shop"]],
    ids=lambda command: command[0],
)
def test_scrapys_commands_fetch_or_say_why_not_without_waiting(site, tmp_path, command):
    shop, down = site(PRIVATE, {"/": "the page"}), site(Reply(503))
    make_project(tmp_path, "RETRY_TIMES = 0", SPIDER.format(url=""))
    run = lambda url: scrapy_command(".", *command, "--nolog", url)  # noqa: E731
    assert "the page" in run(shop.url()).stdout
    assert "'Disallow: /private', line 2" in run(shop.url("/private")).stderr
    assert "robots.txt answered 503" in run(down.url()).stderr
    assert shop.paths == {"/"} and not down.pages


def test_scrapy_check_runs_contracts_through_the_gate(site, tmp_path):
    shop = site(PRIVATE)
    make_project(tmp_path, spider=SPIDER.format(url=shop.url()))
    assert scrapy_command(".", "check").returncode == 0
    assert [hit.path for hit in shop.hits] == ["/robots.txt", "/"]


def test_only_a_report_imports_jinja2():
    modules = ["components", *(f"_commands.{name}" for name in ("check", "control", "selftest"))]
    code = "".join(f"import scrapy_rfc9309.{name}\n" for name in modules)
    code += "import sys; print('jinja2' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
