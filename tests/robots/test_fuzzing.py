"""No input makes a parser of the core raise an error that it does not document."""

import gzip
import html
import json
import zlib
from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scrapy_rfc9309 import Rules
from scrapy_rfc9309._base.origins import host_and_port, origin_of
from scrapy_rfc9309._base.text import printable, without_passwords
from scrapy_rfc9309._robots.inflate import inflate
from scrapy_rfc9309._rules.agents import agent_in, read_agent
from scrapy_rfc9309._rules.escapes import requoted, targets_of
from scrapy_rfc9309._rules.overrides import override_decisions, read_overrides
from scrapy_rfc9309._rules.parser import gap_of, visit_time_of
from scrapy_rfc9309._rules.records import unwrap_rendered, within_limit
from scrapy_rfc9309._rules.traps import find_traps, merged_group_cause
from scrapy_rfc9309._rules.usage import (
    PURPOSES,
    RobotsUsage,
    TdmRep,
    combine,
    page_preferences,
    read_purposes,
)
from scrapy_rfc9309._rules.usage.directives import read_directives

from ..strategies import examples, soup

pytestmark = pytest.mark.unit

ODD = [*"*$/?%#:.- \t\x001é\xa0\ufeff\ud800", "%2F", "%a", "/..", "9" * 400]
PATHS = soup(*ODD, "a", longest=8)
STATEMENTS = soup(
    *("train-ai=n", "ai-train=no", "search=y", "bots", "=", "@", "9" * 15, '%"%ff"', ":a:", "?1"),
    *',;()" \n\x00é01',
    longest=8,
)
FIELDS = st.sampled_from(
    [
        *("User-agent:", "User-agent: *", "Disallow: /", "Allow:", "Sitemap:", "License: http://"),
        *("Crawl-delay:", "Request-rate: 1/", "Visit-time:", "Content-Usage:", "Content-Signal:"),
        "",
    ]
)
FILES = st.builds(
    lambda noise, lines, encoding: (
        noise + "\n".join(["User-agent: *", *map("".join, lines)]).encode(encoding, "surrogatepass")
    ),
    st.just(b"") | st.binary(max_size=3),
    st.lists(st.tuples(FIELDS, PATHS | STATEMENTS), max_size=8),
    st.sampled_from(["utf-8", "utf-16"]),
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | PATHS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(PATHS, inner, max_size=2),
    max_leaves=4,
)


@examples(300)
@given(FILES, PATHS)
def test_no_robots_txt_or_url_crashes_the_parser(body, path):
    rules, url = Rules.parse(body, "a"), f"http://h{path}"
    decision = rules.decide(url)
    assert decision.allowed or decision.line
    assert rules.crawl_delay is None or 0 <= rules.crawl_delay <= gap_of(rules) < inf
    assert (visit_time_of(rules) or "UTC").endswith("UTC")
    assert all(rules.sitemaps) and all(line > 0 for line, _ in find_traps(body))
    cause = merged_group_cause(body, "a", url)
    assert cause is None or (cause.isprintable() and not decision)
    usage = RobotsUsage.parse(body, "a")
    assert all(each.purpose in PURPOSES and each.line for each in usage.preferences(url))
    assert all(each.startswith("http") for each in usage.licenses)


@examples(100)
@given(st.lists(soup(*"ab #é", longest=5)), st.integers(0, 40))
def test_a_size_limit_keeps_whole_lines(lines, limit):
    body = "\n".join(lines).encode()
    kept = within_limit(body, limit).splitlines()
    assert kept == body.splitlines()[: len(kept)]


@examples(150)
@given(
    soup("<html>", "<head>", "</head>", "<body>", "<pre>", "</pre>", "&#55296;", "&#0;", *"<a\n"),
    soup(*"<>&\"'; \né", "&amp;", "</pre>"),
)
def test_unwrapping_undoes_rendering_and_nothing_crashes_it(markup, text):
    assert isinstance(unwrap_rendered(markup.encode()), bytes)
    page = f"<html><body><pre>#{html.escape(text)}</pre></body></html>"
    assert unwrap_rendered(page.encode()) == f"#{text}".encode()


