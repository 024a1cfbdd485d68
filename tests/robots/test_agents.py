"""Agents, overrides, a spider's questions, and page-level directives."""

import gzip
import json
import logging
from pathlib import Path

import pytest
import pytest_twisted
import scrapy
from scrapy.spiders import SitemapSpider

from scrapy_rfc9309 import RobotsUnreachable, robots_decision, robots_directives, robots_sitemaps
from scrapy_rfc9309.testing import Reply

from ..support import CLOSED, PRIVATE, Probe, crawl, finish, pages, redirect, refusal, start

GROUPS = "".join(
    f"User-agent: {agent}\nDisallow: /\nAllow: /{agent.strip('*') or 'any'}\n"
    for agent in ("*", "ExampleBot", "NewsBot")
)
PATHS = ("/any", "/ExampleBot", "/NewsBot")


@pytest.mark.parametrize(
    ("options", "path"),
    [
        ({}, "/ExampleBot"),
        ({"DEFAULT_REQUEST_HEADERS": {"user-agent": "NewsBot/2"}}, "/NewsBot"),
        ({"USER_AGENT": None}, "/any"),
        ({"ROBOTSTXT_USER_AGENT": "Mozilla/5.0 (compatible; NewsBot/1.0)"}, "/NewsBot"),
        ({"ROBOTSTXT_USER_AGENT": "NewsBot", "attributes": {"robots_agent": "Other"}}, "/any"),
        (
            {"attributes": {"robots_agent": "Other"}, "meta": {"robots_agent": "NewsBot"}},
            "/NewsBot",
        ),
        ({"attributes": {"robots_agent": '["NewsBot-Image", "NewsBot"]'}}, "/NewsBot"),
        ({"attributes": {"robots_agent": "NewsBot-Image,NewsBot"}}, "/NewsBot"),
    ],
)
def test_the_agent_picks_the_group(site, options, path):
    shop = site(GROUPS)
    crawl([shop.url(each) for each in PATHS], **options)
    assert shop.paths == {path}


def test_a_group_that_quotes_the_projects_browser_header_applies(site):
    chrome = "Mozilla/5.0 (X11; Linux x86_64) Chrome/126.0 Safari/537.36"
    shop = site(f"User-agent: {chrome}\nDisallow: /")
    other = scrapy.Request(shop.url("/b"), headers={"User-Agent": chrome.replace("126", "127")})
    crawl([shop.url("/a"), other], USER_AGENT=chrome)
    assert shop.paths == {"/b"}


def test_a_token_missing_from_the_user_agent_is_warned_of_once(site, caplog):
    crawl(pages(site(), 3), ROBOTSTXT_USER_AGENT="NewsBot")
    assert caplog.text.count("'NewsBot' is not in the User-Agent") == 1


def test_redirects_and_retries_keep_their_agent(site):
    shop = site(
        GROUPS, {"/NewsBot/1": [Reply(500), refusal(0), refusal(0), redirect("/NewsBot/2")]}
    )
    outcome = crawl([shop.url("/NewsBot/1")], meta={"robots_agent": "NewsBot"})
    assert outcome.fetched == [shop.url("/NewsBot/2")]


def test_agents_share_a_fetch_but_not_a_crawl_delay(site):
    shop = site("User-agent: Slow\nCrawl-delay: 1.5\nDisallow:\nUser-agent: Quick\nDisallow:")
    agents = ["Slow"] * 2 + ["Quick"] * 20
    crawl(
        [
            scrapy.Request(shop.url(f"/{a}/{n}"), meta={"robots_agent": a})
            for n, a in enumerate(agents)
        ]
    )
    slow = [hit for hit in shop.pages if "Slow" in hit.path]
    assert len(shop.robots_hits) == 1 and len(shop.pages) == 22
    assert slow[1].time - slow[0].time > 1.2 and shop.pages[-1] is slow[1]


def test_crawlers_in_one_process_keep_their_own_agents_and_overrides(site):
    shop = site(GROUPS)
    urls = [shop.url(path) for path in PATHS]
    allowed = [{"allow": ["/any"], "reason": "ours"}]
    first = start(urls, attributes={"robots_agent": "NewsBot", "robots_overrides": allowed})
    second = start(urls)
    assert sorted(finish(*first).fetched) == [shop.url("/NewsBot"), shop.url("/any")]
    assert finish(*second).fetched == [shop.url("/ExampleBot")]


def test_overrides_select_by_agent_and_host_and_later_entries_win(site, caplog):
    partner, stranger = site(PRIVATE, host="127.0.0.2"), site(PRIVATE)
    project = [{"disallow": ["/cart", "/private/feed/long"]}, {"agent": "Other", "disallow": ["/"]}]
    entry = {"agent": "examplebot", "host": "*.0.0.2", "allow": ["/private/feed"]}
    own = json.dumps([entry | {"reason": "c 114"}])
    paths = ("/cart", "/private/feed/long", "/private/x", "/private/feed/../x")
    urls = [shop.url(path) for shop in (partner, stranger) for path in paths]
    outcome = crawl(urls, RFC9309_OVERRIDES=project, attributes={"robots_overrides": own})
    assert (partner.paths, stranger.paths) == ({"/private/feed/long"}, set())
    assert outcome.errors[partner.url("/cart")].decision.override == "RFC9309_OVERRIDES[0]"
    assert caplog.text.count("Override in force") == 3 and "c 114" in caplog.text


