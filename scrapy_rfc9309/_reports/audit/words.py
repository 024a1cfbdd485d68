"""A summary in plain words, the same for every format. Nothing here is escaped yet."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import islice

from ..._base.text import duration
from ..phrases import counted, moment, per_second
from .origins import Origin
from .summary import Row, Summary

COLUMNS = ("Origin", "Problems", "Pages", "Statuses", "robots.txt")
_MOST_LISTED, _MOST_STATUSES, _MOST_LIMITS = 10, 6, 40
_PROBLEMS = {
    "blocked": "blocked by the site",
    "lost": "never answered",
    "unreachable": "with robots.txt unreachable",
    "given_up": "given up",
    "disallowed": "disallowed",
    "reserved": "reserved",
    "bypassed": "sent without obeying robots.txt",
}
_ENDINGS = {
    "site_blocked": "the site turned it away",
    "robots_disallowed": "the site's rules forbid its URLs",
    "robots_unreachable": "robots.txt could not be fetched",
    "origin_paused": "a site asked for too long a pause",
}


def verdict(summary: Summary) -> tuple[str, str]:
    """Return the headline's word, and in brackets whatever qualifies that."""
    failed, total = summary.urls["failed"], summary.urls["urls"]
    down = sum(_is_down(origin) for origin in summary.origins)
    word = "passed with problems" if failed or down or summary.not_kept else "passed"
    word = "failed" if summary.exit_code else "unfinished" if summary.queued else word
    caveats = [
        f"{counted(summary.queued, 'request')} still queued" * bool(summary.queued),
        f"{failed:,} of {counted(total, 'request')} failed" * bool(failed),
        f"robots.txt unreachable at {counted(down, 'origin')}" * bool(down and not failed),
        f"{counted(len(summary.not_kept), 'limit')} exceeded" * bool(summary.not_kept),
        "partial report" * bool(summary.unfinished),
        "nothing was enforced" * all(run.trial for run in summary.runs),
        *(f"{kind} not judged" for kind in summary.not_judged()),
    ]
    but = ", ".join(filter(None, caveats))
    return word, f" ({but})" * bool(but)


def _is_down(origin: Origin) -> bool:
    """An older log has nothing else on the requests that waited for such an origin."""
    return origin.robots.endswith("(unreachable)") and not origin.urls


def failures(summary: Summary) -> list[str]:
    lines = (f"{each.subject}: {each.message}" for each in summary.faults())
    return _first(lines, "failures")


def notices(summary: Summary) -> list[str]:
    """Return what a reader must know before trusting the verdict."""
    lines = []
    if summary.unfinished:
        lines.append(
            f"This report is partial: {counted(len(summary.unfinished), 'crawl')} did not finish "
            "(killed, or still running)."
        )
    if kinds := summary.not_judged():
        lines.append(
            f"An older release wrote some or all of this log, and recorded no responses, so "
            f"{' and '.join(kinds)} cannot be judged for those crawls."
        )
    if not all(run.fingerprints for run in summary.runs):
        lines.append(
            "An older release wrote some or all of this log. In those crawls, requests to one URL "
            "count as one, and learned rates and the requests still waiting at the close cannot "
            "be judged."
        )
    lines += _first((f"Not kept: {_limit_line(row)}" for row in summary.not_kept), "not kept", 3)
    if names := ", ".join(_first(iter(summary.unread_limits), "limits")):
        lines.append(f"Not judged, for a key or a time zone that is unknown here: {names}.")
    trials = [summary.run_row(run) for run in summary.runs if run.trial]
    lines += _first(map(trial_line, reversed(trials)), "crawls that only observed")
    waiting = [(origin.name, each) for origin in summary.origins for each in origin.queued()]
    if summary.queued:
        origins = ", ".join(_first(iter(dict(waiting)), "origins"))
        whole = summary.queued == sum(each["requests"] for _, each in waiting)
        where = f", {'for' if whole else 'among them those for'} {origins}" * bool(origins)
        lines.append(f"Still queued for the next run: {counted(summary.queued, 'request')}{where}.")
    return lines


def trial_line(run: Row) -> str:
    change = run["if_enforced"]
    closed, longer = change["closed_origins"], change["longer_by_seconds"]
    named = f" ({', '.join(_first(iter(closed), 'origins'))})" * bool(closed)
    delay = "Crawl-delay would not make the crawl longer"
    if longer:
        delay = f"Crawl-delay would make the crawl about {duration(longer)} longer"
        delay += f" (slowest: {change['slowest_origin']})"
    if held := change["limits_longer_by_seconds"]:
        delay += f". The project's limits would make it at least {duration(held)} longer"
        delay += f" (slowest: {change['slowest_limit']})"
    elif held is not None:
        delay += ". The project's limits would not make it longer"
    return (
        f"{run['spider']} ran in observe mode: nothing was enforced. Enforcing would have refused "
        f"{counted(change['forbidden_urls'], 'URL')} and closed {counted(len(closed), 'origin')}"
        f"{named}. {delay}."
    )


