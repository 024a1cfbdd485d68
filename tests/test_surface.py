"""The whole public surface. What a release had must stay, and the reference must list it all."""

import dataclasses
import inspect
import re
from collections import Counter
from functools import cache

import pytest
from scrapy.exceptions import IgnoreRequest

import scrapy_rfc9309
from scrapy_rfc9309 import _settings, components, exceptions, signals, testing
from scrapy_rfc9309._commands.actions import ACTIONS
from scrapy_rfc9309._reports.ends import LOCKOUTS

from .support import ROOT, STATS

pytestmark = pytest.mark.unit
REFERENCE = (ROOT / "docs" / "reference.md").read_text()
SOURCE = "".join(path.read_text() for path in (ROOT / "scrapy_rfc9309").rglob("*.py"))

#: Every callable of release 0.1 by its path, with its parameters. "*" starts the keyword-only ones.
RELEASED = {
    "Addon.update_settings": "self settings",
    "Decision": "* allowed rule line group override reason unreachable",
    "OriginPaused": "url origin cause",
    "RobotsDisallowed": "url origin cause decision",
    "RobotsUnreachable": "url origin cause",
    "Rules.decide": "self url",
    "Rules.parse": "body agent",
    "robots_decision": "spider url * agent",
    "robots_directives": "spider response",
    "robots_sitemaps": "spider url",
    "testing.CrawlResult": "items stats log",
    "testing.Hit": "time method path headers body status answered",
    "testing.Reply": "status body headers delay fault",
    "testing.Site": "robots routes * host tls",
    "testing.Site.url": "self path",
    "testing.run_spider": "spider * settings timeout",
}
RELEASED_ATTRIBUTES = """
    Rules.crawl_delay Rules.sitemaps exceptions.OriginPaused exceptions.RobotsDisallowed
    exceptions.RobotsUnreachable signals.origin_paused signals.origin_resumed testing.robots_site
    testing.CrawlResult.finish_reason testing.Site.close testing.Site.gaps testing.Site.pages
    testing.Site.paths testing.Site.robots_hits"""
RELEASED_SETTINGS = """
    AUDIT_LOG CACHE_TTL MAX_PAUSE MAX_REFUSALS MAX_SIZE OVERRIDES PAGE_DIRECTIVES STORE
    UNREACHABLE_TTL UNREACHABLE_WAIT"""
RELEASED_STATS = """
    allowed bypassed disallowed unreachable browser/allowed browser/bypassed browser/disallowed
    browser/unreachable overridden outages from_store refusals retries pauses resumes given_up
    dropped/nofollow dropped/noindex"""


def find(path):
    found = scrapy_rfc9309
    for name in path.split("."):
        found = getattr(found, name)
    return found


@pytest.mark.parametrize("path", RELEASED)
def test_a_released_call_still_binds(path):
    positional, _, keywords = (part.split() for part in RELEASED[path].partition("*"))
    signature = inspect.signature(find(path))
    assert list(signature.parameters)[: len(positional)] == positional
    assert set(keywords) <= set(signature.parameters)
    signature.bind(*positional, **dict.fromkeys(keywords))


def test_released_names_are_still_there():
    assert all(find(path) is not None for path in RELEASED_ATTRIBUTES.split())
    assert {f"RFC9309_{name}" for name in RELEASED_SETTINGS.split()} <= set(_settings._NAMES)
    assert {f"rfc9309/{name}" for name in RELEASED_STATS.split()} <= STATS
    assert all(issubclass(find(name), IgnoreRequest) for name in exceptions.__all__)


def test_nothing_else_is_public():
    names = {name for name in dir(scrapy_rfc9309) if name[0].isalpha()}
    assert names - {"components", "exceptions", "testing"} == set(scrapy_rfc9309.__all__)
    assert set(testing.__all__) == {"CrawlResult", "Hit", "Reply", "Site", "run_spider"}


def entries_of(text):
    """The headings that are a name, and the rows of the tables of names."""
    tables = re.sub(r"(?s)\n## Commands\n.*?\n## ", "\n## ", text)  # whose rows are options
    lines = tables.splitlines()
    following = [*lines[1:], ""]
    rows = [
        line for line, after in zip(lines, following, strict=True) if not after.startswith("|-")
    ]
    return [line for line in rows if line.startswith("| ")] + re.findall(r"^### `.*", text, re.M)


def names_in(text):
    """The names in each heading or first cell. That of a function is without its arguments."""
    cells = (entry.removeprefix("|").split("|")[0] for entry in entries_of(text))
    return [name for cell in cells for name in re.findall(r"`(?:await )?([^`(]+)[^`]*`", cell)]


def section_of(name):
    return REFERENCE.split(f"\n### `{name}`\n")[1].split("\n##")[0]


@cache
def surface():
    fields = [each.name for each in dataclasses.fields(scrapy_rfc9309.Decision)]
    modules = {"signals", "Decision", "Preference", "Rules"}  # which have sections, and no row
    meta = re.findall(
        r'"((?:robots_(?:agent|cost|delay|limits|overrides|purpose|target)|dont_(?:obey|retry))\w*)"',
        SOURCE,
    )
    of_scrapy = re.findall(r'"((?:ROBOTSTXT|RETRY)_[A-Z_]+)"', SOURCE)
    reasons = [*LOCKOUTS.values(), *re.findall(r'"(\w+_failed)"', SOURCE)]
    public = {*scrapy_rfc9309.__all__, *components.__all__, *signals.__all__} - modules
    commands = [f"scrapy robots {name}" for name in ACTIONS]
    return {*public, *_settings._NAMES, *STATS, *fields, *meta, *of_scrapy, *reasons, *commands}


def faults_of(reference):
    # A signal and a finish reason share the name origin_paused.
    expected, listed = Counter([*surface(), "origin_paused"]), Counter(names_in(reference))
    return list((expected - listed) + (listed - expected))


def test_the_reference_is_complete():
    assert not faults_of(REFERENCE)
    for name, (default, *_) in _settings._NUMBERS.items():
        assert f"Default: `{default}`\n" in section_of(name)


@pytest.mark.parametrize("name", re.findall(r"^### `(\w+)`", REFERENCE, re.M))
def test_a_setting_or_key_has_its_default_and_an_example(name):
    text, example = section_of(name).split("```python\n")
    assert text.startswith("\nDefault: ") and name in example


@pytest.mark.parametrize("name", ACTIONS)
def test_a_command_has_its_options_and_an_example(name):
    section, arguments = section_of(f"scrapy robots {name}"), ACTIONS[name].arguments
    options = [each for each in arguments if each.startswith("-")]
    formats = arguments.get("--format", {}).get("choices", [])
    assert f"\nscrapy robots {name}" in section
    assert [each for each in (*options, *formats) if f"`{each}`" not in section] == []


def test_no_entry_of_the_reference_can_go_unnoticed():
    entries = entries_of(REFERENCE)
    assert [each for each in entries if not faults_of(REFERENCE.replace(each, ""))] == []
