"""Nothing lost, and nothing invisible: each missing page against the sites' logs."""

import re
from collections import Counter
from math import inf

from .draw import MAX_PAUSE, MAX_REFUSALS, OUTAGE_WAIT
from .offence import Offence
from .privacy import is_final
from .rules import files_of, objection, reserves_itself
from .worker import is_put_off

FORBIDDEN, GIVEN_UP = ("RobotsDisallowed", "UsageReserved"), ("OriginPaused", "RobotsUnreachable")
QUEUED = "queued"
# Scrapy and its plugins log these tracebacks without the add-on too.
_USUAL_TRACEBACK = re.compile(
    r"\[scrapy\.core\.scraper] ERROR: Error downloading|\[scrapy\.pipelines\."
    r"|\[scrapy\.core\.scraper] ERROR: Spider error(?s:.*)OriginPaused: .*(closing|that long)\)\s*$"
    r"|\[scrapy-playwright].*ERR_(EMPTY_RESPONSE|CONNECTION_RESET|HTTP_RESPONSE_CODE_FAILURE)"
)


def _is_forbidden(crawl, key, when):
    files = [file for file in files_of(crawl, crawl.plan.sites[key[0]]) if file.forbids]
    return reserves_itself(crawl, key) or any(objection(crawl, key, f) for f in [None, *files])


def _outage_lasted(crawl, key, when):
    """A request gives up as soon as the next fetch would come too late, so half is enough."""
    files = files_of(crawl, crawl.plan.sites[key[0]])
    mended = min([when, *(file.time for file in files if file.forbids is not None)])
    failed = [file.time for file in files if file.time < mended]
    return len(failed) > 1 and mended - failed[0] > OUTAGE_WAIT / 2


def _pause_is_too_long(crawl, key, when):
    scope_of, site = crawl.project.scope_of, crawl.plan.sites[key[0]]

    def reaches(order):
        if order.holds_all or order.site.quota.by == "all":
            return scope_of(order.site) == scope_of(site)
        # A redirect's target is asked with the login of the page before it, or with none.
        logins = {p.login for p in crawl.plan.pages.values() if p.target == key}
        logins = {*logins, None} if logins else {crawl.plan.page(key).login}
        buckets = {order.site.quota.bucket(key[1], login) for login in logins}
        return order.site is site and order.window[0] in buckets

    return any(e.wait > MAX_PAUSE and e.time < when and reaches(e) for e in crawl.log)


def _tries(crawl, key):
    """A redirect's target has the retries that the page before it left."""
    keys = {key, *(other for other, page in crawl.plan.pages.items() if page.target == key)}
    return [entry for entry in crawl.log if entry.key in keys]


def _refused_too_often(crawl, key, when):
    return sum(e.refused or e.answer == "503" for e in _tries(crawl, key)) > MAX_REFUSALS


def _failed_by_itself(crawl, key, when):
    """As it would have without the add-on. Only a trial run takes a 429 for a failure."""
    observing = crawl.project.mode == "observe"
    waited_out = () if observing else (403, 429, 503)
    tries = [e for e in _tries(crawl, key) if e.failed]
    failures = [e for e in tries if not (e.refused and e.hit.status in waited_out)]
    final = any(is_final(crawl.project, e) or "challenge" in e.answer for e in failures)
    replayed = failures and crawl.project.cache == "DummyPolicy"
    return final or replayed or len(failures) >= crawl.project.tries


def _port_was_closed(crawl, key, when):
    port = crawl.sites.closed_ports.get(key[0])
    asked = [line["time"] for line in crawl.noted("asked") if line["key"] == key]
    return bool(port) and min(asked, default=0) < port.opened + 1


