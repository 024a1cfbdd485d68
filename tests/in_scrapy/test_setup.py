"""Settings, installation, and the loops that a crawl can run on."""

import shutil
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest
from scrapy.settings import default_settings

import scrapy_rfc9309.components
from scrapy_rfc9309.testing import Reply

from ..support import CLOSED, PRIVATE, ROOT, assert_quiet, crawl, pages, refusal, until


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("RFC9309_CACHE_TTL", "soon", "'soon'; expected seconds"),
        ("RFC9309_CACHE_TTL", "nan", "'nan'; expected seconds"),
        ("RFC9309_UNREACHABLE_TTL", 0, "more than 0"),
        ("RFC9309_MAX_PAUSE", -1, "-1; expected seconds"),
        ("RFC9309_MAX_SIZE", "1000", "512000 or more"),
        ("RFC9309_MAX_REFUSALS", 1.5, "whole number"),
        ("RFC9309_MAX_PAUS", 1, "did you mean 'RFC9309_MAX_PAUSE'"),
        ("RFC9309_STORE", "mysql://joe:hunter2@db/", "'mysql://db/'; expected memory://"),
        ("RFC9309_PAGE_DIRECTIVES", "nofolow", "'nofollow' and 'noindex'"),
        ("RFC9309_AUDIT_LOG", "%(nope)s.jsonl", "in place of %(nope)s"),
        ("RFC9309_OVERRIDES", "[{", "expected a JSON list"),
        ("ROBOTSTXT_USER_AGENT", 7, "product token"),
        ("RFC9309_FETCH_META", "proxy=http://joe:hunter2@h", "a dict of meta keys"),
        ("RFC9309_MODE", "obsrve", "did you mean 'observe'"),
        ("RFC9309_PURPOSE", "ai-training", "did you mean 'ai-train'"),
        ("RFC9309_SCOPE", "site", "origin, host, domain"),
        ("RFC9309_QUOTA_HEADERS", "maybe", "True or False"),
        ("ROBOTSTXT_OBEY", "maybe", "True or False"),
    ],
)
def test_a_bad_setting_stops_the_crawl_at_start(site, caplog, name, value, message):
    shop = site()
    with pytest.raises(ValueError) as error:
        crawl([shop.url()], **{name: value})
    assert name in str(error.value) and message in str(error.value)
    assert message in caplog.text and "hunter2" not in caplog.text and not shop.hits


def test_every_setting_works_as_a_string(site):
    shop = site(PRIVATE)
    numbers = {"CACHE_TTL": "1.5", "MAX_SIZE": "600000", "MAX_REFUSALS": "0", "MAX_PAUSE": "9"}
    others = {"OVERRIDES": '[{"disallow": ["/cart"]}]', "PAGE_DIRECTIVES": "nofollow,noindex"}
    settings = {f"RFC9309_{name}": value for name, value in (numbers | others).items()}
    crawl([shop.url("/cart"), shop.url()], **settings)
    assert shop.paths == {"/"}


@pytest.mark.parametrize(
    "settings",
    [
        {
            "ADDONS": {},
            "DOWNLOADER_MIDDLEWARES": {"scrapy_rfc9309.components.RobotsMiddleware": 560},
        },
        {"ADDONS": {}, "EXTENSIONS": {"scrapy_rfc9309.components.ThrottleExtension": 0}},
        {"EXTENSIONS": {"scrapy_rfc9309.components.ThrottleExtension": None}},
        {"DOWNLOADER_MIDDLEWARES": {scrapy_rfc9309.components.RobotsMiddleware: None}},
    ],
)
def test_a_partial_set_up_names_the_add_on(site, settings):
    with pytest.raises(ValueError, match=r"scrapy_rfc9309\.Addon"):
        crawl([site().url()], **settings)


