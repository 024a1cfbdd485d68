"""`scrapy robots check` with several spiders, a purpose, or an earlier crawl's log."""

import gzip
import json
from pathlib import Path

import pytest
import redis
from scrapy.exceptions import UsageError

from scrapy_rfc9309._commands.diff import diff
from scrapy_rfc9309._commands.url_list import read_list
from scrapy_rfc9309.testing import Reply

from ..support import CLOSED, PRIVATE, crawl, free_port, make_project, scrapy_command

LOG = {"RFC9309_AUDIT_LOG": "audit.jsonl", "RFC9309_UNREACHABLE_WAIT": 0, "RETRY_TIMES": 0}
TDMREP = "/.well-known/tdmrep.json"


def check(*arguments, **options):
    return scrapy_command(".", "robots", "check", *arguments, **options)


def verdicts(done):
    return [(each["spider"], each["url"], each["verdict"]) for each in json.loads(done.stdout)]


def spider(name, *lines, base="scrapy.Spider"):
    return "\n    ".join([f"\nclass {name.title()}({base}):", f"name = {name!r}", *lines]) + "\n"


def test_each_spider_is_checked_as_itself(site, tmp_path):
    shop = site("User-agent: NewsBot\nDisallow: /\n")
    start = f"start_urls = [{shop.url()!r}]"
    spiders = spider("news", start, "robots_agent = 'NewsBot'") + spider("shoes", start)
    make_project(tmp_path, "RFC9309_MODE = 'observe'", spiders)
    done = check("--spider", "news", "--spider", "shoes", "--format", "json")
    assert verdicts(done) == [("news", shop.url(), "disallowed"), ("shoes", shop.url(), "allowed")]
    assert done.returncode == 3 and not shop.pages


def test_all_spiders_go_on_past_one_that_cannot_be_checked(site, tmp_path, redis_server):
    shop, queue = site(), redis.Redis.from_url(redis_server.url)
    queue.lpush("fed:start_urls", json.dumps({"url": shop.url("/fed")}))
    spiders = [
        "from scrapy_redis.spiders import RedisSpider",
        spider("broken", "def __init__(self, country): pass"),
        spider("fed", base="RedisSpider"),
        spider("shoes", f"start_urls = [{shop.url()!r}]"),
    ]
    make_project(tmp_path, f"REDIS_URL = {redis_server.url!r}", "".join(spiders))
    done = check("--all-spiders", "--format", "json")
    assert done.returncode == 1 and verdicts(done) == [("shoes", shop.url(), "allowed")]
    assert "broken is not checked" in done.stderr and "fed has no start URLs" in done.stderr
    assert queue.llen("fed:start_urls") == 1


@pytest.mark.parametrize(
    ("robots", "path", "code"),
    [
        (CLOSED + "Sitemap: /map.xml\n", "/map.xml", 3),
        (CLOSED + "Allow: /map.xml\nSitemap: /map.xml\nSitemap: /robots.txt\n", "/map.xml", 0),
        (CLOSED, "/", 3),
        (Reply(500), "/", 4),
    ],
)
def test_a_sitemap_spider_is_checked_on_where_it_goes_next(site, tmp_path, robots, path, code):
    shop = site(robots)
    start = f"sitemap_urls = [{shop.url('/robots.txt')!r}]"
    make_project(tmp_path, "", spider("map", start, base="scrapy.spiders.SitemapSpider"))
    done = check("--spider", "map", "--format", "json")
    assert done.returncode == code and not shop.pages
    assert [url for _, url, _ in verdicts(done)] == [shop.url("/robots.txt"), shop.url(path)]


def test_a_purpose_shows_reservations_and_the_licence(site):
    robots = (
        "User-agent: *\nContent-Signal: /art ai-train=no\nAllow: /\nLicense: https://l.example/a"
    )
    shop = site(robots, {TDMREP: '[{"location": "/news", "tdm-reservation": 1}]'})
    urls = [shop.url(path) for path in ("/art", "/news", "/")]
    done = check(*urls)
    assert done.returncode == 0 and "License: https://l.example/a" in done.stdout and not shop.pages
    done = check(*urls, "--purpose", "search", "--purpose", "ai-train", "--format", "json")
    found = [(each["purpose"], each["source"], each["line"]) for each in json.loads(done.stdout)]
    assert found == [
        ("ai-train", "robots.txt", 2),
        ("ai-train", "tdmrep.json", None),
        (None, None, 3),
    ]
    assert done.returncode == 3 and shop.paths == {TDMREP}


