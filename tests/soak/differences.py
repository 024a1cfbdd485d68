"""The reasons for which a page may fail to arrive. Each is a row of docs/migrating.md.

A predicate takes the sites, with their logs, and a page that the request led to.
"""

from .draw import MAX_PAUSE, MAX_REFUSALS
from .sites import ROBOTS


def rules_forbid_it(sites, key):
    """Scrapy lets it pass: its fetch of robots.txt failed, or it did not check this request."""
    files = [entry for entry in sites.log if entry.site.number == key[0] and entry.forbids]
    return any(key[1][1] in entry.forbids for entry in files)


def robots_txt_is_unreachable(sites, key):
    """No fetch ever succeeds. The other outages that are drawn are short enough to wait out."""
    return sites.plan.sites[key[0]].robots == ["503"] and any(
        entry.key == (key[0], ROBOTS) for entry in sites.log
    )


def site_reserves_it(sites, key):
    return reserved_beforehand(sites.plan, key) or reserves_itself(sites.plan, key)


def pause_is_too_long(sites, key):
    scope_of = sites.plan.project.scope_of
    scope = scope_of(sites.plan.sites[key[0]])
    return any(entry.wait > MAX_PAUSE and scope_of(entry.site) == scope for entry in sites.log)


def refused_too_often(sites, key):
    chain = chain_from(sites.plan, key)
    tries = [entry for entry in sites.log if entry.key in chain]
    # A bare 503 that the add-on repeats counts too.
    return sum(entry.refused or entry.hit.status == 503 for entry in tries) > MAX_REFUSALS


#: With the errors that may then reach the errback, and words that the row has.
DIFFERENCES = {
    rules_forbid_it: (["RobotsDisallowed"], "Some pass unchecked"),
    robots_txt_is_unreachable: (["RobotsUnreachable"], "robots.txt answers 5xx"),
    site_reserves_it: (["UsageReserved"], "RFC9309_PURPOSE"),
    pause_is_too_long: (["OriginPaused", "RobotsUnreachable"], "RFC9309_MAX_PAUSE"),
    refused_too_often: (["OriginPaused"], "RFC9309_MAX_REFUSALS"),
}


def explanation(sites, key, error=None):
    """Name the difference that lets a request end with this error, or stay in the queue."""
    for predicate, (errors, _) in DIFFERENCES.items():
        fits = error in errors if error else predicate in _KEPT
        if fits and any(predicate(sites, hop) for hop in chain_from(sites.plan, key)):
            return predicate.__name__
    return None


_KEPT = (robots_txt_is_unreachable, pause_is_too_long)


def reserved_beforehand(plan, key):
    site = plan.sites[key[0]]
    by_robots = site.reserves == "robots.txt" and site.robots not in (["403"], ["404"])
    by_tdmrep = site.reserves == "tdmrep.json" and key[1][1] == "t"
    return plan.project.purpose == "ai-train" and (by_robots or by_tdmrep)


def reserves_itself(plan, key):
    return plan.project.purpose == "ai-train" and key[1][1] == "h" and not plan.page(key).target


def chain_from(plan, key):
    """The page and the target of its redirect."""
    target = plan.page(key).target
    return [key, target] if target else [key]
