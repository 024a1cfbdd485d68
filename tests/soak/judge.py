"""The promises, checked against the sites' logs, the spider's journal and stock Scrapy's pages."""

import re
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from .differences import chain_from, explanation, reserved_beforehand, reserves_itself
from .sites import ROBOTS, TDMREP

#: Seconds that may lie between the crawler's last check and the site's time stamp.
SLACK = 0.3
#: Seconds without any request that show a crawl to be waiting.
SILENCE = 1.5
_ROBOTS_HOLD = 2  # a failing robots.txt keeps its place for so long: see docs/limits.md
_OUR_ERRORS = ("RobotsDisallowed", "RobotsUnreachable", "OriginPaused", "UsageReserved")
# scrapy-playwright logs a traceback for this without the add-on too.
_BROWSER_SAW_A_RESET = re.compile(r"\[scrapy-playwright].*ERR_(EMPTY_RESPONSE|CONNECTION_RESET)")


class Offence(NamedTuple):
    promise: str
    text: str
    #: A busy machine could have caused it, so it counts only if it repeats.
    timing: bool = False
    #: The processes waited for a CPU for long enough to have caused it.
    excused: bool = False


def judge(crawl, stock):
    checks = (_forbidden, _pauses, _delays, _ends, _concurrency, _others_wait, _invisible)
    offences = [offence for check in checks for offence in check(crawl)]
    if not any(run.hung for run in crawl.runs):
        offences += [*_lost(crawl), *_worse(crawl, stock)]
    return offences


def _memory(project, entry):
    """Processes with the same value know what any of them was told."""
    if project.store in ("sqlite", "redis"):
        return "all"
    on_disk = project.scheduler == "jobdir" or project.cache != "none"
    return entry.sender[0] if project.store == "default" and on_disk else entry.sender


def _grouped(entries, key):
    groups = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.hit.time):
        groups[key(entry)].append(entry)
    return groups.values()


def _forbidden(crawl):
    plan = crawl.sites.plan
    for entries in _grouped(crawl.sites.log, lambda entry: entry.site.number):
        files = [entry for entry in entries if entry.forbids is not None]
        for entry in entries:
            if entry.path not in entry.site.pages and entry.path != TDMREP:
                continue
            served = [file for file in files if file.hit.answered <= entry.hit.time]
            settled = sum(file.hit.answered <= entry.hit.time - SLACK for file in served)
            if not served:
                yield Offence("forbidden", f"{entry} was sent without a robots.txt")
            elif all(entry.path[1] in file.forbids for file in served[max(settled - 1, 0) :]):
                once_allowed = any(entry.path[1] not in file.forbids for file in served)
                yield Offence("forbidden", f"{entry} is disallowed", once_allowed)
            elif entry.path != TDMREP and reserved_beforehand(plan, entry.key):
                yield Offence("forbidden", f"{entry} is reserved")
    for key in crawl.arrived:
        if reserves_itself(plan, chain_from(plan, key)[-1]):
            yield Offence("forbidden", f"{key} reserves itself, and reached its callback")


def _pauses(crawl):
    plan, log = crawl.sites.plan, crawl.sites.log
    project = plan.project
    for entries in _grouped(log, lambda e: (project.scope_of(e.site), _memory(project, e))):
        for asked in (entry for entry in entries if entry.wait and entry.hit.answered):
            for entry in entries:
                after = entry.hit.time - asked.hit.answered
                # Only the refused request's next try is sure to have left after the refusal.
                again = entry.key == asked.key and entry.is_page and asked.refused
                if (0 if again else SLACK) < after < asked.wait - 0.01:
                    text = f"{entry} came {after:.2f} s after {asked} asked for {asked.wait:.1f} s"
                    late = crawl.load.between(asked.hit.time, entry.hit.time)
                    yield Offence("early", text, not again, not again and after < SLACK + late)
    # Beside a quota that remains, Retry-After only says when that resets.
    for asked in (e for e in log if e.answer == "redirect 1" and not e.quota_left):
        for entry in log:
            after = entry.hit.time - asked.hit.answered
            if entry.key == plan.page(asked.key).target and 0 < after < 0.99:
                yield Offence("early", f"{entry} came {after:.2f} s after a redirect's Retry-After")


def _delays(crawl):
    project = crawl.sites.plan.project
    pages = [e for e in crawl.sites.log if e.is_page and e.site.robots not in (["403"], ["404"])]
    for entries in _grouped(pages, lambda entry: (entry.site.number, _memory(project, entry))):
        for earlier, later in pairwise(entries):
            # HTTP clients repeat a request at once when a kept-alive connection is reset under it.
            repeated = earlier.path == later.path and earlier.answer == "reset"
            gap = later.hit.time - earlier.hit.time
            if gap < later.site.crawl_delay - SLACK and not repeated:
                late = crawl.load.between(later.hit.time - later.site.crawl_delay, later.hit.time)
                excused = gap + late >= later.site.crawl_delay - SLACK
                yield Offence(
                    "early", f"{later} came {gap:.2f} s into a Crawl-delay", True, excused
                )


def _ends(crawl):
    for run in crawl.runs:
        if run.hung:
            yield Offence("ends", f"{run.name} did not end")
        elif run.reason is None:
            yield Offence("ends", f"{run.name} died: {run.log.strip().splitlines()[-1:]}")


