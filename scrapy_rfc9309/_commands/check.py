"""`scrapy robots check`: its input and output."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scrapy import Request, Spider
from scrapy.exceptions import UsageError
from scrapy.settings import Settings
from scrapy.spiderloader import get_spider_loader
from scrapy.utils.conf import arglist_to_dict

from .._audit.conditions import BY_OUTAGE, BY_RULES
from .._core.agents import read_agent
from .._core.origins import origin_of
from .._core.records import as_text, to_utf8
from .._core.text import printable
from .dry_run import DryRun


def run(operands: list[str], opts: argparse.Namespace, settings: Settings) -> int:
    try:
        agent = None if opts.agent is None else read_agent(opts.agent, "--agent", or_header=True)
        body = None if opts.file is None else Path(opts.file).read_bytes()
    except ValueError as error:
        raise UsageError(str(error)) from None
    except OSError as error:
        raise UsageError(f"--file {opts.file} cannot be read: {error.strerror}") from None
    opts.spider = opts.spider and opts.spider[-1]
    urls = _read_urls(operands, from_input=not opts.spider)
    if not urls and not opts.spider:
        raise UsageError("check needs URLs, as arguments or on standard input, or --spider")
    dry_run = DryRun(urls, agent, body)
    verdicts = dry_run.run(settings, opts, _spider(opts, settings), _arguments(opts))
    if not verdicts:
        raise UsageError(f"the spider {opts.spider} has no start URLs; name some URLs")
    if opts.format == "json":
        print(json.dumps(verdicts, indent=2))
    else:
        print("\n".join(map(printable, _lines(verdicts))))
    if any(verdict["unreachable"] for verdict in verdicts):
        return BY_OUTAGE
    return 0 if all(verdict["allowed"] for verdict in verdicts) else BY_RULES


def _read_urls(operands: list[str], from_input: bool) -> list[str]:
    lines = [operand for operand in operands if operand != "-"]
    if "-" in operands or (from_input and not operands and not sys.stdin.isatty()):
        lines += map(as_text, to_utf8(sys.stdin.buffer.read()).splitlines())
    urls = [url for line in lines if (url := line.strip().strip("\ufeff")) and url[0] != "#"]
    for url in urls:
        try:
            if origin_of(Request(url).url) is None:
                raise ValueError("only http and https have a robots.txt")
        except ValueError as error:
            raise UsageError(
                f"{url!r} is not a URL like https://example.com/page: {error}"
            ) from None
    return urls


def _spider(opts: argparse.Namespace, settings: Settings) -> type[Spider]:
    if not opts.spider:
        return type("Check", (Spider,), {"name": "robots_check"})
    loader = get_spider_loader(settings)
    if opts.spider not in loader.list():
        known = ", ".join(sorted(loader.list())) or "none; run this inside a project"
        raise UsageError(f"there is no spider {opts.spider!r} (spiders: {known})")
    return loader.load(opts.spider)


def _arguments(opts: argparse.Namespace) -> dict[str, str]:
    try:
        return arglist_to_dict(opts.spider_arguments or [])
    except ValueError:
        raise UsageError("-a takes NAME=VALUE") from None


def _lines(verdicts: list[dict[str, Any]]) -> Iterator[str]:
    traps = {}
    for each in verdicts:
        word = "allowed" if each["allowed"] else "disallowed"
        yield f"{'unreachable' if each['unreachable'] else word:<11} {each['url']}"
        source = each["override"] or (each["line"] and f"line {each['line']}")
        details: list[Any] = [
            f"{each['rule']} ({source})"
            if each["rule"]
            else not each["reason"] and "no rule matches",
            each["reason"],
            each["group"] and f"group {each['group']}",
            each["crawl_delay"] and f"Crawl-delay {each['crawl_delay']:g} s",
            each["visit_time"] and f"Visit-time {each['visit_time']} (not enforced)",
        ]
        yield f"{'':<11} {'; '.join(filter(None, details))}"
        traps[each["robots_txt"]] = each["traps"]
    for source, found in traps.items():
        for trap in found:
            yield f"warning: {source}, line {trap['line']}: {trap['message']}"
