"""Seeded random input: against a plain model, against Protego, and for crashes."""

import json
import random
import re
from math import inf

import pytest
from protego import Protego

from scrapy_rfc9309 import Rules
from scrapy_rfc9309._audit.formats import as_json, as_junit, as_markdown, as_text
from scrapy_rfc9309._audit.page import as_html
from scrapy_rfc9309._audit.summary import Summary
from scrapy_rfc9309._audit.writer import AuditError
from scrapy_rfc9309._core.directives import read_directives
from scrapy_rfc9309._core.inflate import inflate
from scrapy_rfc9309._core.traps import find_traps

from .support import ROOT


def word(chance, letters, longest):
    return "".join(chance.choices(letters, k=chance.randint(0, longest)))


def soup(chance, pieces, longest=30):
    return "".join(chance.choices(pieces, k=chance.randint(0, longest)))


def random_rules(chance, count):
    return [
        (chance.random() < 0.5, "/" + word(chance, "abc/*", 7) + chance.choice(["", "", "$"]))
        for _ in range(count)
    ]


def as_file(rules):
    lines = [f"{'Allow' if allow else 'Disallow'}: {pattern}" for allow, pattern in rules]
    return "\n".join(["User-agent: *", *lines])


@pytest.mark.parametrize("count", [3, 20, 200])
def test_verdicts_follow_the_longest_match_of_section_2_2_2(count):
    chance = random.Random(count)
    for _ in range(3000 // count):
        rules = random_rules(chance, count)
        parsed = Rules.parse(as_file(rules).encode(), "a")
        for path in ("/" + word(chance, "abc/", 9) for _ in range(10)):
            matching = [
                (len(pattern), allow, -line)
                for line, (allow, pattern) in enumerate(rules, 2)
                if re.match(re.sub(r"\*+", ".*", pattern), path)
            ]
            _, allowed, line = max(matching, default=(0, True, 0))
            decision = parsed.decide(f"http://h{path}")
            assert (decision.allowed, decision.line) == (allowed, -line or None), (rules, path)


def test_verdicts_agree_with_protego():
    chance = random.Random(0)
    for _ in range(300):
        groups = [
            # Without anchors, on which we differ on purpose.
            as_file(
                (allow, p.rstrip("$")) for allow, p in random_rules(chance, chance.randint(1, 6))
            ).replace("*", chance.choice(["*", "FooBot", "barbot"]), 1)
            for _ in range(3)
        ]
        text = "\n\n".join(groups)
        ours, theirs = Rules.parse(text.encode(), "foobot"), Protego.parse(text)
        for url in ("http://h/" + word(chance, "abc/", 6) for _ in range(20)):
            assert ours.decide(url).allowed == theirs.can_fetch(url, "foobot"), (text, url)


INTENDED_DIFFERENCES = {
    "a prefix of the token is another agent": ("User-agent: Foo\nDisallow: /", "/", True),
    "a version may follow the token": ("User-agent: FooBot/2.1\nDisallow: /", "/", False),
    "other records end no group": (
        "User-agent: FooBot\nCrawl-delay: 1\nUser-agent: b\nDisallow: /",
        "/",
        False,
    ),
    "index.html opens only itself": ("User-agent: *\nDisallow: /\nAllow: /index.html", "/", False),
    "length is as written": ("User-agent: *\nDisallow: /admin\nAllow: /*?a=", "/admin?a=1", False),
    "a final $ is never literal": ("User-agent: *\nDisallow: /a$", "/a$b", True),
    "a query's slash equals its escape": ("User-agent: *\nDisallow: /?a=/", "/?a=%2F", False),
    "dot segments are also resolved": ("User-agent: *\nDisallow: /a", "/b/../a", False),
    "only CR and LF end a line": ("User-agent: *\n#\u2028Disallow: /", "/", True),
}


@pytest.mark.parametrize("difference", INTENDED_DIFFERENCES)
def test_intended_differences_from_protego(difference):
    text, path, allowed = INTENDED_DIFFERENCES[difference]
    assert Rules.parse(text.encode(), "FooBot").decide(f"http://h{path}").allowed is allowed
    if Protego.parse(text).can_fetch(f"http://h{path}", "FooBot") is allowed:
        pytest.skip("this Protego agrees with us")


def test_no_robots_txt_or_url_crashes_the_parser():
    chance = random.Random(1)
    pieces = ["User-agent:", "Disallow:", "Allow:", "Crawl-delay:", "Request-rate:", "Sitemap:"]
    pieces += ["Visit-time:", "\nUser-agent: *\n", "9" * 400, "%2F", *"\n\n\r*$/?%#:. \x001é\ud800"]
    for _ in range(3000):
        body = soup(chance, pieces).encode(chance.choice(["utf-8", "utf-16"]), "surrogatepass")
        body = chance.randbytes(chance.choice([0, 0, 3])) + body
        rules = Rules.parse(body, "a")
        decision = rules.decide("http://h" + soup(chance, pieces, 5))
        assert decision.allowed or decision.line
        assert rules.crawl_delay is None or 0 <= rules.crawl_delay < inf
        assert all(rules.sitemaps) and all(line > 0 for line, _ in find_traps(body))


def test_no_x_robots_tag_crashes():
    chance = random.Random(3)
    pieces = ["noindex", "none", "bot", "max-snippet", "unavailable_after", "25", *":,; \n\x00é"]
    for _ in range(5000):
        found = read_directives(
            [soup(chance, pieces)], [("robots", soup(chance, pieces))], ("bot",)
        )
        assert "none" not in found and all(name == name.lower().strip() for name in found)


def test_no_compressed_body_crashes():
    chance = random.Random(4)
    for _ in range(2000):
        body = chance.choice([b"", b"\x1f\x8b\x08", b"x\x9c"]) + chance.randbytes(20)
        try:
            assert len(inflate(body, chance.choice(["gzip", "deflate", "br", "zstd"]), 100)) < 1e6
        except ValueError as error:
            assert "data" in str(error)


def test_a_damaged_audit_log_is_reported_or_refused(tmp_path):
    chance, path = random.Random(5), tmp_path / "log"
    whole = (ROOT / "tests" / "formats" / "audit-1.jsonl").read_text().splitlines()
    odd = [None, -1, 1e999, 10**400, "", "\ud800<", [], {}, True, "close"]
    outcomes = set()
    for _ in range(1500):
        records = [json.loads(line) for line in whole]
        record = chance.choice(records)
        record[chance.choice(list(record))] = chance.choice(odd)
        text = "\n".join(map(json.dumps, records)).encode()
        cut = chance.randrange(len(text))
        path.write_bytes(text if chance.random() < 0.8 else text[:cut] + chance.randbytes(1))
        summary = Summary(["disallowed"])
        try:
            summary.read(path)
        except AuditError:
            outcomes.add("refused")
            continue
        for render in (as_text, as_json, as_junit, as_markdown, as_html):
            assert "".join(render(summary)).encode()
        outcomes.add("reported")
    assert outcomes == {"refused", "reported"}
