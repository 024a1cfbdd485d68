"""Choosing the group, the override and the URL to judge, from input as people write it."""

import gzip
import html
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from protego import Protego
from scrapy import Request

from scrapy_rfc9309 import Rules
from scrapy_rfc9309._base.origins import host_and_port, origin_of
from scrapy_rfc9309._robots.inflate import inflate
from scrapy_rfc9309._rules.agents import agent_in, read_agent
from scrapy_rfc9309._rules.escapes import requoted
from scrapy_rfc9309._rules.overrides import own_disallow, read_overrides
from scrapy_rfc9309._rules.policy import Policy
from scrapy_rfc9309._rules.records import unwrap_rendered
from scrapy_rfc9309._rules.robots_state import RobotsState
from scrapy_rfc9309._rules.usage import RobotsUsage
from scrapy_rfc9309._throttle.scope_names import scope_of

pytestmark = pytest.mark.unit

WEBKIT = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko)"
CHROME = f"{WEBKIT} Chrome/126.0.0.0 Safari/537.36"
FIREFOX = "Mozilla/5.0 (X11; Ubuntu; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"


@pytest.mark.parametrize("name", ["ExampleBot", "acme-indexer"])
@pytest.mark.parametrize(
    "header",
    [
        f"{CHROME} NAME/1.0 (+https://example.com/bot)",
        f"{CHROME} NAME",
        f"{CHROME}; NAME 2.0",
        f"{CHROME} Edg/126.0 NAME/1.0 (admin@example.com)",
        f"{CHROME} (NAME/0.1; +https://example.com/bot)",
        f"{CHROME} (NAME)",
        f"{WEBKIT} NAME/1.0 Chrome/126.0.0.0 Safari/537.36",
        f"{FIREFOX} NAME/1.0",
        "Mozilla/5.0 (compatible) NAME/1.0",
        "Mozilla/5.0 (compatible; MSIE 9.0; Windows NT 6.1; Trident/5.0) NAME/1.0",
        "Mozilla/5.0 (Windows NT 10.0; Win64; x64; NAME/1.0) Gecko/20100101 Firefox/128.0",
        "Mozilla/5.0 (NAME; +https://example.com/bot)",
    ],
)
def test_a_bot_is_found_among_a_browsers_tokens(header, name):
    assert agent_in(header.replace("NAME", name)) == (name,)


def test_an_unknown_browser_token_does_not_hide_the_bot():
    assert agent_in(f"{CHROME} Novel/3 ExampleBot/1.0") == ("ExampleBot", "Novel")


@pytest.mark.parametrize(
    "header",
    [
        CHROME,
        FIREFOX,
        f"{CHROME} OPR/112.0.0.0",
        f"{CHROME} (+https://example.com/newsbot)",
        "Mozilla/5.0 (Linux; Android 10; CUBOT_X30; wv) Version/4.0 Mobile Safari/537.36",
        "Mozilla/5.0 (Linux; Android 6.0.1; Nexus 5X Build/MMB29P) SamsungBrowser/25.0",
        "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) CriOS/126.0 Mobile/15E148",
        "Mozilla/5.0 (Linux; Android 11; moto g(7) power) AppleWebKit/537.36 Chrome/126.0",
        "Mozilla/5.0 (Windows NT 10.0; Trident/7.0; rv:11.0) like Gecko",
    ],
)
def test_a_browsers_own_header_is_mozilla(header):
    assert agent_in(header) == ("Mozilla",)


