"""The actions of `scrapy robots`: their options and help."""

from __future__ import annotations

from typing import Any, NamedTuple


class Action(NamedTuple):
    #: A module of this package, and the function in it that runs the action.
    function: str
    syntax: str
    description: str
    formats: list[str]
    #: By flag, the arguments for argparse.
    options: dict[str, dict[str, Any]]
    examples: list[str]


def _value(metavar: str, help: str, **more: str) -> dict[str, Any]:
    return {"metavar": metavar, "help": help, **more}


def _values(metavar: str, help: str, **more: str) -> dict[str, Any]:
    return _value(metavar, f"{help} (may be repeated)", action="append", **more)


def _switch(help: str) -> dict[str, Any]:
    return {"action": "store_const", "const": True, "help": help}


_REASON = {"--reason": _value("TEXT", "why, for status, the log and the audit log")}

ACTIONS = {
    "check": Action(
        "check.run",
        "check [URL ...] [options]",
        "Give the verdict for each URL without fetching it. Without URLs, read them from standard "
        "input. Exits with 0 if all are allowed, 3 if one is disallowed or reserved, and 4 if a "
        "robots.txt is unreachable.",
        ["text", "json"],
        {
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
        "report LOG ... [options]",
        "Sum up audit logs. Exits with 0 if the crawl passed, 3 if rules shut it out, 4 if it got "
        "no page for another reason or lost more than half of its requests, and 1 for a bad log.",
        ["text", "json", "junit", "markdown", "html", "urls"],
        {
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
        "selftest [options]",
        "Crawl built-in sites with the project's settings. Exits with 1 if the project misbehaves.",
        ["text"],
        {},
        ["selftest", "selftest -L DEBUG"],
    ),
    "status": Action(
        "control.status",
        "status [options]",
        "List what is waiting in running crawls, why and until when, the pauses and quotas in the "
        "store, and how much of each of the project's limits is left.",
        ["text", "json"],
        {},
        ["status", "status --format json"],
    ),
    "pause": Action(
        "control.pause",
        "pause URL DURATION [options]",
        "Pause a site, in running crawls and in those that start later. Its requests are kept. URL "
        "may be a bare host. It stands for HTTP and HTTPS, with and without 'www.', on every port "
        "unless it names one. A duration is such as 90 (seconds), 30m, 1h30m or 2d.",
        ["text"],
        _REASON,
        ["pause https://example.com 30m --reason 'the owner rang'"],
    ),
    "limit": Action(
        "control.limit",
        "limit URL RATE [options]",
        "Add a rate for a site, named as for pause, until it is resumed. The rate replaces an "
        "earlier one of this command's for a window of the same length.",
        ["text"],
        _REASON,
        ["limit https://example.com 2/second", "limit https://example.com '60/minute; 5000/day'"],
    ),
    "resume": Action(
        "control.resume",
        "resume URL [options]",
        "Lift what pause and limit have set for a site. What the site itself asked for stays.",
        ["text"],
        {"--forget": _switch("also drop the site's pause, quotas, learned rate, turns and outage")},
        ["resume https://example.com", "resume https://example.com --forget"],
    ),
}