def limits(summary: Summary) -> list[str]:
    """Return a line for each of the project's own limits."""
    return _first(map(_limit_line, summary.limits), "limits", _MOST_LIMITS)


def _limit_line(row: Row) -> str:
    limit, most = row["limit"], row["most"]
    found = {
        "rate": f"{limit}; at most {most:,} in any window",
        "concurrency": f"{limit} at a time; at most {most:,} open",
        "hours": f"only {limit}; {most:,} outside those hours",
    }[row["kind"]]
    selects = ", ".join(
        f"{key} {' '.join(each) if isinstance(each, list) else each}"
        for key, each in row["selects"].items()
    )
    ending = (
        "not enforced" if row["mode"] == "observe" else "EXCEEDED" if row["exceeded"] else "kept"
    )
    name = row["name"] + f" ({selects})" * bool(selects)
    return f"{name}: {found}, of {row['sent']:,} sent; {ending}"


def _control_line(change: Row) -> str:
    rate, seconds = change["rate"], change["seconds"]
    return (
        f"operator's {change['action']}"
        + (f" for {duration(seconds)}" if seconds else "")
        + (f" of {rate if isinstance(rate, str) else per_second(rate)}" if rate else "")
        + f" at {moment(change['time'])}"
        + f": {change['reason']}" * bool(change["reason"])
    )


def totals(summary: Summary) -> str:
    parts = [counted(len(summary.origins), "origin"), counted(summary.urls["urls"], "request")]
    for name, words in _PROBLEMS.items():
        if count := summary.urls[name.replace("_", "-")]:
            parts.append(f"{count:,} {words}")
    if count := summary.urls["server errors"]:
        parts.append(f"{count:,} ended in a server error")
    return ", ".join(parts)


def crawls(summary: Summary) -> list[str]:
    """Return a line for each of the last runs, and one for each distinct override."""
    rows = [summary.run_row(run) for run in summary.runs]
    lines = [run_line(row) for row in rows[-_MOST_LISTED:]]
    if len(rows) > len(lines):
        lines.insert(
            0, f"{counted(len(rows) - len(lines), 'earlier crawl')}, counted but not listed"
        )
    overrides = dict.fromkeys(line for row in rows for line in override_lines(row))
    return lines + _first(iter(overrides), "overrides", 2 * _MOST_LISTED)


def run_line(run: Row) -> str:
    took = duration(max(run["ended"] - run["started"], 0))
    count = run["pages"] if run["served"] is None else run["served"]
    pages = "" if count is None else f"{counted(count, 'page')} in "
    ending = f"closed as {run['reason']}" if run["finished"] else "did not finish"
    if why := _ENDINGS.get(run["lockout"] or run["reason"]):
        ending += f" ({why})"
    about = [
        f"started {moment(run['started'])}",
        run["agents"] and f"as {', '.join(run['agents'][:_MOST_LISTED])}",
        run["purposes"] and f"for {', '.join(run['purposes'])}",
    ]
    return f"{run['spider']}: {pages}{took}, {ending}; {' '.join(filter(None, about))}"


def override_lines(run: Row) -> list[str]:
    entries = run["overrides"].items() if isinstance(run["overrides"], dict) else ()
    return [f"override {name}: {json.dumps(entry, ensure_ascii=False)}" for name, entry in entries]


def cells(row: Row) -> list[str]:
    """Return an origin's line of the table, in the order of `COLUMNS`."""
    problems = [f"{row[name]:,} {words}" for name, words in _PROBLEMS.items() if row[name]]
    if queued := sum(each["requests"] for each in row["queued"]):
        problems.append(f"{queued:,} still queued")
    if waiting := sum(each["requests"] for each in row["waiting"] if not each["outcome"]):
        problems.append(f"{waiting:,} still waiting at the close")
    if row["robots_txt"].endswith("(unreachable)") and not row["unreachable"]:
        problems.append("robots.txt unreachable")
    if errors := sum(n for status, n in row["statuses"].items() if _is_server_error(status)):
        problems.append(counted(errors, "server error"))
    if row["pauses"]:
        problems.append(counted(row["pauses"], "pause"))
    statuses = [f"{status} ({count:,})" for status, count in row["statuses"].items()]
    unknown = row["pages"] is None
    return [
        row["origin"],
        ", ".join(problems) or "none",
        "-" if unknown else f"{row['pages']:,}",
        "not recorded"
        if unknown
        else ", ".join(_first(iter(statuses), "statuses", _MOST_STATUSES)) or "none",
        row["robots_txt"],
    ]