@pytest.mark.parametrize(
    ("value", "group"),
    [
        ("*", "*"),
        ("!!", "*"),
        ("ExampleBot 1.0", "ExampleBot"),
        (b"ExampleBot", "ExampleBot"),
        (" ExampleBot/1.0", "ExampleBot"),
        ("ExampleBot(+https://example.com)", "ExampleBot"),
        ("ExampleBot:1.0", "ExampleBot"),
        ("[ExampleBot]", "ExampleBot"),
        ("The ExampleBot v2", "ExampleBot"),
        ("Other, ExampleBot", "ExampleBot"),
        ("Other 1.0 +https://example.com/ExampleBot", "*"),
        ("News Bot", "News Bot"),
        (f"{CHROME} ExampleBot/1.0", "ExampleBot"),
    ],
)
def test_any_robotstxt_user_agent_is_taken(value, group):
    body = b"User-agent: *\nUser-agent: ExampleBot\nUser-agent: News Bot\nDisallow: /"
    agent = read_agent(value, "ROBOTSTXT_USER_AGENT", or_header=True)
    assert Rules.parse(body, agent).decide("/").group == group


BOT = "Mozilla/5.0 (compatible; ExampleBot/1.0; +https://example.com/bot)"
NEWS = "Mozilla/5.0 (compatible; Example News Bot/1.0)"
SLURP = "Mozilla/5.0 (compatible; Yahoo! Slurp; http://help.yahoo.com/slurp)"


@pytest.mark.parametrize(
    ("line", "header", "addressed"),
    [
        *((each, each, True) for each in (BOT, NEWS, SLURP, CHROME, f"{CHROME} acme/1.0")),
        (BOT, CHROME, False),
        (BOT, NEWS, False),
        (FIREFOX, CHROME, False),
        (CHROME, BOT, False),
        ("Mozilla/4.0 (compatible; MSIE 4.0; Windows 95)", CHROME, False),
        ("Firefox/7.0", FIREFOX, False),
        ("mozilla/4", CHROME, False),
        ("mozilla/5", CHROME, True),
        ("Chrome", CHROME, True),
        ("Acme Images", "Acme Crawler/1.0", False),
        ("Acme Images", "Acme/1.0", False),
        ("Acme", "Acme Crawler/1.0", True),
        ("acme crawler", "Acme Crawler 2.0 (me@example.com)", True),
        ("News Bot", NEWS, True),
        ("News Bot", f"{CHROME} Example News Bot/1.0", True),
        ("News Bot", "Mozilla/5.0 (X11; Linux; Example News Bot/1.0)", True),
        ("Example Bot", NEWS, False),
        ("Slurp", SLURP, True),
        ("Go!Zilla", "Go/1.0", False),
        ("Bücher Bot", "Bücher Bot/1.0", True),
        ("MegaIndex", "Mozilla/5.0 (compatible; MegaIndex.ru/2.0)", True),
        ("*ExampleBot*", BOT, True),
        ("Scrapy", "Acme/1.0 Scrapy/2.19 (+https://acme.example)", True),
        ("Scrapy", "Acme/1.0 (Scrapy)", True),
        ("Other/1.0 Scrapy/2.19", "Scrapy/2.19", False),
        ("TelegramBot (like TwitterBot)", "TwitterBot/1.0", False),
    ],
)
def test_a_line_is_read_as_a_header_is(line, header, addressed):
    body = f"User-agent: {line}\nContent-Signal: search=no\nDisallow: /"
    assert Protego.parse(body).can_fetch("/", header) is not addressed
    assert Rules.parse(body.encode(), header).decide("/").allowed is not addressed
    assert bool(RobotsUsage.parse(body.encode(), header).preferences("/")) is addressed


@pytest.mark.parametrize(
    "line",
    [BOT, "ExampleBot 2.0", '"ExampleBot"', "+ExampleBot", "A Bot, ExampleBot", "ExampleBot (x)"],
)
def test_a_line_names_its_agent_whatever_surrounds_the_name(line):
    body = f"User-agent: {line}\nDisallow: /".encode()
    assert Rules.parse(body, "ExampleBot/3.0").decide("/").group == "ExampleBot"


