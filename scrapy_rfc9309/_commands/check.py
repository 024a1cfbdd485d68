"""`scrapy robots check`: its input and output."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from scrapy import Spider
from scrapy.exceptions import UsageError
from scrapy.http import HtmlResponse, Response
from scrapy.settings import Settings
from scrapy.spiderloader import get_spider_loader
from scrapy.utils.conf import arglist_to_dict
from scrapy.utils.response import get_meta_refresh

from .._base.masking import masked, masked_data
from .._base.text import printable
from .._reports.audit.baseline import read_baselines
from .._reports.audit.reader import log_paths
from .._robots.fetch import read_response
from .._rules.agents import read_agent
from .._rules.parser import ROBOTS_PATH
from .._rules.status import FetchError
from .._rules.usage import read_purposes
from .._settings import store_url
from .._stores import open_store
from .._stores.base import StoreError
from .._stores.orders import Order, stored_orders
from . import against
from .dry_run import DryRun, Options, run_all
from .findings import exit_code, remarks
from .url_list import HOW_TO_QUOTE, Urls, read_arguments, read_list

_LARGEST_FILE = 1 << 24  # for checking --file. RFC9309_MAX_SIZE applies when its rules are read
_SQLITE = "sqlite:///"


def run(opts: argparse.Namespace, settings: Settings) -> int:
    options, spiders = _options(opts, settings), _spiders(opts, settings)
    if opts.against:
        if opts.urls:
            raise UsageError("--against takes its URLs from the log. Repeat it for another log")
        return _check_against(spiders, options, opts, settings)
    urls = _read_urls(opts.urls, from_input=not spiders)
    if not urls and not spiders:
        raise UsageError(
            "check needs URLs, as arguments or on standard input, or --spider, --all-spiders or "
            "--against"
        )
    dry_runs = [DryRun(spider, options) for spider in spiders] or [DryRun(None, options)]
    for dry_run in dry_runs if urls else ():
        dry_run.requests = [url for url, _ in urls]
        dry_run.cuts = {url: cuts for url, cuts in urls if cuts}
    failed = _run(dry_runs, opts, settings)
    for dry_run in dry_runs:
        for url, cut in dry_run.ambiguous:
            raise UsageError(
                f"{url!r} may be the URL {cut!r} with a note or a column after it, which has "
                f"another verdict. {HOW_TO_QUOTE}"
            )
        if not dry_run.findings and not dry_run.error:
            problem = f"the spider {dry_run.name} has no start URLs"
            if len(dry_runs) == 1 or not opts.all_spiders:
                raise UsageError(f"{problem}; name some URLs")
            _complain(f"{problem}, so it is not checked")
    findings = [finding for dry_run in dry_runs for finding in dry_run.findings]
    if opts.format == "json":
        print(json.dumps([masked_data(finding.encode()) for finding in findings], indent=2))
    else:
        _print(_lines(dry_runs))
        _print(remarks(findings))
    return max(exit_code(findings), failed or not findings)


def _check_against(
    spiders: list[type[Spider]], options: Options, opts: argparse.Namespace, settings: Settings
) -> int:
    baselines = read_baselines(log_paths(opts.against))
    named = {spider.name: spider for spider in spiders}
    for name in named.keys() - baselines.keys() if not opts.all_spiders else ():
        raise UsageError(f"the log has no run of the spider {name!r}")
    pairs = []
    for name, baseline in baselines.items():
        if name in named or not opts.spider:
            pairs.append((baseline, DryRun(named.get(name), options, name)))
            against.repeat(*pairs[-1], None if name in named else settings)
    failed = _run([dry_run for _, dry_run in pairs], opts, settings)
    changes = against.changes(pairs)
    forbidden = [finding for change in changes for finding in change.forbidden.values()]
    if opts.format == "json":
        print(json.dumps([masked_data(change.encode()) for change in changes], indent=2))
    else:
        _print(line for change in changes for line in change.lines())
        _print([*remarks(forbidden), against.conclusion(changes, pairs)])
    for url in against.undecided(pairs):
        _complain(f"{url} is not judged: a rule depends on a masked value. Check the real URL")
    return max(exit_code(forbidden), failed)


def _run(dry_runs: list[DryRun], opts: argparse.Namespace, settings: Settings) -> int:
    """Return 1 if one of several failed. The others are still worth showing."""
    run_all(dry_runs, settings, opts)
    failed = [dry_run for dry_run in dry_runs if dry_run.error]
    for dry_run in failed:
        if len(dry_runs) == 1:
            raise RuntimeError(dry_run.error)
        _complain(f"the spider {dry_run.name} is not checked: {dry_run.error}")
    return int(bool(failed))


def _options(opts: argparse.Namespace, settings: Settings) -> Options:
    try:
        arguments = arglist_to_dict(opts.spider_arguments or [])
    except ValueError:
        raise UsageError("-a takes NAME=VALUE") from None
    try:
        return Options(
            None if opts.agent is None else read_agent(opts.agent, "--agent", or_header=True),
            opts.purpose and read_purposes(",".join(opts.purpose), "--purpose"),
            None if opts.file is None else (opts.file, _read_file(opts.file)),
            arguments,
            [] if opts.file else _pauses(settings),
        )
    except ValueError as error:
        raise UsageError(str(error)) from None
    except OSError as error:
        raise UsageError(f"--file {opts.file} cannot be read: {error.strerror}") from None


def _pauses(settings: Settings) -> list[Order]:
    """Read the project's store, without creating it."""
    try:
        url = store_url(settings)
        is_missing = url.startswith(_SQLITE) and not Path(url.removeprefix(_SQLITE)).exists()
        if is_missing or (store := open_store(url)) is None:
            return []
        with closing(store):
            return [order for order in stored_orders(store) if order.action == "pause"]
    except StoreError as error:  # a CI job often cannot reach the crawls' Redis
        _complain(f"pauses are not known, because the store cannot be read: {error}")
        return []