def delays(row: Row) -> list[str]:
    """Return why an origin was slow."""
    lines, gap, rate = [], row["required_gap"], row["lowest_rate"]
    if row["pauses"]:
        cause = f" ({row['pause_cause']})" * bool(row["pause_cause"])
        lines.append(f"paused for {duration(row['paused_seconds'])}{cause}")
    if gap:
        lines.append(f"{gap:g} s between requests")
    if rate and rate * gap < 0.99:  # else the gap was the limit
        lines.append(f"held to {per_second(rate)} at its slowest")
    if row["outages"]:
        lines.append(f"robots.txt failed {counted(row['outages'], 'time')}")
    if slow := row["slow_responses"]:
        mean = duration(row["slow_seconds"] / slow)
        lines.append(f"{counted(slow, 'slow response')}, of {mean} on average")
    return lines


def facts(row: Row) -> dict[str, str]:
    names = ("allowed", "disallowed", "reserved", "unreachable", "given_up", "bypassed", "sent")
    counts = [f"{row[name]:,} {name.replace('_', ' ')}" for name in names if row[name]]
    found = {"requests": ", ".join(counts) or "none"}
    if slow := delays(row):
        found["why slow"] = "; ".join(slow)
    if row["required_gap"] or row["smallest_gap"] is not None:
        smallest = "none" if row["smallest_gap"] is None else f"{row['smallest_gap']:g} s"
        found["gap"] = f"{row['required_gap']:g} s required, smallest observed {smallest}"
    if row["pauses"]:
        found["pauses"] = f"{row['pauses']:,}, {duration(row['paused_seconds'])} in all"
        found["pauses"] += f"; last cause: {row['pause_cause']}" * bool(row["pause_cause"])
        found["pauses"] += f"; shared by {row['scope']}" * bool(row["scope"])
    if row["quotas_used_up"]:
        size = f" of {row['quota_limit']}" * bool(row["quota_limit"])
        found["quota"] = f"announced quota{size} used up {counted(row['quotas_used_up'], 'time')}"
    if row["tdmrep_status"]:
        found["tdmrep.json"] = f"answered {row['tdmrep_status']}"
    return found


def notes(row: Row) -> list[str]:
    lines = []
    for each in row["refusing_rules"]:
        source = each["override"] or (each["line"] and f"line {each['line']}")
        lines.append(
            f"{each['refused']} forbidden by {each['rule']}" + f" ({source})" * bool(source)
        )
    for each in row["reservations"]:
        source = ", ".join(filter(None, [each["source"], each["line"] and f"line {each['line']}"]))
        rule = f" by {each['rule']}" * bool(each["rule"])
        lines.append(f"{each['reserved']} reserved against {each['purpose']}{rule} ({source})")
    if row["withheld"]:
        lines.append(f"{row['withheld']} of those were known only once fetched")
    for each in row["overrides"]:
        reason = f": {each['reason']}" if each["reason"] else ""
        lines.append(f"{each['decided']} decided by {each['override']}{reason}")
    lines += _first(map(_control_line, row["controls"]), "changes by an operator")
    for each in row["waiting"]:
        lines.append(
            f"{counted(each['requests'], 'request')} of {each['spider']} still waiting at the close"
            + f" ({each['cause']})" * bool(each["cause"])
        )
    for each in row["queued"]:
        lines.append(
            f"{counted(each['requests'], 'request')} of {each['spider']} still queued"
            + f" ({each['cause']})" * bool(each["cause"])
            + f"; resume after {moment(each['resume_at'])}"
        )
    return lines


def is_notable(row: Row) -> bool:
    return bool(delays(row) or row["quotas_used_up"] or notes(row))


def _is_server_error(status: str) -> bool:
    return len(status) == 3 and status[0] == "5" and status != "503"  # 503 counts as blocked


def _first(lines: Iterator[str], what: str, most: int = _MOST_LISTED) -> list[str]:
    shown, rest = list(islice(lines, most)), sum(1 for _ in lines)
    return shown + [f"and {rest:,} more {what * (rest > 1)}".rstrip()] * bool(rest)