@pytest.mark.parametrize("line", [BOT, "ExampleBot 2.0", "A Bot, ExampleBot", "+ExampleBot"])
@pytest.mark.parametrize("next_group", ["", "User-agent: Other\nCrawl-delay: 9\nAllow: /\n"])
@pytest.mark.parametrize("star_first", [True, False])
def test_a_guessed_group_without_rules_does_not_replace_the_star(line, next_group, star_first):
    groups = [
        "User-agent: *\nDisallow: /private\n",
        f"User-agent: {line}\nCrawl-delay: 5\nContent-Signal: search=no\n{next_group}",
    ]
    body = "".join(groups if star_first else reversed(groups)).encode()
    rules = Rules.parse(body, "ExampleBot/3.0")
    assert not rules.decide("/private") and rules.decide("/public") and rules.crawl_delay == 5
    assert RobotsUsage.parse(body, "ExampleBot/3.0").preferences("/public")


@pytest.mark.parametrize(
    "group",
    [
        "User-agent: ExampleBot\nCrawl-delay: 1",
        "User-agent: ExampleBot/2.0\nCrawl-delay: 1",
        f"User-agent: {BOT}\nCrawl-delay: 1\nDisallow:",
        f"User-agent: {BOT}\n \nUser-agent: Other\nCrawl-delay: 1\nDisallow: /other",
    ],
)
def test_a_plain_name_or_a_guess_with_a_rule_replaces_the_star(group):
    body = f"User-agent: *\nCrawl-delay: 9\nDisallow: /private\n{group}".encode()
    rules = Rules.parse(body, "ExampleBot/3.0")
    assert rules.decide("/private") and rules.crawl_delay == 1


@pytest.mark.parametrize(
    "line", ["http://forum.test bot", "~crawler", "bot http://forum.test", "me@forum.test crawler"]
)
@pytest.mark.parametrize("header", ["Acme Research Bot (ops@acme.test)", "Acme Crawler/1.0"])
def test_what_is_left_of_anothers_name_addresses_nobody(line, header):
    body = f"User-agent: {line}\nDisallow: /"
    assert Protego.parse(body).can_fetch("/", header)
    assert Rules.parse(body.encode(), header).decide("/")


def test_the_fullest_name_wins_and_the_senders_own_comes_first():
    names = ["Example News Bot", "News Bot", "Example", "Scrapy", "*"]
    for first, name in enumerate(names):
        body = "".join(f"User-agent: {each}\nDisallow: /\n" for each in reversed(names[first:]))
        assert Rules.parse(body.encode(), f"{NEWS} Scrapy/2.19").decide("/").group == name


def test_an_override_selects_by_a_word_of_the_name():
    entries = read_overrides([{"agent": "example"}, {"agent": "Exam"}], "RFC9309_OVERRIDES")
    assert [each.selects(agent_in(NEWS), "http://h") for each in entries] == [True, False]


@pytest.mark.parametrize("character", ":/?[]@!$&'()+,;=")
@pytest.mark.parametrize("rule", ["/a{}b", "/*{}b", "/*a{}b$"])
def test_reserved_characters_equal_their_escapes_as_in_protego(character, rule):
    spellings = [character, f"%{ord(character):02X}", f"%{ord(character):02x}"]
    for in_rule, in_url in itertools.product(spellings, repeat=2):
        body, url = f"User-agent: *\nDisallow: {rule.format(in_rule)}", f"http://h/a{in_url}b"
        allowed = Rules.parse(body.encode(), "a").decide(url).allowed
        assert allowed is (character == "/" and (in_rule == "/") != (in_url == "/"))
        assert allowed is Protego.parse(body).can_fetch(url, "a")


def test_an_allow_opens_the_escaped_spelling_too():
    rules = Rules.parse(b"User-agent: *\nDisallow: /\nAllow: /Special:\nDisallow: /x*%", "a")
    assert rules.decide("/Special%3ASearch") and not rules.decide("/Special%253ASearch")