def _concurrency(crawl):
    """A request is open at the site for less time than at the crawler, unless it times out."""
    plan = crawl.sites.plan
    project = plan.project
    pages = [entry for entry in crawl.sites.log if entry.is_page and entry.answer != "silent"]
    # In Scrapy too, these pass no download slot or that of another host.
    targets = {page.target for site in plan.sites for page in site.pages.values()}
    by_middleware = project.middleware == "fetch-some"
    in_slots = [] if by_middleware else [entry for entry in pages if entry.key not in targets]
    # And these ignore CONCURRENT_REQUESTS.
    inline = project.spider == "inline"
    scheduled = [entry for entry in pages if not inline or entry.key in plan.start]
    for name, most, groups in (
        ("in all", project.total, _grouped(scheduled, lambda entry: entry.sender)),
        ("at a host", project.per_host, _grouped(in_slots, lambda e: (e.sender, e.site.host))),
    ):
        for entries in groups:
            open_now = []
            for entry in entries:
                open_now = [e for e in open_now if e.hit.answered > entry.hit.time] + [entry]
                if len(open_now) > most:
                    text = f"{entry} made {len(open_now)} open {name}, and the limit is {most}"
                    yield Offence("concurrency", text)
                    break


def _others_wait(crawl):
    """A process that has yet to ask a healthy site for a page has no reason to fall silent."""
    project = crawl.sites.plan.project
    if project.handler == "chromium":  # starting it can take longer than a pause
        return
    for entries in _grouped(crawl.sites.log, lambda entry: entry.sender):
        healthy = [entry.hit.time for entry in entries if entry.site.healthy]
        busy_until = entries[0].hit.answered
        for entry in entries:
            silence = entry.hit.time - busy_until
            if silence > SILENCE and healthy and entry.hit.time <= healthy[-1]:
                text = f"a healthy site waited while nothing was sent for {silence:.1f} s"
                late = crawl.load.between(busy_until, entry.hit.time)
                yield Offence("others wait", text, True, silence - late < SILENCE)
            busy_until = max(busy_until, entry.hit.answered or float("inf"))
            if entry.path == ROBOTS and entry.forbids is None:
                busy_until = max(busy_until, entry.hit.answered + _ROBOTS_HOLD)


def _invisible(crawl):
    project = crawl.sites.plan.project
    for run in crawl.runs:
        for record in re.split(r"^\d{4}-\S+ \S+ ", run.log, flags=re.MULTILINE):
            if "Traceback" in record and not _BROWSER_SAW_A_RESET.match(record):
                yield Offence("invisible", f"{run.name} logged a traceback: {record[:200]!r}")
        for line in run.endings:
            error = line.get("error")
            if error == "IgnoreRequest" or (error in _OUR_ERRORS and not line["cause"]):
                yield Offence("invisible", f"{line['key']} failed without a cause")
    if any(run.hung for run in crawl.runs):
        return
    passed = all(run.reason == "finished" for run in crawl.runs[-project.workers :])
    errors = {line.get("error") for line in crawl.endings}
    shut_out = len(crawl.runs) == 1 and errors and errors <= set(_OUR_ERRORS[:3])
    if passed and (crawl.queued or shut_out):
        yield Offence("invisible", "it closed as finished, with no page or with requests queued")
    recorded = {record["url"] for record in crawl.audit if record["type"] == "send"}
    if project.middleware != "api":
        for entry in crawl.sites.log:
            if entry.path in entry.site.pages and crawl.sites.url(entry.key) not in recorded:
                yield Offence("invisible", f"{entry} is not in the audit log")


def _lost(crawl):
    sites = crawl.sites
    endings = Counter([line["key"] for line in crawl.endings] + crawl.queued)
    for key in sorted(crawl.requested | set(endings)):
        if endings[key] != 1:
            yield Offence("lost", f"{key} ended {endings[key]} times")
    for key in crawl.queued:
        if not explanation(sites, key):
            yield Offence("lost", f"{key} was left in the queue for no reason")
    for line in crawl.endings:
        key, error = line["key"], line.get("error")
        if error in _OUR_ERRORS and not explanation(sites, key, error):
            yield Offence("lost", f"{key} was given up for no reason: {line['text']}")
        if not error and line["text"] != "site {} {}".format(*chain_from(sites.plan, key)[-1]):
            yield Offence("lost", f"{key} arrived with the text {line['text']!r}")


def _worse(crawl, stock):
    for run in stock.runs:
        if run.reason != "finished":
            yield Offence("stock", f"stock Scrapy did not finish: {run.reason}")
    errors = {line["key"]: line for line in crawl.endings if line["kind"] == "error"}
    whole = {line["key"] for line in stock.endings if line["kind"] == "page" and line["text"]}
    # A link on a page that is missing is missing for that page's reason.
    for key in sorted((whole & crawl.requested) - crawl.arrived):
        line = errors.get(key, {})
        ended = line or key in crawl.queued
        if not (ended and explanation(crawl.sites, key, line.get("error"))):
            what = f"{line['error']}: {line['text'][:200]}" if line else "no error"
            yield Offence("worse", f"stock Scrapy gets {key}, and we get {what}")