def _read_file(name: str) -> Response:
    """Return the file as a site would send it."""
    response = HtmlResponse(f"http://localhost{ROBOTS_PATH}", body=Path(name).read_bytes())
    read = read_response(response.url, response, "", _LARGEST_FILE)
    if isinstance(read, FetchError):
        raise ValueError(f"--file {name} {read.cause}")
    if not read.body.strip():
        _complain(f"--file {name} is empty, so it forbids nothing")
    if read.body.lstrip().startswith(b"<") and get_meta_refresh(response)[1]:
        raise ValueError(f"--file {name} is a page with a meta refresh; give the file it leads to")
    return response


def _read_urls(operands: list[str], from_input: bool) -> Urls:
    urls = read_arguments([operand for operand in operands if operand != "-"])
    if "-" in operands or (from_input and not operands and not sys.stdin.isatty()):
        urls += read_list(sys.stdin.buffer.read())
    return urls


def _spiders(opts: argparse.Namespace, settings: Settings) -> list[type[Spider]]:
    if not opts.spider and not opts.all_spiders:
        return []
    loader = get_spider_loader(settings)
    known = sorted(loader.list())
    if not known and opts.all_spiders:
        raise UsageError("--all-spiders found no spider; run this inside a project")
    for name in opts.spider or ():
        if name not in known:
            listed = ", ".join(known) or "none; run this inside a project"
            raise UsageError(f"there is no spider {name!r} (spiders: {listed})")
    return [
        loader.load(name) for name in (known if opts.all_spiders else dict.fromkeys(opts.spider))
    ]


def _lines(dry_runs: list[DryRun]) -> Iterator[str]:
    for dry_run in dry_runs:
        if len(dry_runs) > 1 and dry_run.findings:
            yield f"spider {dry_run.name}"
        for finding in dry_run.findings:
            yield from finding.lines()


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(masked(line)))


def _complain(problem: str) -> None:
    print(f"scrapy robots check: {printable(masked(problem))}", file=sys.stderr)
