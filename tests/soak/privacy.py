"""No secret travels, and nothing is sent that the project did not ask for."""

import re

from .offence import Offence, grouped
from .sites import CHALLENGE_TEXT, SECRET


def _belongs(crawl, secret, entry):
    """Whether a request of the project's own takes the secret to where this one went."""
    place, number = SECRET.match(secret).groups()
    if crawl.project.middleware == "target":
        return entry.way == "api"
    if entry.site.stranger or place == "proxy":
        return False
    if number is None:
        return True
    home = crawl.plan.sites[int(number)]
    redirected_to = {page.target[0] for page in home.pages.values() if page.target}
    # Scrapy takes a header that it does not know along a redirect, and a browser takes any.
    follows = place == "header" or (crawl.project.handler == "chromium" and place != "query")
    return (
        entry.site is home
        or (place == "cookie" and entry.site.host == home.host)
        or (follows and entry.site.number in redirected_to)
    )


def leaks(crawl):
    for entry in crawl.log:
        for secret in (s for s in entry.secrets if not _belongs(crawl, s, entry)):
            if crawl.project.middleware == "target":
                whom = "the site behind an API"
            else:
                whom = "a redirect's target" if "/moved/" in entry.path else "another host"
            where = "a query" if "query" in secret else "a header"
            yield Offence(f"leak: {where}, to {whom}", f"{entry} received {secret}")
        if crawl.project.proxy and entry.way == "direct":
            yield Offence(f"leak: the address, proxy by {crawl.project.proxy}", f"{entry} saw it")


def written(crawl):
    folder = crawl.folder
    records = [record for run in crawl.runs for record in run.records]
    stores = [*folder.rglob("*.sqlite*"), *folder.glob("store.*"), *folder.glob(".scrapy/**/*")]
    texts = {
        "the log": [record for record in records if record.startswith("[scrapy_rfc9309")],
        "the stats": [run.close.get("stats", "") for run in crawl.runs],
        "the audit log": _read(folder.glob("audit.jsonl")),
        "the report": _read(folder.glob("report.txt")),
        "the store": _read(stores),
    }
    for name, parts in texts.items():
        if found := re.search(f".{{0,80}}{SECRET.pattern}", "\n".join(parts)):
            yield Offence(f"written: a secret in {name}", repr(found[0]))


def _read(paths):
    return [path.read_text(errors="replace") for path in paths if path.is_file()]


def cached(crawl):
    if CHALLENGE_TEXT in "".join(_read(crawl.folder.glob("cache*/**/response_body"))):
        yield Offence("written: a challenge in the HTTP cache", "it would be replayed as the page")


def repeats(crawl):
    """A request goes again only if the site refused it, or as the project's retries say."""
    project = crawl.project
    for entries in grouped(crawl.pages, lambda entry: entry.key):
        # A client may repeat a request whose kept-alive connection was reset.
        failures = [e for e in entries if e.failed and not e.refused and e.answer != "reset"]
        if not failures or entries[0].path[1] == "f":  # a file goes again with its page
            continue
        last, method = failures[-1], failures[-1].hit.method
        most = 1 if is_final(project, last) and "challenge" not in last.answer else project.tries
        if last.answer == "503" and method == "GET" and project.tries > 1:
            most += 3  # it may be a limiter's
        if sum(entry.answer == last.answer for entry in failures) > most:
            what = "with retries off" if project.tries == 1 else method
            text = f"{method} {last} was sent {len(entries)} times"
            yield Offence(f"repeated: after {last.answer}, {what}", text)


def is_final(project, entry):
    """Scrapy does not retry this answer."""
    return entry.answer not in ("reset", "cut", "silent") and (
        entry.hit.status not in project.retry_codes
    )
