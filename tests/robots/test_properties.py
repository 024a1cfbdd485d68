"""Generated rules and URLs, against a plain model of RFC 9309 and against Protego."""

import dataclasses
import pickle
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from protego import Protego

from scrapy_rfc9309 import Decision, Rules

from ..strategies import examples, soup

pytestmark = pytest.mark.unit

# Rules that match no generated path, but make the matcher index its patterns or the URL too.
PADDING = {
    "few rules": [],
    "many rules": [(False, f"/*z{number}") for number in range(200)],
    "long rules": [(False, "/*" + "z" * 7000)],
}


def rule_lists(*pieces, ends=("", "", "$"), **sizes):
    patterns = st.builds("/{}{}".format, soup(*pieces, longest=7), st.sampled_from(ends))
    return st.lists(st.tuples(st.booleans(), patterns), **sizes)


def paths(*pieces):
    return st.lists(soup(*pieces, longest=9).map("/".__add__), min_size=5, max_size=10)


def as_file(rules, agent="*"):
    lines = [f"{'Allow' if allow else 'Disallow'}: {pattern}" for allow, pattern in rules]
    return "\n".join([f"User-agent: {agent}", *lines])


@pytest.mark.parametrize("padding", PADDING)
@examples(100)
@given(rule_lists(*"ab/**", min_size=3, max_size=20), paths(*"ab/"))
def test_verdicts_follow_the_longest_match_of_section_2_2_2(padding, rules, paths):
    parsed = Rules.parse(as_file(rules + PADDING[padding]).encode(), "a")
    for path in paths:
        matching = [
            (len(pattern), allow, -line)
            for line, (allow, pattern) in enumerate(rules, 2)
            if re.match(re.sub(r"\*+", ".*", pattern), path)
        ]
        _, allowed, line = max(matching, default=(0, True, 0))
        decision = parsed.decide(f"http://h{path}")
        assert (decision.allowed, decision.line) == (allowed, -line or None)


@examples(150)
@given(rule_lists(*"a/?**%", "%2F", min_size=3, max_size=10), paths(*"a/?%", "%2F"))
def test_a_rule_that_does_not_match_changes_no_verdict(rules, paths):
    parsed = [Rules.parse(as_file(rules + more).encode(), "a") for more in PADDING.values()]
    for path in paths:
        assert len({each.decide(f"http://h{path}") for each in parsed}) == 1


# Without anchors, on which we differ on purpose.
GROUPS = st.builds(
    as_file,
    rule_lists(*"ab/*", ends=[""], min_size=1, max_size=6),
    st.sampled_from(["*", "FooBot", "barbot"]),
)


@examples(100)
@given(st.lists(GROUPS, min_size=1, max_size=3).map("\n\n".join), paths(*"ab/"))
def test_verdicts_agree_with_protego(text, paths):
    ours, theirs = Rules.parse(text.encode(), "foobot"), Protego.parse(text)
    for url in (f"http://h{path}" for path in paths):
        assert ours.decide(url).allowed == theirs.can_fetch(url, "foobot")


def test_a_rules_decision_is_an_ordinary_frozen_one():
    decision = Rules.parse(b"User-agent: *\nDisallow: /", "a").decide("http://h/")
    expected = Decision(allowed=False, rule="Disallow: /", line=2, group="*")
    assert pickle.loads(pickle.dumps(decision)) == decision == expected
    with pytest.raises(dataclasses.FrozenInstanceError):
        decision.allowed = True


INTENDED_DIFFERENCES = {
    "a prefix of the token is another agent": ("User-agent: Foo\nDisallow: /", "/", True),
    "a bot is not the browser that it names": ("User-agent: Mozilla\nDisallow: /", "/", True),
    "a contact address is no name": ("User-agent: scrapy\nDisallow: /", "/", True),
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
    header = "Mozilla/5.0 (compatible; FooBot/1.0; +https://scrapy.org)"
    assert Rules.parse(text.encode(), header).decide(f"http://h{path}").allowed is allowed
    if Protego.parse(text).can_fetch(f"http://h{path}", header) is allowed:
        pytest.skip("this Protego agrees with us")