def test_the_users_position_is_kept_and_works(site):
    shop = site("User-agent: ExampleBot\nDisallow: /private", {"*": [refusal(0.1)] * 3 + ["ok"]})
    placed = {
        "scrapy_rfc9309.components.RobotsMiddleware": 10,
        "scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware": 20,
    }
    outcome = crawl([shop.url(), shop.url("/private")], DOWNLOADER_MIDDLEWARES=placed)
    names = [
        type(each).__name__ for each in outcome.crawler.engine.downloader.middleware.middlewares
    ]
    assert names[0] == "RobotsMiddleware" and "RobotsTxtMiddleware" not in names
    assert outcome.fetched == [shop.url()] and len(shop.robots_hits) == 1


def test_obey_false_turns_off_robots_txt_but_not_the_throttle(site, caplog):
    shop = site(CLOSED, {"*": [refusal(0.6), "ok"]})
    assert crawl([shop.url()], ROBOTSTXT_OBEY=False).fetched
    assert_quiet(shop, 0.6)
    assert not shop.robots_hits and "ROBOTSTXT_OBEY is False" in caplog.text


@pytest.mark.parametrize(
    "loop",
    [
        {"TWISTED_REACTOR": "twisted.internet.selectreactor.SelectReactor"},
        {"TWISTED_REACTOR_ENABLED": False},
    ],
    ids=["another reactor", "no reactor"],
)
def test_other_event_loops(site, worker, loop):
    if not hasattr(default_settings, next(iter(loop))):
        pytest.skip("this Scrapy always needs a reactor")
    shop = site([Reply(500), PRIVATE + "Crawl-delay: 0.05"], {"*": [refusal(1), "ok"]})
    endless, cut = site(Reply(body=CLOSED, fault="endless")), site(Reply(fault="cut"))
    urls = [*pages(shop, 10), shop.url("/private"), endless.url(), cut.url()]
    settings = {"RFC9309_UNREACHABLE_WAIT": 0, "RETRY_TIMES": 1, "JOBDIR": "job"}
    outcome = worker(urls, **settings, **loop).wait()
    assert sorted(outcome["fetched"]) == sorted(urls[:10]) and len(outcome["failed"]) == 2
    assert not endless.pages and not cut.pages
    assert_quiet(shop, 1)


def test_playwright_is_not_imported_by_a_crawl_that_does_not_use_it(site, worker):
    assert not worker([site().url()]).wait()["playwright_imported"]


def test_a_crawl_that_hangs_fails_with_its_log_and_leaves_no_process(site, worker):
    shop = site("", {"*": Reply(delay=600)})
    hanging = worker([shop.url()])
    until(lambda: shop.pages)
    with pytest.raises(AssertionError, match="Spider opened"):
        hanging.wait(0.1)
    assert hanging.process.poll() is not None


@pytest.mark.parametrize("form", ["git", "wheel"])
def test_it_installs_and_runs_the_demo_outside_the_checkout(site, tmp_path, form):
    source = tmp_path / "source"
    source.mkdir()
    shutil.copytree(ROOT / "scrapy_rfc9309", source / "scrapy_rfc9309")
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], [*author, "commit", "-m", "test"]):
        subprocess.run(["git", *step], cwd=source, check=True, capture_output=True)
    pip, target = [sys.executable, "-m", "pip"], f"git+{source.as_uri()}"
    if form == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", source], check=True, capture_output=True)
        (target,) = Path().glob("*.whl")
    venv.create("env")  # the dependencies are borrowed from this environment
    python = Path("env/bin/python").absolute()
    install = [*pip, "--python", python, "install", "--no-deps", target]
    subprocess.run(install, check=True, capture_output=True)
    (installed,) = Path("env").glob("lib/*/site-packages")
    (installed / "borrowed.pth").write_text(str(Path(find_spec("scrapy").origin).parent.parent))
    check = [python, "-m", "scrapy", "robots", "check", site(PRIVATE).url("/private")]
    assert subprocess.run(check, capture_output=True).returncode == 3
    assert (installed / "scrapy_rfc9309" / "py.typed").exists()
    shutil.copytree(ROOT / "sample_project", "sample")
    demo = subprocess.run([python, "sample/demo.py", "news"], capture_output=True, text=True)
    assert demo.returncode == 0 and "PASSED" in demo.stdout, demo.stderr