#: Each truth that can explain a missing page, with the endings that it allows. None is any
#: error that is not the add-on's.
_REASONS = {
    _is_forbidden: FORBIDDEN,
    _outage_lasted: ("RobotsUnreachable", QUEUED, None),
    _pause_is_too_long: (*GIVEN_UP, QUEUED),
    _refused_too_often: ("OriginPaused",),
    _failed_by_itself: (None,),
    _port_was_closed: ("RobotsUnreachable", None),
}
_AS_IN_SCRAPY = (_failed_by_itself, _port_was_closed)


class Fate:
    """What became of a page that did not arrive."""

    def __init__(self, crawl, key):
        self.key, self.site = key, crawl.plan.sites[key[0]]
        #: The page whose item has this file.
        self.page = next((k for k, page in crawl.plan.pages.items() if key in page.files), None)
        errors = [line for line in crawl.noted("error") if line["key"] == key]
        line = errors[-1] if errors else {}
        queued = key in crawl.queued or self.page in crawl.queued
        # A file is queued with its item, if another file of that item has to wait.
        others = [self.page, *crawl.plan.page(self.page).files] if self.page and queued else []
        self.error, self.text = QUEUED if queued else line.get("error"), line.get("text", "")
        if (
            crawl.project.spider == "inline" and is_put_off(self.text) and crawl.queued
        ):  # by its page
            self.error, queued = QUEUED, True
        ending = self.error if self.error in (*FORBIDDEN, *GIVEN_UP, QUEUED) else None
        self.reasons = {
            reason
            for reason, endings in _REASONS.items()
            for hop in crawl.plan.chain(key) + others
            if (not self.error or ending in endings)
            and (crawl.project.mode != "observe" or reason in _AS_IN_SCRAPY)
            and reason(crawl, hop, inf if queued else line.get("time", inf))
        }
        gave_up = {_outage_lasted, _pause_is_too_long, _refused_too_often}
        self.given_up = not queued and bool(self.reasons) and self.reasons <= gave_up
        self.given_up = self.given_up or self.error in GIVEN_UP

    def only(self, reason):
        return self.reasons == {reason}


def _circumstance(crawl, fate):
    site, project = fate.site, crawl.project
    answers = {entry.answer for entry in _tries(crawl, fate.key)}
    if site.quota:
        return f"quota by {site.quota.by}" + f" as {site.quota.style}" * (site.quota.by == "all")
    choices = {
        "few open files": project.broad,
        "a port that has opened": site.closed,
        "a file, after a stop": fate.page and project.stops,
        "a challenge": any("challenge" in answer for answer in answers),
        f"false headers, {site.false_headers}": site.false_headers,
        "a trial run": project.mode == "observe",
    }
    return next((name for name, holds in choices.items() if holds), fate.error or "no error")


def losses(crawl, stock):
    """`stock` returns the same crawl on stock Scrapy."""
    plan, project = crawl.plan, crawl.project
    fates = [Fate(crawl, key) for key in sorted(crawl.requested - crawl.arrived)]
    for fate in fates:
        text = f"{fate.key} ended as {fate.error}: {fate.text[:200]}"
        ours = fate.error in (*FORBIDDEN, *GIVEN_UP, QUEUED)
        if not fate.reasons and (ours or fate.key in stock().arrived):
            yield Offence(f"lost: {_circumstance(crawl, fate)}", text)
        elif not fate.error and project.errbacks and not fate.page:
            yield Offence("lost: without its errback", text)
        elif project.persistent and fate.page and fate.given_up and fate.only(_pause_is_too_long):
            yield Offence("lost: a file that the queue could have kept", text)
    endings = Counter([line["key"] for line in crawl.noted("page", "error")] + crawl.queued)
    for key, count in endings.items():
        # A file is asked for again with its item. A page whose callback's own request has to wait
        # is fetched again.
        may_repeat = key[1][1] == "f" or project.spider == "inline"
        if count > 1 and not may_repeat:
            yield Offence("repeated: an ending", f"{key} ended {count} times")
    for line in crawl.noted("page"):
        if line["text"] != "site {} {}".format(*plan.chain(line["key"])[-1]):
            yield Offence("lost: the text", f"{line['key']} arrived as {line['text']!r}")
    yield from _loud(crawl, fates)
    yield from _verdict(crawl, fates)