def test_the_projects_own_disallow_decides_before_an_outage_does():
    entries = [{"disallow": ["/a"]}, {"allow": ["/a/open"], "reason": "ours"}]
    overrides = read_overrides(entries, "RFC9309_OVERRIDES")
    policy = Policy(("bot",), RobotsState(), overrides)
    for path in ("/a", "/b/../a", "/a/open/../x"):
        assert own_disallow(overrides, path) == policy.decide(path)
        assert policy.decide(path).rule == "Disallow: /a"
    assert own_disallow(overrides, "/a/open") is own_disallow(overrides, "/b") is None


@pytest.mark.parametrize("kind", ["origin", "host", "domain"])
@pytest.mark.parametrize("port", ["", ":81"])
def test_a_final_dot_makes_no_second_scope(kind, port):
    plain, dotted = (f"http://shop.example{dot}{port}" for dot in ("", "."))
    assert scope_of(dotted, kind, ()) == scope_of(plain, kind, ())


@pytest.mark.parametrize(("value", "or_header"), [("News Bot", False), (7, True), ([1], True)])
def test_a_bad_agent_is_named(value, or_header):
    with pytest.raises(ValueError, match=r"robots_agent is .*product token"):
        read_agent(value, "robots_agent", or_header=or_header)


@pytest.mark.parametrize(
    ("host", "url", "selected"),
    [
        ("bücher.example", "http://xn--bcher-kva.example/", True),
        ("XN--BCHER-KVA.example.", "http://bücher.example/", True),
        ("*.BÜCHER.example.:81", "http://shop.bücher.example:81/", True),
        ("*.example.com", "http://a.example.com./", True),
        ("example.com", "http://example.com./", True),
        ("हिन्दी.example", "http://हिन्दी.example/", True),
        ("faß.example", "http://faß.example/", True),
        ("*", "ftp://example.com./", True),
        ("[::1]:81", "http://[0::1]:81/", True),
        ("*.example.com.", "http://example.com/", False),
        ("bücher.example", "http://bucher.example/", False),
    ],
)
def test_an_overrides_host_matches_however_it_is_spelt(host, url, selected):
    (override,) = read_overrides([{"host": host}], "RFC9309_OVERRIDES")
    sent = url if "[" in url else Request(url).url  # w3lib 2.1 drops the brackets
    assert override.selects(("a",), origin_of(sent)) is selected


@pytest.mark.parametrize(
    "entry",
    [{"scope": ""}, {"scope": "a b"}, {"scope": 1}, {"host": "a..b"}, {"host": "ü" * 99}],
)
def test_a_bad_scope_or_host_is_named(entry):
    with pytest.raises(ValueError, match=rf"OVERRIDES\[0\].*: .*{next(iter(entry))}"):
        read_overrides([entry], "RFC9309_OVERRIDES")


def test_a_scope_needs_no_reason():
    overrides = read_overrides([{"scope": "api"}, {}], "RFC9309_OVERRIDES")
    assert [override.scope for override in overrides] == ["api", None]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.text("/.?#% +é[|a2") | st.integers(0, 255).map("%{:02x}".format)))
def test_requoted_is_what_aiohttp_sends(pieces):
    yarl = pytest.importorskip("yarl")
    url = "http://example.com/" + "".join(pieces)
    sent = yarl.URL(url).raw_path_qs
    assert requoted(url).partition("#")[0] == "http://example.com" + sent


def test_requoted_decodes_each_escape_that_aiohttp_does():
    yarl = pytest.importorskip("yarl")
    for octet in range(256):
        url = f"http://h/a%{octet:02X}?b%{octet:02X}"
        assert requoted(url) == str(yarl.URL(url))


@pytest.mark.parametrize("url", ["http://h/a?b=c", "http://[::1]/a%20b%2F#c", "http://h/.well"])
def test_a_url_that_aiohttp_leaves_alone_is_the_same_object(url):
    assert requoted(url) is url


