"""Never early, and nobody else waits: the times at which requests reached the sites."""

from itertools import pairwise
from math import inf

from .draw import DETOURS
from .jobs import MIN_DELAY, OWN_RATE
from .offence import SLACK, Offence, grouped, memory
from .rules import files_of

#: Seconds without any request that show a crawl to be waiting.
SILENCE = 1.5
#: Seconds for which a signature is good.
FRESH = 5
#: Seconds in which a worker hears of another's pause, as docs/benchmarks.md has it.
NEWS = 0.1


def _surely_reaches(order, entry):
    """A quota may hold more than the route and the keys that it was announced to, but no less."""
    if order.hit.status >= 500 and order.hit.status != 503:  # it may be one broken page
        return entry.key == order.key
    same_route = not order.holds_all and (entry.path[:2] == order.path[:2])
    same_quota = entry.site is order.site and entry.secrets == order.secrets and entry.window
    return order.holds_all or (same_quota and (same_route or not order.site.quota.named))


def pauses(crawl):
    project = crawl.project
    for entries in grouped(crawl.log, lambda e: (project.scope_of(e.site), memory(project, e))):
        for order in (entry for entry in entries if entry.wait and entry.hit.answered):
            for entry in (entry for entry in entries if _surely_reaches(order, entry)):
                after = entry.time - order.hit.answered
                # Only the refused request's next try, and a later run, surely left afterwards.
                sure = entry.key == order.key and crawl.sites.is_page(entry)
                sure = sure and (entry.sender == order.sender or after > NEWS)
                sure = sure or entry.sender[1] != order.sender[1]
                if (0 if sure else SLACK) < after < order.wait - 0.01:
                    what = order.answer.split()[0]
                    if what == "spent" and not order.holds_all:
                        what = f"a refusal with a reset as {order.site.quota.style}"
                    what = _apart(order, entry) or f"after {what}"
                    text = f"{entry} came {after:.2f} s after {order} asked for {order.wait:.1f} s"
                    late = crawl.load.between(order.time, entry.time)
                    yield Offence(
                        f"early: pause, {what}", text, not sure, not sure and after < SLACK + late
                    )
    for order in (entry for entry in crawl.log if entry.answer == "redirect 1"):
        for entry in crawl.log:
            after = entry.time - order.hit.answered
            if entry.key == crawl.plan.page(order.key).target and 0 < after < 0.99:
                yield Offence(
                    "early: a redirect's Retry-After", f"{entry} came after {after:.2f} s"
                )


def _apart(earlier, later):
    """What may have kept the later request from knowing of the earlier one."""
    if earlier.sender != later.sender:
        return "another worker" if earlier.sender[1] == later.sender[1] else "the next run"
    dots = [".:" in entry.hit.headers["host"] for entry in (earlier, later)]
    return "a final dot" if dots[0] != dots[1] else None


def repeats(earlier, later):
    """An HTTP library repeats a request by itself after a reset, as docs/limits.md says."""
    return earlier.answer in ("reset", "silent") and earlier.key == later.key


def delays(crawl):
    project = crawl.project
    for entries in grouped(crawl.pages, lambda entry: (entry.site.number, memory(project, entry))):
        site = entries[0].site
        files = [file.forbids for file in files_of(crawl, site) if file.forbids is not None]
        delay = site.crawl_delay if files and all(files) else 0
        if project.override == "min_delay" and site.host == crawl.plan.sites[1].host:
            delay = max(delay, MIN_DELAY) if project.mode == "enforce" else 0
        for earlier, later in pairwise(entries):
            if (gap := later.time - earlier.time) < delay - SLACK and not repeats(earlier, later):
                what = _apart(earlier, later) or f"group for {site.wording}"
                late = crawl.load.between(later.time - delay, later.time)
                text = f"{later} came {gap:.2f} s into a delay of {delay} s"
                yield Offence(f"early: delay, {what}", text, True, gap + late >= delay - SLACK)