@examples(200)
@given(soup("Mozilla/5.0", "compatible", "Bot", "http://", "1.0", "[" * 5000, *'()[];,/ +@"é\x00'))
def test_any_text_gives_an_agent(text):
    for agent in (agent_in(text), read_agent(text, "NAME", or_header=True)):
        assert all(name.strip() for name in agent)
        assert Rules.parse(b"User-agent: *\nDisallow: /", agent).decide("/").group == "*"


@examples(200)
@given(st.sampled_from(["http://", " HTTPS://", "ftp://", ""]), soup(*ODD, *"[]@aß", "::1"))
def test_a_url_has_a_normal_origin_or_a_value_error(scheme, rest):
    url = scheme + rest
    assert all(target.isascii() and target[0] == "/" for target in targets_of(url))
    assert isinstance(requoted(url), str)
    try:
        origin = origin_of(url)
    except ValueError:
        return
    if origin:
        assert origin_of(origin) == origin and 0 <= host_and_port(origin)[1] < 65536


@examples(200)
@given(
    st.dictionaries(
        st.sampled_from(["agent", "host", "allow", "disallow", "min_delay", "on_status", "scope"]),
        VALUES | st.lists(PATHS.map("/".__add__)),
        max_size=2,
    ),
    PATHS,
)
def test_an_override_works_or_is_named_in_an_error(entry, path):
    try:
        overrides = read_overrides([{**entry, "reason": "a licence"}], "NAME")
    except ValueError as error:
        assert str(error).startswith("NAME[0]")
    else:
        assert overrides[0].selects(("a",), "http://h") in (True, False)
        assert override_decisions(overrides, path)


@examples(100)
@given(VALUES | soup(*PURPOSES, *'[]", ', "[" * 5000))
def test_settings_are_read_or_named_in_an_error(value):
    for read in (read_purposes, read_agent, read_overrides):
        try:
            read(value, "NAME")
        except ValueError as error:
            assert str(error).startswith("NAME")


DIRECTIVES = soup(
    "noindex", "none", "bot", "max-snippet", "unavailable_after", "25", *":,; \n\x00é"
)


@examples(200)
@given(DIRECTIVES, DIRECTIVES)
def test_no_x_robots_tag_crashes(header, tag):
    found = read_directives([header], [("robots", tag)], ("bot",))
    assert "none" not in found and all(name == name.lower().strip() for name in found)


@examples(300)
@given(st.lists(STATEMENTS, max_size=2))
def test_no_header_about_usage_crashes(values):
    names = ["content-usage", "content-signal", "tdm-reservation", "x-robots-tag"]
    tags = [("tdm-reservation", value) for value in values]
    found = page_preferences(dict.fromkeys(names, values), tags, ("a",))
    assert set(combine(found)) == {each.purpose for each in found} <= set(PURPOSES)


TDM_RULES = st.fixed_dictionaries(
    {"location": PATHS | VALUES, "tdm-reservation": st.integers(0, 1) | VALUES}
)


@examples(150)
@given(st.lists(TDM_RULES | VALUES, max_size=3).map(json.dumps) | soup(*'[]{}"\\:,1'), PATHS)
def test_no_tdmrep_json_crashes(text, path):
    parsed = TdmRep.parse(text.encode())
    purposes = {each.purpose for each in parsed.preferences(path)}
    assert purposes == set() or (purposes == {"ai-input", "ai-train"} and not parsed.problem)


@examples(200)
@given(
    st.sampled_from([b"", gzip.compress(b"a" * 999, mtime=0), zlib.compress(b"a" * 999)]),
    st.integers(0, 40),
    st.binary(max_size=20),
    st.sampled_from(["gzip", "deflate", "br", "zstd", "gzip, deflate", "other"]),
)
def test_no_compressed_body_crashes(start, cut, rest, encoding):
    try:
        assert len(inflate(start[:cut] + rest, encoding, 100)) < 1e6
    except ValueError as error:
        assert "data" in str(error)


@examples(100)
@given(st.text(), soup(*"ab:@%"))
def test_outside_text_is_safe_to_show(text, password):
    assert printable(text).isprintable()
    assert without_passwords(f"GET http://joe:{password}@h/a") == "GET http://h/a"
