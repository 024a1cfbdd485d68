"""The actions of `scrapy robots`: their options and help."""

from __future__ import annotations

from typing import Any, NamedTuple


class Action(NamedTuple):
    #: A module of this package, and the function in it that runs the action.
    function: str
    description: str
    #: By operand or flag, what argparse's `add_argument` is given.
    arguments: dict[str, dict[str, Any]]
    examples: list[str]


def _value(metavar: str, help: str, **more: str) -> dict[str, Any]:
    return {"metavar": metavar, "help": help, **more}


def _values(metavar: str, help: str, **more: str) -> dict[str, Any]:
    return _value(metavar, f"{help} (may be repeated)", action="append", **more)


def _switch(help: str) -> dict[str, Any]:
    return {"action": "store_true", "help": help}


def _formats(*others: str) -> dict[str, Any]:
    return {"choices": ["text", *others], "default": "text"}


_SITE = {"site": _value("URL", "a URL of the site, or its host")}
_REASON = {"--reason": _value("TEXT", "why, for status, the log and the audit log")}

ACTIONS = {
    "check": Action(
        "check.run",
        "Give the verdict for each URL without fetching it. Without URLs, read them from standard "
        "input. Exits with 0 if all are allowed, 3 if one is disallowed or reserved, and 4 if a "
        "robots.txt is unreachable.",
        {
            "urls": _value("URL", "a URL to check, or - for standard input", nargs="*"),
            "--format": _formats("json"),
            "--agent": _value("TOKEN", "the product token, or several with commas"),
            "--purpose": _values("PURPOSE", "search, ai-input or ai-train: show what is reserved"),
            "--file": _value("FILE", "read this robots.txt instead of fetching one"),
            "--spider": _values("NAME", "use this spider's agent, overrides and start URLs"),
            "--all-spiders": _switch("check every spider of the project"),
            "-a": _values("NAME=VALUE", "an argument for the spiders", dest="spider_arguments"),
            "--against": _values(
                "LOG", "show what has changed since this audit log, and what that now forbids"
            ),
        },
        [
            "check https://example.com/shoes --agent ExampleBot",
            "check --all-spiders",
            "check --against audit.jsonl",
        ],
    ),
    "report": Action(
        "report.run",
        "Sum up audit logs. Exits with 0 if the crawl passed, 3 if rules shut it out, 4 if it got "
        "no page for another reason or lost more than half of its requests, and 1 for a bad log.",
        {
            "logs": _value("LOG", "the path of an audit log (RFC9309_AUDIT_LOG)", nargs="+"),
            "--format": _formats("json", "junit", "markdown", "html", "urls"),
            "--fail-on": _values(
                "KIND[:SHARE]",
                "in place of the limit of one half, fail on any request that was disallowed, "
                "reserved, bypassed, unreachable, given-up, blocked or lost, or with a share, on "
                "more than that share of all requests",
            ),
            "--partial": _switch("judge a crawl that was killed or is still running"),
            "--origin": _values("URL", "report on this origin or host alone, and name no other"),
        },
        [
            "report audit.jsonl --fail-on blocked:5%,disallowed:20%",
            "report audit.jsonl --origin https://example.com --format html > report.html",
            "report audit.jsonl --format urls > failed.txt",
        ],
    ),
    "selftest": Action(
        "selftest.run",
        "Crawl built-in sites with the project's settings. Exits with 1 if the project misbehaves.",
        {},
        ["selftest", "selftest -L DEBUG"],
    ),
    "status": Action(
        "control.status",
        "List what is waiting in running crawls, why and until when, the pauses and quotas in the "
        "store, and how much of each of the project's limits is left.",
        {"--format": _formats("json")},
        ["status", "status --format json"],
    ),
    "pause": Action(
        "control.pause",
        "Pause a site, in running crawls and in those that start later. Its requests are kept. URL "
        "may be a bare host. It stands for HTTP and HTTPS, with and without 'www.', on every port "
        "unless it names one.",
        {**_SITE, "duration": _value("DURATION", "90 (seconds), 30m, 1h30m or 2d"), **_REASON},
        ["pause https://example.com 30m --reason 'the owner rang'"],
    ),
    "limit": Action(
        "control.limit",
        "Add a rate for a site, named as for pause, until it is resumed. The rate replaces an "
        "earlier one of this command's for a window of the same length.",
        {**_SITE, "rate": _value("RATE", "as in RFC9309_LIMITS"), **_REASON},
        ["limit https://example.com 2/second", "limit https://example.com '60/minute; 5000/day'"],
    ),
    "resume": Action(
        "control.resume",
        "Lift what pause and limit have set for a site. What the site itself asked for stays.",
        {
            **_SITE,
            "--forget": _switch("also drop the site's pause, quotas, rate, turns and outage"),
        },
        ["resume https://example.com", "resume https://example.com --forget"],
    ),
}