def test_on_status(site):
    guarded, broken, down = site(Reply(403)), site(Reply(500)), site(Reply(503))
    entry = {"on_status": {"4xx": "disallow", 500: "allow"}, "allow": ["/x"], "reason": "ours"}
    urls = [guarded.url(), broken.url(), down.url("/x")]
    outcome = crawl(urls, RFC9309_OVERRIDES=[entry], RFC9309_UNREACHABLE_WAIT=0, RETRY_TIMES=0)
    assert outcome.fetched == [broken.url()]
    assert "on_status 403" in outcome.errors[guarded.url()].cause


@pytest.mark.parametrize(
    ("asked", "entry"),
    [
        (600, {"crawl_delay": 0.4, "reason": "ours"}),
        (0, {"min_delay": 0.4}),
        (0.4, {"min_delay": 0}),
    ],
)
def test_delay_overrides(site, asked, entry):
    shop = site(f"User-agent: *\nCrawl-delay: {asked}")
    assert len(crawl(pages(shop, 3), RFC9309_OVERRIDES=[entry]).fetched) == 3
    assert sum(shop.gaps) > 0.6


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"disalow": ["/"]}, "did you mean 'disallow'"),
        ({"allow": ["/"]}, "needs a 'reason'"),
        ({"purposes": ["ai-train"]}, "needs a 'reason'"),
        ({"purposes": ["ai-trian"], "reason": "ours"}, "did you mean 'ai-train'"),
        ({"crawl_delay": 9, "reason": " "}, "needs a 'reason'"),
        ({"on_status": {500: "allow"}}, "needs a 'reason'"),
        ({"on_status": {403: "deny"}}, "'allow' or 'disallow'"),
        ({"disallow": "/cart"}, "list of patterns"),
        ({"disallow": ["cart"]}, "start with '/'"),
        ({"min_delay": "2"}, "number of seconds"),
        ({"agent": "News Bot"}, "product token"),
        ({"host": "https://example.com/"}, "'host' must look like"),
        ("disallow", "expected a dict"),
    ],
)
def test_a_bad_override_stops_the_crawl(site, entry, message):
    shop = site()
    with pytest.raises(ValueError, match=r"robots_overrides\[1\]") as error:
        crawl([shop.url()], attributes={"robots_overrides": [{}, entry]})
    assert message in str(error.value) and not shop.hits


def test_a_bad_agent_on_a_request_keeps_it_from_going(site):
    shop = site()
    outcome = crawl([shop.url()], meta={"robots_agent": "no good"})
    assert not shop.hits and "product token" in str(outcome.errors[shop.url()])


def test_a_spider_can_ask_for_verdicts_and_sitemaps(site):
    moved = site(routes={"/a/rules": f"Sitemap: map.xml\n{GROUPS}Sitemap: https://x.example/m\n"})
    shop, down, answers = site(redirect(moved.url("/a/rules"))), site(Reply(500)), []

    class Asking(Probe):
        async def start(self):
            answers.append(await robots_decision(self, shop.url("/NewsBot")))
            answers.append(await robots_decision(self, shop.url("/NewsBot"), agent="NewsBot"))
            answers.append(await robots_decision(self, down.url()))
            answers.append(await robots_sitemaps(self, shop.url("/deep/page")))
            with pytest.raises(RobotsUnreachable):
                await robots_sitemaps(self, down.url())
            yield self.request(shop.url("/ExampleBot"))

    assert crawl(spider=Asking, RFC9309_UNREACHABLE_WAIT=0, RETRY_TIMES=0).fetched
    assert [bool(answer) for answer in answers[:3]] == [False, True, False]
    assert answers[2].unreachable and len(shop.robots_hits) == 1
    assert answers[3] == [moved.url("/a/map.xml"), "https://x.example/m"]


def test_a_sitemap_spider_fetches_robots_txt_once(site):
    shop = site(PRIVATE + "Sitemap: /map.xml")
    locations = "".join(f"<url><loc>{shop.url(p)}</loc></url>" for p in ("/public", "/private"))
    shop.routes["/map.xml"] = f"<urlset>{locations}</urlset>"

    class Mapped(SitemapSpider):
        name, sitemap_urls = "mapped", [shop.url("/robots.txt")]

        def parse(self, response):
            return None

    crawl(spider=Mapped)
    assert [hit.path for hit in shop.hits] == ["/robots.txt", "/map.xml", "/public"]


def test_a_spiders_own_request_for_robots_txt_is_always_allowed(site):
    closed, down = site(CLOSED), site([Reply(500), CLOSED])
    urls = [closed.url("/robots.txt"), down.url("/robots.txt")]
    settings = {"RFC9309_OVERRIDES": [{"disallow": ["/"]}], "RFC9309_UNREACHABLE_TTL": 0.2}
    outcome = crawl(urls, RETRY_TIMES=0, **settings)
    assert [response.text for response in outcome.responses] == [CLOSED, CLOSED]


