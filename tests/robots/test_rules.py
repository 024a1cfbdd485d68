"""Reading robots.txt. The examples are those of RFC 9309, by figure and section."""

import pytest

from scrapy_rfc9309 import Rules

pytestmark = pytest.mark.unit


def allows(body, path, agent="ExampleBot"):
    body = body.encode() if isinstance(body, str) else body
    return Rules.parse(body, agent).decide(f"https://www.example.com{path}").allowed


def group(*lines):
    return "\n".join(["User-agent: *", *lines])


def test_figure_1_the_token_is_found_in_the_user_agent_header():
    header = "Mozilla/5.0 (compatible; ExampleBot/0.1; https://www.example.com/bot.html)"
    assert not allows("user-agent: ExampleBot\ndisallow: /", "/", header)


def test_figure_2_matching_groups_merge():
    body = "user-agent: ExampleBot\ndisallow: /foo\ndisallow: /bar\n\n"
    body += "user-agent: ExampleBot\ndisallow: /baz\n"
    assert [allows(body, path) for path in ("/foo", "/bar", "/baz", "/qux")] == [0, 0, 0, 1]


def test_figure_3_the_wildcard_group_applies_when_none_matches():
    body = "user-agent: *\ndisallow: /foo\ndisallow: /bar\n\nuser-agent: BazBot\ndisallow: /baz\n"
    assert [allows(body, path) for path in ("/foo", "/bar", "/baz")] == [0, 0, 1]
    assert [allows(body, path, "bazbot") for path in ("/foo", "/baz")] == [1, 0]


@pytest.mark.parametrize(
    "spellings",
    [
        ["/foo/bar?baz=quz"],
        ["/foo/bar?baz=https://foo.bar", "/foo/bar?baz=https%3A%2F%2Ffoo.bar"],
        ["/foo/bar/ツ", "/foo/bar/%E3%83%84", "/foo/bar/%e3%83%84"],
        ["/foo/bar/%62%61%7A", "/foo/bar/baz"],
    ],
)
def test_figure_4_percent_encoding(spellings):
    for rule in spellings:
        assert not any(allows(group(f"Disallow: {rule}"), path) for path in spellings)
        assert allows(group(f"Disallow: {rule}"), "/foo/bar/other")


@pytest.mark.parametrize(
    ("line", "opened", "closed"),
    [
        ("allow: /a # comment in line", "/a", "/b"),
        ("allow: /this/path/exactly$", "/this/path/exactly", "/this/path/exactly/not"),
        ("allow: /this/*/exactly", "/this/is/it/exactly", "/this/exactly"),
    ],
)
def test_figure_5_special_characters(line, opened, closed):
    body = group("# comment on its own line", "disallow: /", line)
    assert allows(body, opened) and not allows(body, closed)


@pytest.mark.parametrize(
    ("pattern", "matched", "other"),
    [
        ("/path/file-with-a-%2A.html", "/path/file-with-a-*.html", "/path/file-with-a-b.html"),
        ("/path/foo-%24", "/path/foo-$", "/path/foo-"),
    ],
)
def test_figure_6_escaped_special_characters(pattern, matched, other):
    body = group(f"Disallow: {pattern}")
    assert not allows(body, matched) and allows(body, other)


SIMPLE_EXAMPLE = """\
User-Agent: *
Disallow: *.gif$
Disallow: /example/
Allow: /publications/

User-Agent: foobot
Disallow:/
Allow:/example/page.html
Allow:/example/allowed.gif

User-Agent: barbot
User-Agent: bazbot
Disallow: /example/page.html

User-Agent: quxbot
"""


@pytest.mark.parametrize(
    ("agent", "opened", "closed"),
    [
        ("other", ["/publications/a", "/"], ["/example/a", "/a/b.gif"]),
        ("foobot", ["/example/page.html", "/example/allowed.gif"], ["/", "/publications/"]),
        ("barbot", ["/example/a.gif"], ["/example/page.html"]),
        ("bazbot", ["/example/a.gif"], ["/example/page.html"]),
        ("quxbot", ["/example/page.html", "/a.gif"], []),
    ],
)
def test_section_5_1_simple_example(agent, opened, closed):
    assert [path for path in opened + closed if allows(SIMPLE_EXAMPLE, path, agent)] == opened


def test_section_5_2_longest_match():
    body = b"User-Agent: foobot\nAllow: /example/page/\nDisallow: /example/page/disallowed.gif\n"
    decision = Rules.parse(body, "foobot").decide("http://example.com/example/page/disallowed.gif")
    assert not decision
    assert decision.rule == "Disallow: /example/page/disallowed.gif"
    assert (decision.line, decision.group) == (3, "foobot")


@pytest.mark.parametrize("order", [1, -1])
def test_allow_wins_a_tie(order):
    assert allows(group(*["Allow: /a*", "Disallow: /ab"][::order]), "/abc")
    assert allows(group(*["Allow: /a", "Disallow: /a"][::order]), "/a")


def test_with_no_group_or_no_match_everything_is_allowed():
    assert allows("User-agent: other\nDisallow: /", "/")
    assert allows(group("Disallow:"), "/")


def test_rules_outside_a_group_are_ignored():
    assert allows("Disallow: /a\nUser-agent: *\nDisallow: /b", "/a")


