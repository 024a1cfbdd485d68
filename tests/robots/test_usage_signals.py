"""Reading usage preferences. Expected values are from each signal's own documents."""

import json

import pytest

from scrapy_rfc9309 import Rules
from scrapy_rfc9309._rules.traps import find_traps, merged_group_cause
from scrapy_rfc9309._rules.usage import (
    Preference,
    RobotsUsage,
    TdmRep,
    combine,
    page_preferences,
    read_purposes,
)

pytestmark = pytest.mark.unit

NO_TRAINING = {"ai-train": False}
NO_AI = {"ai-input": False, "ai-train": False}
ANY_AI = {"ai-input": True, "ai-train": True}


def verdicts(preferences):
    return {purpose: each.allowed for purpose, each in combine(preferences).items()}


def in_robots(text, path="/page", agent="ExampleBot"):
    return verdicts(RobotsUsage.parse(text.encode(), agent).preferences(f"http://h{path}"))


def group(*lines):
    return "\n".join(["User-agent: *", *lines])


def tdmrep(*rules):
    listed = [{"location": location, "tdm-reservation": value} for location, value in rules]
    return TdmRep.parse(json.dumps(listed).encode())


@pytest.mark.parametrize(
    ("value", "purposes"),
    [
        (None, ()),
        ("", ()),
        ("search, ai-train", ("search", "ai-train")),
        ('["ai-input"]', ("ai-input",)),
        (["search", "search"], ("search",)),
        ({"search", "ai-train"}, ("ai-train", "search")),
    ],
)
def test_purposes_are_a_list(value, purposes):
    assert read_purposes(value, "RFC9309_PURPOSE") == purposes


@pytest.mark.parametrize("value", ["ai-training", ["train-ai"], "[", True, [[]], {"search": 1}])
def test_a_bad_purpose_is_named_with_those_accepted(value):
    with pytest.raises(ValueError, match=r"RFC9309_PURPOSE .*search, ai-input, ai-train"):
        read_purposes(value, "RFC9309_PURPOSE")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("Content-Signal: search=yes,ai-train=no,use=reference", {"search": True} | NO_TRAINING),
        ("content-signal : AI-Train = No , ai-input=no # why", NO_AI),
        ("\ufeffContent-Signal:\xa0ai-train=no\xa0ai-input=no", NO_AI),
        ("Content-Signal: ai-train=no, ai-train=yes", NO_TRAINING),
        ("Content-Signal: ai-train=nope, not-ai-train=no, search", {}),
        ("# Content-Signal: ai-train=no", {}),
        ("Content-Usage: train-ai=n, search=y", {"search": True} | NO_TRAINING),
        ("Content-Usage: train-ai=n;why=1, novel=n", NO_TRAINING),
        ("Content-Usage: train-ai=n, train-ai=y", {"ai-train": True}),
        ("Content-Usage: ai-use=n", {"ai-input": False}),
        ("Content-Usage: bots=n, search=y", {"search": True} | NO_AI),
        ('Content-Usage: train-ai="n", search=no, ai-use', {}),
        ("Content-Usage: train-ai=N, search=(n)", {}),
        ("Content-Usage: train-ai=n, Search=n", {}),
        ("Content-Usage: train-ai=n,", {}),
        ("Content-Usage:", {}),
    ],
)
def test_a_line_of_robots_txt(line, said):
    assert in_robots(group(line)) == said


