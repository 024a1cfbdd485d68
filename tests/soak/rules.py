"""Never a forbidden request: what the files that a site served, and the project, forbid."""

from .offence import SLACK, Offence
from .sites import TDMREP


def files_of(crawl, site):
    """Each answer to a request for the site's robots.txt, also at a redirect's target."""
    return [entry for entry in crawl.log if entry.rules_of == site.number]


def objection(crawl, key, file):
    """Why the page may not be fetched, by this robots.txt if there is one."""
    project, site, letter = crawl.project, crawl.plan.sites[key[0]], key[1][1]
    forbids = file.forbids if file and project.mode == "enforce" else ""
    if letter == "o" and project.override == "disallow":
        return "the project's disallow"
    if letter in forbids and (letter, project.override) != ("a", "allow"):
        return "a rule with a colon" if letter == "c" else "a rule"
    reserved = {"robots.txt": forbids, "tdmrep.json": letter == "t"}.get(site.reserves)
    return "a reservation" if reserved and project.purpose == "ai-train" else None


def reserves_itself(crawl, key):
    is_marked = key[1][1] == "h" and not crawl.plan.page(key).target
    return is_marked and crawl.project.purpose == "ai-train"


def _copies(crawl, entry):
    """The files that the sender may go by (the latest, and any just come), and all before."""
    project = crawl.project
    keeps = project.store != "default" or project.scheduler == "jobdir" or project.cache != "none"
    files = [file for file in files_of(crawl, entry.site) if file.hit.answered <= entry.time]
    if not keeps and all(file.sender[1] != entry.sender[1] for file in files):
        files = []  # each run must ask
    # A firewall's 403 is for one User-Agent. But a job is one crawl, in which a queued request
    # keeps its header, and one fetch serves every agent.
    if entry.site.robots == ["firewall"] and not project.persistent:
        files = [
            f for f in files if f.forbids or f.agent == entry.agent or f.sender == entry.sender
        ]
    files = [file for file in files if file.forbids is not None]
    settled = sum(file.hit.answered <= entry.time - SLACK for file in files)
    return files[max(settled - 1, 0) :], files


def _circumstance(crawl, entry):
    if crawl.project.mode == "throttle":
        return "without ROBOTSTXT_OBEY"
    if crawl.project.override == "allow" and entry.path[1] in "at":
        return "under an allow"
    return f"in the group for {entry.site.wording}"


def forbidden(crawl):
    for entry in crawl.log:
        if entry.path not in entry.site.pages and entry.path != TDMREP:
            continue
        copies, older = _copies(crawl, entry) if crawl.project.mode == "enforce" else ([None], [])
        if not copies:
            last = [f.answer for f in files_of(crawl, entry.site) if f.time < entry.time][-1:]
            kind = f"forbidden: no robots.txt, after {last[0].split()[0] if last else 'no fetch'}"
            yield Offence(kind, f"{entry} was sent, and robots.txt answered {last}")
        elif entry.path != TDMREP and all(why := [objection(crawl, entry.key, f) for f in copies]):
            once_allowed = not all(objection(crawl, entry.key, file) for file in older)
            kind = f"forbidden: {why[0]}, {_circumstance(crawl, entry)}"
            yield Offence(kind, f"{entry} was sent by {entry.agent}", once_allowed)
    for key in crawl.arrived:
        if reserves_itself(crawl, crawl.plan.chain(key)[-1]):
            yield Offence("forbidden: a reservation in a header", f"{key} reached its callback")