class Follower(Probe):
    def parse(self, response):
        self.responses.append(robots_directives(self, response))
        yield {"url": response.url}
        if response.url.endswith("/"):
            yield response.follow("/link")
            yield response.follow("/exempt", meta={"dont_obey_page_directives": True})


@pytest.mark.parametrize(
    ("enforced", "meta", "followed", "items"),
    [
        ([], {}, {"/link", "/exempt"}, 3),
        (["nofollow"], {}, {"/exempt"}, 2),
        (["noindex"], {}, {"/link", "/exempt"}, 2),
        (["noindex", "nofollow"], {"dont_obey_page_directives": True}, {"/link", "/exempt"}, 3),
    ],
)
def test_page_directives_are_enforced_on_request(site, enforced, meta, followed, items):
    headers = {"X-Robots-Tag": ["NewsBot: noarchive", "examplebot: NoFollow"]}
    shop = site("", {"/": Reply(200, "<META NAME=Robots CONTENT='noindex'>", headers)})
    crawler, done = start(
        [shop.url()], spider=Follower, meta=meta, RFC9309_PAGE_DIRECTIVES=enforced
    )
    pytest_twisted.blockon(done)
    stats = crawler.stats.get_stats()
    assert crawler.spider.responses[0] == {"noindex": None, "nofollow": None}
    assert shop.paths - {"/"} == followed and stats["item_scraped_count"] == items
    dropped = {name for name in ("noindex", "nofollow") if f"rfc9309/dropped/{name}" in stats}
    assert dropped == (set() if meta else set(enforced))


HIDDEN = {"X-Robots-Tag": "noindex, nofollow"}
BOTH = {"RFC9309_PAGE_DIRECTIVES": ["noindex", "nofollow"]}


def test_directives_on_a_sitemap_drop_none_of_its_pages(site):
    shop = site("Sitemap: /index.xml")
    index = f"<sitemapindex><sitemap><loc>{shop.url('/1.gz')}</loc></sitemap></sitemapindex>"
    urls = gzip.compress(f"<urlset><url><loc>{shop.url('/page')}</loc></url></urlset>".encode())
    shop.routes["/index.xml"] = Reply(200, index, HIDDEN)
    shop.routes["/1.gz"] = Reply(200, urls, HIDDEN)
    shop.routes["/page"] = Reply(200, "<html>", HIDDEN)

    class Mapped(SitemapSpider):
        name, sitemap_urls = "mapped", [shop.url("/robots.txt")]

        def parse(self, response):
            yield response.follow("/link")

    crawl(spider=Mapped, **BOTH)
    assert shop.paths == {"/index.xml", "/1.gz", "/page"}


@pytest.mark.parametrize(
    ("robots", "body", "is_sitemap"),
    [
        ("", '<?xml version="1.0"?><!-- <b> --><s:urlset xmlns:s="s"/>', True),
        ("", gzip.compress(b"<sitemapindex/>", mtime=0), True),
        ("Sitemap: /", "https://example.com/page", True),
        ("Sitemap: /map.xml", "<html><urlset/></html>", False),
    ],
)
def test_a_sitemap_is_known_in_any_spider(site, robots, body, is_sitemap):
    shop = site(robots, {"/": Reply(200, body, HIDDEN)})
    pytest_twisted.blockon(start([shop.url()], spider=Follower, **BOTH)[1])
    assert ("/link" in shop.paths) is is_sitemap


@pytest.mark.parametrize(
    ("settings", "stored"),
    [
        (BOTH, ["open", "theirs"]),
        ({"RFC9309_PAGE_DIRECTIVES": ["nofollow"]}, ["hidden", "open", "theirs"]),
        (BOTH | {"RFC9309_MODE": "observe"}, ["hidden", "open", "theirs"]),
    ],
)
def test_a_media_pipeline_stores_no_file_that_says_noindex(site, monkeypatch, settings, stored):
    # Scrapy 2.14 logs a traceback here for every media request that fails, whatever the cause.
    monkeypatch.setattr(logging.getLogger("scrapy.pipelines.media"), "disabled", True)
    theirs = Reply(200, "theirs", {"X-Robots-Tag": "NewsBot: noindex"})
    shop = site("", {"/1.pdf": Reply(200, "hidden", HIDDEN), "/2.pdf": "open", "/3.pdf": theirs})

    class Collecting(Probe):
        def parse(self, response):
            yield {"file_urls": [shop.url(f"/{number}.pdf") for number in (1, 2, 3)]}

    pipelines = {"scrapy.pipelines.files.FilesPipeline": 1}
    outcome = crawl(
        [shop.url()], spider=Collecting, ITEM_PIPELINES=pipelines, FILES_STORE="files", **settings
    )
    assert sorted(path.read_text() for path in Path("files").rglob("*.pdf")) == stored
    assert outcome.stats["item_scraped_count"] == 1