def test_robots_txt_itself_is_allowed():
    assert allows(group("Disallow: /"), "/robots.txt")
    assert not allows(group("Disallow: /"), "/robots.txt/../private")


@pytest.mark.parametrize(
    ("pattern", "closed", "opened"),
    [
        ("/Private", "/Private", "/private"),
        ("/a", "/a/b", "/b/a"),
        ("/a/b", "/a/b", "/a%2Fb"),
        ("/a?", "/a?", "/a"),
        ("/a$", "/a#fragment", "/a?x"),
        ("/$", "", "/a"),
        ("/?q", "?q", "/q"),
        ("/a$b", "/a$b", "/a"),
        ("/*%2Fx", "/go?to=%2Fx", "/go/x"),
        ("/*%2Fx$", "/go?to=/x", "/go/x"),
        ("/*%", "/a%20b", "/ab"),
        ("/*%", "/a%2Cb", "/a,b"),
        ("/a b", "/a%20b", "/a"),
        ("/*[x]", "/a?b%5Bx%5D", "/a?bx"),
        ("/private", "/public/../private", "/public/.."),
        ("/private", "/private/%2e%2E/public", "/public/./private"),
        ("/*aa*aa$", "/aaaa", "/aaa"),
    ],
)
def test_patterns(pattern, closed, opened):
    body = group(f"Disallow: {pattern}")
    assert not allows(body, closed) and allows(body, opened)


def test_length_is_measured_as_written():
    assert not allows(group("Allow: /abc", "Disallow: /%61b"), "/abc")
    assert not allows(group("Allow: /abc", "Disallow: /a***"), "/abc")


@pytest.mark.parametrize(
    ("named", "agent", "applies"),
    [
        ("EXAMPLEBOT", "examplebot", True),
        ("ExampleBot/2.1", "ExampleBot", True),
        ("Example", "ExampleBot", False),
        ("ExampleBot", "ExampleBot-News", False),
        ("MJ12bot", "MJ12bot", True),
        ("MJ13bot", "MJ12bot", False),
        ("archive.is", "archive.org_bot", False),
        ("newsbot", "shopbot (+https://example.com/newsbot)", False),
    ],
)
def test_a_group_applies_when_its_token_is_the_agents(named, agent, applies):
    assert allows(f"User-agent: {named}\nDisallow: /", "/", agent) is not applies


def test_the_first_token_with_a_group_wins():
    body = b"User-agent: *\nDisallow: /1\nUser-agent: b\nDisallow: /2\nUser-agent: a\nDisallow: /3"
    groups = [
        Rules.parse(body, agent).decide("/").group for agent in (["a", "b"], ["x", "b"], ["x"])
    ]
    assert groups == ["a", "b", "*"]


@pytest.mark.parametrize("record", ["Sitemap: /s.xml", "Crawl-delay: 1", "Noindex: /x", ""])
def test_other_records_end_no_group(record):
    assert not allows(
        f"User-agent: ExampleBot\n{record}\nUser-agent: b\n{record}\nDisallow: /", "/"
    )


def test_a_crawl_delay_belongs_to_the_agents_above_it():
    body = b"User-agent: a\nCrawl-delay: 1\nUser-agent: b\nUser-agent: c\nCrawl-delay: 9\n"
    body += b"User-agent: d\nDisallow: /\n"
    assert [Rules.parse(body, agent).crawl_delay for agent in "abcd"] == [1, 9, 9, None]


@pytest.mark.parametrize("value", ["-1", "nan", "soon", "", "1e999"])
def test_a_nonsense_crawl_delay_is_absent(value):
    assert Rules.parse(group(f"Crawl-delay: {value}").encode(), "a").crawl_delay is None


def test_sitemaps_are_global():
    body = b"Sitemap: /a\nUser-agent: other\nsitemap: https://x.example/b # c\nSitemap: /a\n"
    assert Rules.parse(body, "ExampleBot").sitemaps == ["/a", "https://x.example/b"]


SAVED = "# shop\nUser-agent: *\nDisallow: /café\n"


@pytest.mark.parametrize(
    "body",
    [
        *(SAVED.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
        *(SAVED.encode(name) for name in ("utf-32", "latin-1")),
        *(SAVED.replace("\n", end).encode() for end in ("\r", "\r\n")),
        "\n  USER AGENT : * # all\n\tDisalow /café  ".encode(),
        "\nuseragent *\n\xa0Disallow:\xa0/café\xa0".encode(),
        b"\x00\xff\xfe garbage \x80\nUser-agent: *\nDisallow: /caf\xc3\xa9",
    ],
)
def test_files_as_people_save_them(body):
    rules = Rules.parse(body, "ExampleBot")
    assert rules.decide("/tea").allowed
    decision = rules.decide("/caf%C3%A9")
    assert (decision.allowed, decision.rule, decision.line) == (False, "Disallow: /café", 3)


@pytest.mark.parametrize("separator", ["\u2028", "\x0b", "\x0c", "\x85"])
def test_only_cr_and_lf_end_a_line(separator):
    assert allows(group(f"# note{separator}Disallow: /"), "/")


def test_text_is_refused_with_a_clear_error():
    with pytest.raises(TypeError, match="must be bytes"):
        Rules.parse("User-agent: *", "a")
