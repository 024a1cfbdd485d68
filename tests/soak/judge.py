"""The promises, checked against the sites' logs, the spider's journal and stock Scrapy's crawl."""

from . import pace, privacy, rules
from .losses import losses
from .offence import Offence

_ALWAYS = (privacy.leaks, privacy.written)
_WHEN_ENFORCING = (
    rules.forbidden,
    pace.pauses,
    pace.delays,
    pace.quotas,
    pace.walls,
    pace.signatures,
    pace.own_limits,
    pace.concurrency,
    pace.others_wait,
    privacy.cached,
    privacy.repeats,
)


def judge(crawl, stock):
    """`stock` returns the same crawl on stock Scrapy. Few verdicts need it."""
    observing = crawl.project.mode == "observe"
    checks = _ALWAYS if observing else _ALWAYS + _WHEN_ENFORCING
    offences = [offence for check in checks for offence in check(crawl)]
    if unended := list(_ends(crawl)):
        return offences + unended
    return [*offences, *losses(crawl, stock), *(_trial_run(crawl, stock()) if observing else ())]


def _ends(crawl):
    for run in crawl.runs:
        if run.hung:
            yield Offence("ends: never", f"{run.name} did not end")
        elif run.reason is None:
            yield Offence("ends: by a crash", f"{run.name}: {run.log.strip().splitlines()[-1:]}")


def _trial_run(crawl, stock):
    """It sends what the crawl sends without the add-on, and leaves the project's store alone."""

    def headers(crawl):
        varying = {"host", "cookie", "x-made-at", "referer", "connection"}
        firsts = {entry.key: entry.hit.headers for entry in reversed(crawl.pages)}
        return {key: set(sent) - varying | _cookies(sent) for key, sent in firsts.items()}

    ours, theirs = headers(crawl), headers(stock)
    for key in sorted(ours.keys() & theirs.keys()):
        if differing := ours[key] ^ theirs[key]:
            yield Offence("trial run: other headers", f"{key} differs in {differing}")
    if crawl.runs[0].reason == "closespider_pagecount" != stock.runs[0].reason:
        yield Offence("trial run: closed early", "its own requests counted as pages")
    if any((crawl.folder / ".scrapy").rglob("*.sqlite")):
        yield Offence("trial run: a store", "it made the default store")


def _cookies(headers):
    """Those that a site set. The project's own depend on which request to a host came first."""
    cookies = headers.get("cookie", "").split("; ")
    return {cookie for cookie in cookies if cookie and "s3cret" not in cookie}