def test_a_preference_names_its_line():
    body = group("Allow: /", " Content-Signal: ai-train=no # why").encode("utf-16")
    assert RobotsUsage.parse(body, "a").preferences("/") == [
        Preference("ai-train", False, "robots.txt", "Content-Signal: ai-train=no", 3)
    ]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("/a", NO_TRAINING),
        ("/ok/a", {"ai-train": True}),
        ("/%6Fk/a", {"ai-train": True}),
        ("/ok/../a", NO_TRAINING),
        ("/ok/a.pdf", NO_TRAINING),
        ("/both", {"search": True} | NO_TRAINING),
        ("/silent", {"search": True}),
        ("/broken", NO_TRAINING),
        ("/private", {}),
    ],
)
def test_content_usage_takes_the_longest_path(order, path, said):
    values = ["train-ai=n", "/ok/\ttrain-ai=y", "/ok/*.pdf$ train-ai=n", "/silent search=y"]
    values += ["/both train-ai=y, search=y", "/both train-ai=n", "/broken ?"]
    lines = [f"Content-Usage: {value}" for value in values[::order]]
    assert in_robots(group(*lines, "Disallow: /private"), path) == said


def test_content_signal_takes_the_longest_path_for_each_label():
    text = group("Content-Signal: ai-train=no, ai-input=no", "Content-Signal: /blog/ ai-input=yes")
    assert in_robots(text, "/blog/1") == {"ai-input": True} | NO_TRAINING
    assert in_robots(text, "/shop") == NO_AI


def test_one_signal_does_not_lift_the_others_reservation():
    text = group("Content-Usage: /page train-ai=y", "Content-Signal: ai-train=no")
    assert in_robots(text) == NO_TRAINING


def test_a_signal_belongs_to_the_agents_named_above_it():
    text = group("Content-Signal: ai-train=no", "User-agent: a", "User-agent: b")
    text += "\nContent-Signal: search=no\nAllow: /\nUser-agent: c\nAllow: /\n"
    text += group("Content-Signal: ai-input=no")
    said = [in_robots(text, agent=agent) for agent in ("x", "A", ["x", "b"], "c")]
    assert said == [NO_AI, {"search": False}, {"search": False}, {}]


def test_above_the_first_group_only_content_signal_counts():
    text = "Content-Signal: ai-train=no, ai-input=no\nContent-Usage: search=n\n"
    assert in_robots(text) == NO_AI
    assert in_robots(text + group("Content-Signal: ai-input=yes"))["ai-input"] is True


def test_licences_are_listed_from_any_group():
    body = b"License: https://a.example/1\nUser-agent: b\nlicense: https://b.example/2 # x\n"
    body += b"License: MIT\nLicense: https://a.example/1"
    assert RobotsUsage.parse(body, "a").licenses == ["https://a.example/1", "https://b.example/2"]


@pytest.mark.parametrize("padding", [0, 100])
@pytest.mark.parametrize(
    ("path", "said"),
    [("/open/closed", ANY_AI), ("/open/a.pdf", NO_AI), ("/odd", {}), ("/a", NO_AI)],
)
def test_in_tdmrep_json_the_first_match_wins(padding, path, said):
    rules = [("/*.pdf$", 1), ("/open", 0), ("/open/closed", 1), ("/odd", 2), ("/", 1), ("/a", 0)]
    rules += [(f"/*{number}*z", 0) for number in range(padding)]
    assert verdicts(tdmrep(*rules).preferences(f"http://h{path}")) == said


@pytest.mark.parametrize(
    ("value", "said"), [("1", NO_AI), (1.0, NO_AI), (True, {}), (None, {}), ([1], {})]
)
def test_a_tdm_reservation_is_one_or_zero(value, said):
    assert verdicts(tdmrep(("/", value)).preferences("/")) == said


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_bad_rule_of_tdmrep_json_spoils_no_other(encoding):
    text = '[1, {"location": "/"}, {"location": [], "tdm-reservation": 0}, {"location": "/\\ud800",'
    text += (
        f'"tdm-reservation": 0}},\r\n{{"location": "/", "tdm-reservation": 1, "é": "{"[" * 99}"}}]'
    )
    assert verdicts(TdmRep.parse(text.encode(encoding)).preferences("/")) == NO_AI


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (b"<html>", "not JSON"),
        (b'{"location": "/", "tdm-reservation": 1}', "not a JSON list"),
        (b"[" * 100_000, "not JSON"),
        (b'[{"location": "/", "tdm-reservation": 1}]'.ljust(512_001), "larger than 512000"),
    ],
    ids=["html", "object", "deep", "large"],
)
def test_an_unreadable_tdmrep_json_states_nothing_and_says_why(body, problem):
    parsed = TdmRep.parse(body)
    assert parsed.preferences("/") == [] and problem in parsed.problem