@pytest.mark.parametrize(
    "unseen", [b"\xa0", *(char.encode() for char in "\xa0\ufeff\u200b\u3000\u202f\u200e")]
)
@pytest.mark.parametrize("place", range(8))
def test_what_the_author_cannot_see_hides_no_rule(unseen, place):
    gaps = [unseen * (number == place) for number in range(8)]
    body = b"User-agent: b\nDisallow: /\n\n%sUser-agent%s:%s*%s\r\n %sDisallow%s: %s/private%s\n"
    rules = Rules.parse(body % tuple(gaps), "a")
    assert rules.decide("/private/a").line == 5 and rules.decide("/public")


def test_a_rule_that_starts_an_appended_file_is_in_no_group():
    assert Rules.parse(b"User-agent: *\n\xef\xbb\xbfDisallow: /", "a").decide("/")


@pytest.mark.parametrize(
    ("line", "closed", "opened"),
    [
        ("Disallow: /voilà".encode(), "/voil%C3%A0", "/voil%C3%A9"),  # à ends in the octet A0
        (b"Disallow\xa0/private", "/private", "/public"),
        (b"Disallow: /private\x1a", "/private", "/public"),
        ("Disallow: /\u200bprivate".encode(), "/private", "/public"),
        (b"Disallow: /50%a", "/50%a", "/50%b"),
        (b"Disallow: /50%a", "/50%25a", "/50"),
        (b"Disallow: /50%a", "/50%AB", "/50%BA"),
        (b"Disallow: /50%off", "/50%off", "/50%on"),
        (b"Disallow: /*%d*x$", "/5%discount/x", "/5%off/x"),
        (b"Disallow: /*?off=5%$", "/a?off=5%", "/a?off=5%25x"),
    ],
)
def test_odd_octets_in_a_rule(line, closed, opened):
    rules = Rules.parse(b"User-agent: *\n" + line, "a")
    assert not rules.decide(Request("http://h" + closed).url)
    assert rules.decide(Request("http://h" + opened).url)


@pytest.mark.parametrize("label", ["aws-chunked", "UTF-8", "binary, identity"])
def test_an_unknown_content_encoding_is_none(label):
    assert inflate(b"text", label, 99) == b"text"
    assert inflate(gzip.compress(b"text"), f"gzip, {label}", 99) == b"text"


@pytest.mark.parametrize(
    "wrapper",
    [
        '<html><head><meta name="color-scheme" content="light dark"></head><body>'
        '<pre style="word-wrap: break-word; white-space: pre-wrap;">%s</pre></body></html>',
        '<html><head><link rel="stylesheet" href="resource://content-accessible/plaintext.css">'
        "</head><body><pre>%s</pre></body></html>",
        "<!DOCTYPE html>\n<HTML>\n<BODY>\n<PRE>%s</PRE><script>added()</script>\n</BODY></HTML>",
        "<html><head></head><body>%s</body></html>",  # it was served as text/html
        "<html><head></head><body><pre>%s",  # cut at the size limit
    ],
)
def test_a_rendered_file_is_unwrapped(wrapper):
    text = "\n# <b> é\nUser-agent: *\nDisallow: /?a&copy=1&amp;\n"
    assert unwrap_rendered((wrapper % html.escape(text)).encode()) == text.encode()


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"User-agent: *\n# <pre>&amp;</pre>",
        b"<html><body><h1>Help</h1><pre>User-agent: *\nDisallow: /</pre></body></html>",
        b"<pre>Warning: no database</pre>\nUser-agent: *\nDisallow: /",
    ],
)
def test_anything_else_is_not_unwrapped(body):
    assert unwrap_rendered(body) is body


def test_ftp_has_origins_and_rules():
    assert origin_of("FTP://joe:secret@Example.com:21/a") == "ftp://example.com"
    assert host_and_port("ftp://example.com") == ("example.com", 21)
    rules = Rules.parse(b"User-agent: *\nDisallow: /private", "a")
    assert rules.decide("ftp://h/public") and not rules.decide("ftp://h:2121/private")