def quotas(crawl):
    """A quota that is truly announced is overdrawn in one window at most."""
    if not crawl.project.alone or crawl.project.middleware in DETOURS:
        return
    for entries in grouped([e for e in crawl.log if e.window], lambda e: e.site.number):
        quota, refused = entries[0].site.quota, {e.window for e in entries if e.answer == "spent"}
        alike = len({(e.path[1], e.hit.headers["host"], *sorted(e.secrets)) for e in entries}) == 1
        if alike and quota.plain_to_read and len(refused) > 1:
            text = f"site {entries[0].site.number} refused in {len(refused)} windows"
            yield Offence(f"early: quota as {quota.style}", text, True)


def walls(crawl):
    for entries in grouped([e for e in crawl.log if e.site.wall], lambda e: e.site.number):
        wall = entries[0].site.wall
        if (count := sum(entry.answer == wall for entry in entries)) > 50:
            yield Offence(f"hammered: {wall}", f"{count} requests got a {wall} in two seconds")


def signatures(crawl):
    for entry in crawl.pages:
        made = float(entry.hit.headers.get("x-made-at", inf))
        ends = [e.time + e.wait for e in crawl.log if e.site is entry.site and e.wait > FRESH]
        if ends and entry.time - made > FRESH:
            text = f"{entry} came with a header that was made {entry.time - made:.1f} s before"
            yield Offence("stale: a header from before a pause", text, True)


def own_limits(crawl):
    project, host = crawl.project, crawl.plan.sites[1].host
    if not crawl.runs[0].close.get("limits"):
        return
    counter = {
        "host": lambda entry: entry.site.host == host,
        "origin": lambda entry: entry.hit.headers["host"],
        "key": lambda entry: entry.hit.headers.get("authorization"),
        "concurrency": lambda entry: entry.site.host == host and entry.path[1] == "p",
    }[project.limit]
    selected = filter(counter, crawl.pages)
    for entries in grouped(selected, lambda entry: (counter(entry), memory(project, entry))):
        if project.limit == "concurrency":
            yield from _open_at_once(entries, 1, "an own limit")
            continue
        for first, last in zip(entries, entries[OWN_RATE:], strict=False):
            if (span := last.time - first.time) < 1 - SLACK:
                late = crawl.load.between(last.time - 1, last.time)
                text = f"{last} made {OWN_RATE + 1} requests in {span:.2f} s"
                kind = f"early: own rate by {project.limit}"
                yield Offence(kind, text, True, span + late >= 1 - SLACK)


def concurrency(crawl):
    plan, project = crawl.plan, crawl.project
    # In Scrapy too, these pass no download slot or that of another host.
    targets = {page.target for page in plan.pages.values()}
    in_slots = [
        e for e in crawl.pages if e.key not in targets and project.middleware != "fetch-some"
    ]
    for entries in grouped(in_slots, lambda e: (e.sender, e.site.host, plan.page(e.key).final_dot)):
        yield from _open_at_once(entries, project.per_host, "at a host")
    # And files and inline links ignore CONCURRENT_REQUESTS.
    inline = project.spider == "inline"
    scheduled = [e for e in crawl.pages if e.path[1] != "f" and (not inline or e.key in plan.start)]
    for entries in grouped(scheduled, lambda entry: entry.sender):
        yield from _open_at_once(entries, project.total, "in all")


def _open_at_once(entries, most, name):
    """A request is open at the site for less time than at the crawler, unless it times out."""
    open_now = []
    for entry in (entry for entry in entries if entry.answer != "silent"):
        open_now = [e for e in open_now if e.hit.answered > entry.time] + [entry]
        if len(open_now) > most:
            yield Offence(f"concurrency: {name}", f"{entry} made {len(open_now)} of {most} open")
            return


def others_wait(crawl):
    """A process that has yet to ask a healthy site for a page has no reason to fall silent."""
    if crawl.project.handler == "chromium":  # starting it can take longer than a pause
        return
    for entries in grouped(crawl.log, lambda entry: entry.sender):
        healthy = [entry.time for entry in entries if entry.site.healthy]
        busy_until = entries[0].hit.answered
        for entry in entries:
            silence = entry.time - busy_until
            if silence > SILENCE and healthy and entry.time <= healthy[-1]:
                text = f"a healthy site waited while nothing was sent for {silence:.1f} s"
                late = crawl.load.between(busy_until, entry.time)
                yield Offence("others wait: a silence", text, True, silence - late < SILENCE)
            busy_until = max(busy_until, entry.hit.answered or inf)