@pytest.mark.parametrize(
    ("headers", "tags", "said"),
    [
        ({"content-usage": ["search=y", "train-ai=n"]}, [], {"search": True} | NO_TRAINING),
        ({"content-usage": ["train-ai=y\ntrain-ai=n"]}, [], NO_TRAINING),
        ({"content-usage": ["train-ai=n", "é"]}, [], {}),
        ({"content-signal": ["ai-train=no"], "content-usage": ["train-ai=y"]}, [], NO_TRAINING),
        ({"tdm-reservation": [" 1"]}, [], NO_AI),
        ({"tdm-reservation": ["1", "0"]}, [], NO_AI),
        ({"tdm-reservation": ["yes"]}, [], {}),
        ({"tdm-reservation": ["1"]}, [("TDM-Reservation", "0")], ANY_AI),
        ({"tdm-reservation": ["1"]}, [("tdm-reservation", "")], NO_AI),
        ({"x-robots-tag": ["NoAI"]}, [("tdm-reservation", "0")], NO_AI),
        ({"x-robots-tag": ["noimageai"]}, [], NO_AI),
        ({"x-robots-tag": ["otherbot: noai", "noindex"]}, [("otherbot", "noai")], {}),
        ({}, [("robots", "index, noimageai")], NO_AI),
        ({}, [("ExampleBot", "noai")], NO_AI),
        ({}, [("description", "noai")], {}),
    ],
)
def test_what_a_page_says_of_itself(headers, tags, said):
    assert verdicts(page_preferences(headers, iter(tags), ("ExampleBot",))) == said


def test_a_page_overrides_tdmrep_json_but_not_robots_txt():
    robots = RobotsUsage.parse(group("Content-Signal: ai-train=no").encode(), "a").preferences("/")
    page = page_preferences({"tdm-reservation": ["0"]}, [], ("a",))
    deciding = combine(robots + tdmrep(("/", 1)).preferences("/") + page)
    assert {purpose: (each.allowed, each.source) for purpose, each in deciding.items()} == {
        "ai-train": (False, "robots.txt"),
        "ai-input": (True, "header"),
    }


@pytest.mark.parametrize("signal", ["Content-Signal: ai-train=no", "Content-Usage: train-ai=n"])
def test_a_group_with_only_a_signal_shares_the_next_groups_rules(signal):
    body = group(signal, "", "User-agent: BadBot", "Disallow: /").encode()
    assert not Rules.parse(body, "a").decide("/page")
    ((line, trap),) = find_traps(body)
    assert line == 2 and signal in trap and "'*' and 'BadBot' are in one group" in trap
    cause = merged_group_cause(body, ("a",))
    assert trap in cause and "Line 2" in cause and "'Disallow: /' on line 5" in cause
    assert merged_group_cause(body, ("BadBot",)) is None


@pytest.mark.parametrize(
    "rest", ["Allow: /\nUser-agent: b\nDisallow: /", "Disallow: /", "User-agent: *\nDisallow: /"]
)
def test_a_group_that_says_what_it_means_is_no_trap(rest):
    body = group("Content-Signal: ai-train=no", rest).encode()
    assert merged_group_cause(body, ("a",)) is None and not list(find_traps(body))


def test_a_signal_that_is_ignored_is_a_trap():
    body = b"Content-Usage: search=n\n" + group("Content-Usage: train-ai = n").encode()
    (first, outside), (second, malformed) = find_traps(body)
    assert (first, second) == (1, 3) and "ignored" in outside and "malformed" in malformed