def test_a_file_is_checked_for_a_purpose_and_its_trap_without_a_request(site):
    shop = site()
    Path("draft").write_text(
        "User-agent: *\nContent-Signal: ai-train=no\n\nUser-agent: Bad\nDisallow: /a"
    )
    done = check(shop.url("/a"), shop.url(), "--file", "draft", "--purpose", "ai-train")
    assert (
        f"reserved    {shop.url()}" in done.stdout and "That is why 'Disallow: /a'" in done.stdout
    )
    assert done.returncode == 3 and not shop.hits


@pytest.mark.parametrize(
    ("content", "code", "words"),
    [
        (f"<html><body><pre>{CLOSED}</pre></body></html>".encode(), 3, "(line 2)"),
        (b"", 0, "is empty"),
        (gzip.compress(CLOSED.encode(), mtime=0), 3, "(line 2)"),
        (gzip.compress(CLOSED.encode(), mtime=0)[:20], 2, "cut short"),
        (b'<meta http-equiv="refresh" content="0;url=/new.txt">', 2, "meta refresh"),
    ],
)
def test_a_file_is_read_as_a_response_is(site, content, code, words):
    Path("saved").write_bytes(content)
    done = check(site().url(), "--file", "saved")
    assert done.returncode == code and words in done.stdout + done.stderr


@pytest.mark.parametrize(
    "line", ["URL\tPrice list", "URL  # see http://h/", '"URL",12', '"URL"; "a b"', " URL\u200b\t"]
)
def test_a_column_or_note_is_no_part_of_a_url(line):
    url = "http://h/a,b.pdf"
    assert [found for found, _ in read_list(line.replace("URL", url).encode())] == [url]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("http://h/a.pdf (old)", "a note or a column"),
        ("http://h/a.pdf\xa0old", "a note or a column"),
        ("http://h/a.pdf,Price list", "a note or a column"),
        ("http://h;12", "a note or a column"),
        ("http://h/a\thttp://h/b", "more than one URL"),
        ("http://h/a,http://h/b", "more than one URL"),
        ("Prices\thttp://h/a", "not a URL"),
    ],
)
def test_an_unclear_line_is_refused(line, cause):
    with pytest.raises(UsageError, match=f"line 2: .*{cause}"):
        read_list(f"# URLs\n{line}".encode())


@pytest.mark.parametrize(
    ("line", "code"),
    [("URL/a.pdf,12", 2), ('"URL/a.pdf,12"', 0), ("URL/a,b", 0), ("URL/x;id=1", 3)],
)
def test_a_separator_is_refused_where_the_verdict_depends_on_it(site, line, code):
    shop = site("User-agent: *\nDisallow: /*.pdf$\nDisallow: /*;id=")
    assert check(input=line.replace("URL/", shop.url("/")).encode()).returncode == code


def test_against_knows_an_agent_of_several_words(site):
    shop = site("")
    crawl([shop.url()], USER_AGENT="Example News Bot/1.0", **LOG)
    shop.routes["/robots.txt"] = "User-agent: News Bot\nDisallow: /"
    assert check("--against", "audit.jsonl").returncode == 3
    assert check(shop.url(), "--agent", "Example News Bot").returncode == 3


def test_a_list_that_is_not_utf_8_is_refused():
    done = check(input="https://example.com/café".encode("cp1252"))
    assert done.returncode == 2 and "save the list of URLs as UTF-8" in done.stderr