def _loud(crawl, fates):
    records = [record for run in crawl.runs for record in run.records]
    for record in records:
        if "Traceback" in record and not _USUAL_TRACEBACK.match(record):
            yield Offence("invisible: a traceback", f"{record[:150]!r} ... {record[-150:]!r}")
    for line in crawl.noted("error"):
        is_ours = line["error"] in FORBIDDEN + GIVEN_UP
        if line["error"] == "IgnoreRequest" or (is_ours and not line["cause"]):
            yield Offence("invisible: no cause", f"{line['key']} failed without one")
    errors = "".join(record for record in records if re.match(r"\S+ ERROR", record))
    for fate in fates:
        hosts = [crawl.plan.sites[number].host for number, _ in crawl.plan.chain(fate.key)]
        if fate.given_up and not fate.error and not any(host in errors for host in hosts):
            yield Offence("invisible: no ERROR", f"{fate.key} was given up, and has no errback")
    if crawl.project.middleware not in ("api", "target"):
        sent = {crawl.sites.key(line["url"]) for line in crawl.audit if line["type"] == "send"}
        for entry in crawl.log:
            if entry.path in entry.site.pages and entry.key not in sent:
                yield Offence("invisible: not in the audit log", str(entry))


def _one_fleet(crawl):
    """All runs overlap in time, so none mends another."""
    marks = [line["type"] for line in crawl.audit if line["type"] in ("start", "close")]
    return marks == sorted(marks, reverse=True)


def _verdict(crawl, fates):
    """The finish reason and the report, wherever no way of counting requests could differ."""
    project, pages = crawl.project, crawl.plan.pages
    finished = all(run.reason == "finished" for run in crawl.runs[-project.workers :])
    report = (crawl.folder / "report.txt").read_text()
    counts = f"{len(crawl.arrived)} of {len(crawl.requested)} pages arrived"
    if crawl.verdict not in (0, 3, 4) and not crawl.queued:
        yield Offence("verdict: none", f"report exits {crawl.verdict}: {report[-200:]!r}")
    if crawl.queued:
        if finished:
            yield Offence("verdict: finished, with requests queued", counts)
        if crawl.verdict == 0 and "unfinished" not in report.lower():
            yield Offence("verdict: passed, with requests queued", counts)
        return
    if project.mode == "observe":
        return
    # A request that a middleware replaces may count twice.
    replaced = project.middleware in ("rewrite", "api") or "addedquery" in project.secrets
    most = (len(crawl.requested | {e.key for e in crawl.log if e.key in pages})) * (1 + replaced)
    last = {entry.key: entry for entry in crawl.pages}
    turned_away = [key for key, e in last.items() if e.answer.startswith(("403", "chal", "reset"))]
    bad = {fate.key for fate in fates if fate.given_up or fate.key in turned_away}
    if project.alone and finished and sum(fate.given_up for fate in fates) > most / 2:
        yield Offence("verdict: finished, with most given up", counts)
    if crawl.verdict == 0 and bad and not crawl.arrived:
        yield Offence("verdict: passed, with no page", counts)
    elif crawl.verdict == 0 and len(bad) > most / 2 and _one_fleet(crawl):
        yield Offence("verdict: passed, with most lost", counts)
    doubtful = [fate for fate in fates if not fate.only(_is_forbidden)]
    doubtful += [image for page in pages.values() for image in page.images]
    if _one_fleet(crawl) and len(doubtful) < len(crawl.arrived):
        if crawl.verdict in (3, 4):
            yield Offence("verdict: failed, with most arrived", f"{counts}: {report[:200]!r}")
        if project.alone and not finished:
            yield Offence("verdict: not finished", f"{counts}: {crawl.runs[-1].reason}")