@pytest.mark.parametrize(
    ("before", "now", "code", "words"),
    [
        (PRIVATE, PRIVATE.replace("\n", "\r\n"), 0, "0 with a changed robots.txt"),
        (PRIVATE, PRIVATE + "Disallow: /unused\n", 0, " Disallow: /private\n+Disallow: /unused\n"),
        (PRIVATE, "User-agent: examplebot\nDisallow: /page\n", 3, "Disallow: /page (line 2)"),
        (PRIVATE, Reply(404, CLOSED), 0, "-Disallow: /private"),
        (Reply(404), CLOSED, 3, "+Disallow: /\n"),
        (PRIVATE, Reply(500), 4, "robots.txt is unreachable"),
        (Reply(500), Reply(500), 0, "not now: 0 URLs"),
        (b"::error::\xe9\n", b"::error::\xe9\n#\x1b[2J\n", 0, " \\x3a:error::é\n+#\\x1b[2J\n"),
    ],
)
def test_against_an_earlier_crawl(site, before, now, code, words):
    shop = site(before)
    crawl([shop.url("/page"), shop.url("/private")], **LOG)
    shop.routes["/robots.txt"], shop.hits = now, []
    done = check("--against", "audit.jsonl", "-s", "RETRY_TIMES=0")
    assert done.returncode == code and words in done.stdout
    assert [hit.path for hit in shop.hits] == ["/robots.txt"]
    assert "ExampleBot" in shop.hits[0].headers["user-agent"]


def test_against_keeps_the_crawls_overrides_and_purpose_and_adds_the_projects(site):
    shop = site(PRIVATE, {TDMREP: Reply(404)})
    contract = {"allow": ["/private"], "reason": "contract"}
    urls = [shop.url(path) for path in ("/private", "/art", "/new")]
    crawl(urls, RFC9309_OVERRIDES=[contract], RFC9309_PURPOSE=["ai-train"], **LOG)
    shop.routes["/robots.txt"] = PRIVATE + "Disallow: /new\nContent-Signal: /art ai-train=no\n"
    newer = json.dumps([{"allow": ["/new"], "reason": "another"}])
    done = check("--against", "audit.jsonl", "--format", "json", "-s", f"RFC9309_OVERRIDES={newer}")
    (change,) = json.loads(done.stdout)
    assert [(each["url"], each["verdict"]) for each in change["forbidden"]] == [
        (urls[1], "reserved")
    ]
    assert done.returncode == 3 and "+Disallow: /new" in change["diff"]


def test_a_long_file_is_aligned_unless_it_has_changed_all_over():
    lines = [b"Disallow: /%d" % number for number in range(20_000)]
    ends = diff(b"\n".join(lines), b"\n".join([b"#", *lines, b"#"]), ("a", "b"))
    assert [line for line in ends[2:] if line[0] in "+-"] == ["+#", "+#"]
    everywhere = diff(b"\n".join(lines), b"\n#\n".join(lines), ("a", "b"))
    assert everywhere[2] == "@@ -1,20000 +1,39999 @@" and len(everywhere) == 3 + 59_999


def test_against_with_a_spider_takes_its_runs_and_its_present_overrides(site, tmp_path):
    shop, other = site(CLOSED), site()
    contract = {"allow": ["/"], "reason": "contract"}
    crawl([shop.url()], RFC9309_OVERRIDES=[contract], **LOG)
    crawl([other.url()], attributes={"name": "other"}, **LOG)
    make_project(tmp_path, "", spider("probe", "allowed_domains = ['shop.test']"))
    done = check("--against", "audit.jsonl", "--spider", "probe")
    assert done.returncode == 3 and "robots.txt is the same" in done.stdout
    assert len(other.robots_hits) == 1


def test_an_agent_of_star_has_no_group_of_its_own(site):
    shop = site("User-agent: Scrapy\nAllow: /\n" + CLOSED)
    assert [check(shop.url(), *agent).returncode for agent in ([], ["--agent", "*"])] == [0, 3]


def test_a_site_that_an_operator_has_paused_is_not_asked(site, tmp_path):
    make_project(tmp_path, "", "")
    paused, other = site(), site()
    moved = site(Reply(301, headers={"Location": paused.url("/robots.txt")}))
    assert scrapy_command(".", "robots", "pause", paused.url(), "2h").returncode == 0
    done = check(paused.url(), moved.url(), other.url(), "--format", "json")
    assert [verdict for *_, verdict in verdicts(done)] == ["unreachable", "unreachable", "allowed"]
    assert not paused.hits and "scrapy robots resume" in done.stdout
    assert "was not fetched: the project has paused the site" in done.stdout
    scrapy_command(".", "robots", "resume", paused.url())
    assert check(paused.url()).returncode == 0


def test_a_store_that_cannot_be_reached_does_not_stop_a_check(site):
    done = check(site().url(), "-s", f"RFC9309_STORE=redis://127.0.0.1:{free_port()}")
    assert done.returncode == 0 and "pauses are not known" in done.stderr
