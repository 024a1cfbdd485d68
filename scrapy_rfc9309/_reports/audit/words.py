"""The sentences that all formats of the report share. The templates escape them."""

from __future__ import annotations

import json

from ..._base.text import duration
from .. import ends
from ..phrases import counted, first, moment, per_second
from .database import Row

COLUMNS = ("Origin", "Problems", "Pages", "Forbidden", "Statuses", "robots.txt")
_MOST_LISTED, _MOST_STATUSES, _MOST_LIMITS = 10, 6, 40


def problems_in(report: Row) -> list[str]:
    """Return what makes a crawl pass only "with problems"."""
    totals, found = report["totals"], []
    if totals["failed"]:
        found.append(f"{totals['failed']:,} of {counted(totals['requests'], 'request')} failed")
    elif totals["origins_down"]:
        found.append(f"robots.txt unreachable at {counted(totals['origins_down'], 'origin')}")
    if fetched := totals["fetched_though_forbidden"]:
        found.append(f"{counted(fetched, 'forbidden page')} fetched")
    if exceeded := sum(row["exceeded"] for row in report["limits"] if row["mode"] == "enforce"):
        found.append(f"{counted(exceeded, 'limit')} exceeded")
    return found


def caveats(report: Row) -> str:
    """Return the brackets that follow the verdict, if any."""
    found = problems_in(report)
    if report["queued"]:
        found.insert(0, f"{counted(report['queued'], 'request')} still queued")
    if report["partial"]:
        found.append("partial report")
    if all(run["mode"] == "observe" for run in report["runs"]):
        found.append("nothing was enforced")
    found += (f"{kind} not judged" for kind in report["not_judged"])
    return _bracketed(", ".join(found))


def failures(report: Row) -> list[str]:
    lines = (f"{each['subject']}: {each['message']}" for each in report["failures"])
    return first(lines, "failure")


def notices(report: Row, is_older: bool, unread_limits: list[str]) -> list[str]:
    """Return what a reader must know before trusting the verdict."""
    lines = []
    if report["partial"]:
        lines.append("This report is partial: it shows what an unfinished crawl has done so far.")
    if kinds := report["not_judged"]:
        lines.append(
            f"An older release wrote some or all of this log, and recorded no responses, so "
            f"{' and '.join(kinds)} cannot be judged for those crawls."
        )
    if is_older:
        lines.append(
            "An older release wrote some or all of this log. In those crawls, requests to one URL "
            "count as one, and learned rates and the requests still waiting at the close cannot "
            "be judged."
        )
    if names := ", ".join(first(unread_limits, "limit")):
        lines.append(f"Not judged, for a key or a time zone that is unknown here: {names}.")
    trials = [run for run in reversed(report["runs"]) if run["if_enforced"]]
    lines += first(map(_trial_line, trials), "trial run")
    if report["queued"]:
        lines.append(f"Still queued for the next run: {counted(report['queued'], 'request')}.")
    return lines


def totals(report: Row) -> str:
    """The counts after the colon add up to the number of requests."""
    sums = report["totals"]
    line = f"{counted(sums['origins'], 'origin')}, {counted(sums['requests'], 'request')}"
    if parts := ends.in_words(sums["ends"], ends.COUNTED):
        line += f": {', '.join(parts)}"
    if sums["bypassed"]:
        line += f"; {sums['bypassed']:,} sent without obeying robots.txt"
    return line


def limits(report: Row) -> list[str]:
    return first(map(_limit_line, report["limits"]), "limit", _MOST_LIMITS)


def unused(report: Row) -> list[str]:
    lines = (f"{each['name']}: {_as_json(each['entry'])}" for each in report["unused"])
    return first(lines, "unused one", _MOST_LIMITS)


def crawls(report: Row) -> list[str]:
    """Return a line for each of the last runs, and one for each distinct override."""
    runs = report["runs"]
    lines = [run_line(run) for run in runs[-_MOST_LISTED:]]
    if earlier := len(runs) - len(lines):
        lines.insert(0, f"{counted(earlier, 'earlier crawl')}, counted but not listed")
    overrides = dict.fromkeys(line for run in runs for line in override_lines(run))
    return lines + first(overrides, "override", 2 * _MOST_LISTED)


def run_line(run: Row) -> str:
    took = duration(round(max(run["ended"] - run["started"], 0), 2))
    count = run["pages"] if run["served"] is None else run["served"]
    pages = "" if count is None else f"{counted(count, 'page')} in "
    ending = f"closed as {run['reason']}" if run["finished"] else "not closed"
    ending += _bracketed(ends.LOCKOUT_WORDS.get(run["lockout"] or run["reason"]))
    about = f"started {moment(run['started'])}"
    if run["agents"]:
        about += f" as {', '.join(run['agents'][:_MOST_LISTED])}"
    if run["purposes"]:
        about += f" for {', '.join(run['purposes'])}"
    return f"{run['spider']}: {pages}{took}, {ending}; {about}"


def override_lines(run: Row) -> list[str]:
    entries = run["overrides"].items() if isinstance(run["overrides"], dict) else ()
    return [f"override {name}: {_as_json(entry)}" for name, entry in entries]


def cells(origin: Row) -> dict[str, str]:
    """Return an origin's line of the table, by the names in `COLUMNS`."""
    statuses = (f"{status} ({count:,})" for status, count in origin["statuses"].items())
    is_known = origin["pages"] is not None
    return {
        "Origin": origin["origin"],
        "Problems": ", ".join(_problems_at(origin)) or "none",
        "Pages": f"{origin['pages']:,}" if is_known else "-",
        "Forbidden": f"{origin['disallowed'] + origin['reserved']:,}",
        "Statuses": ", ".join(first(statuses, "kind", _MOST_STATUSES))
        or ("none" if is_known else "not recorded"),
        "robots.txt": origin["robots_txt"],
    }


def delays(origin: Row) -> list[str]:
    """Return why an origin was slow."""
    lines, gap, rate = [], origin["required_gap"], origin["lowest_rate"]
    if origin["pauses"]:
        lines.append(_pause_line(origin))
    if gap:
        lines.append(f"{duration(gap)} between requests")
    if rate and rate * gap < 0.99:  # otherwise the gap was the limit
        lines.append(f"held to {per_second(rate)} at its slowest")
    if origin["outages"]:
        lines.append(f"robots.txt failed {_times(origin['outages'])}")
    if slow := origin["slow_responses"]:
        mean = duration(origin["slow_seconds"] / slow)
        lines.append(f"{counted(slow, 'slow response')}, of {mean} on average")
    return lines


def facts(origin: Row) -> dict[str, str]:
    found = {"requests": ", ".join(ends.in_words(origin["ends"], ends.WORDS)) or "none"}
    if origin["sent"]:
        found["sent"] = counted(origin["sent"], "request")
        if origin["smallest_gap"] or (origin["smallest_gap"] == 0 and origin["required_gap"]):
            found["sent"] += f", at least {duration(origin['smallest_gap'])} apart"
        if origin["required_gap"]:
            found["sent"] += f" ({duration(origin['required_gap'])} required)"
    if slow := delays(origin):
        found["why slow"] = "; ".join(slow)
    if origin["scope"]:
        found["pauses"] = f"shared by {origin['scope']}"
    if times := origin["quotas_used_up"]:
        size = f" of {origin['quota_limit']}" if origin["quota_limit"] else ""
        found["quota"] = f"announced quota{size} used up {_times(times)}"
    if origin["tdmrep_status"]:
        found["tdmrep.json"] = f"answered {origin['tdmrep_status']}"
    return found


def notes(origin: Row) -> list[str]:
    lines = []
    for each in origin["refusing_rules"]:
        source = each["override"] or (each["line"] and f"line {each['line']}")
        lines.append(f"{each['refused']:,} forbidden by {each['rule']}{_bracketed(source)}")
    for each in origin["reservations"]:
        source = ", ".join(filter(None, [each["source"], each["line"] and f"line {each['line']}"]))
        rule = f" by {each['rule']}" if each["rule"] else ""
        lines.append(f"{each['reserved']:,} reserved against {each['purpose']}{rule} ({source})")
    if origin["withheld"]:
        lines.append(f"{origin['withheld']:,} of those known only once fetched")
    for each in origin["overrides"]:
        reason = f": {each['reason']}" if each["reason"] else ""
        lines.append(f"{each['decided']:,} decided by {each['override']}{reason}")
    lines += first(map(_control_line, origin["controls"]), "order")
    for each in origin["waiting"]:
        whose = f"{counted(each['requests'], 'request')} of {each['spider']}"
        lines.append(f"{whose} still waiting at the close{_bracketed(each['cause'])}")
    for each in origin["queued"]:
        whose = f"{counted(each['requests'], 'request')} of {each['spider']}"
        resume = f"resume after {moment(each['resume_at'])}"
        lines.append(f"{whose} still queued{_bracketed(each['cause'])}; {resume}")
    return lines


def failed_urls(origin: Row) -> list[str]:
    lines = []
    for each in origin["failed_urls"]:
        method = "" if each["method"] == "GET" else f"{each['method']} "
        lines.append(f"{method}{each['url']} ({ends.WORDS[each['ended']]})")
    if lines and origin["failed"] > len(lines):
        lines.append(f"and {origin['failed'] - len(lines):,} more")
    return lines


def _problems_at(origin: Row) -> list[str]:
    found = ends.in_words(origin["ends"], ends.FAILURES)
    if origin["fetched_though_forbidden"]:
        found.append(f"{origin['fetched_though_forbidden']:,} fetched though forbidden")
    if origin["bypassed"]:
        found.append(f"{origin['bypassed']:,} sent without obeying robots.txt")
    if queued := sum(each["requests"] for each in origin["queued"]):
        found.append(f"{queued:,} still queued")
    if waiting := sum(each["requests"] for each in origin["waiting"] if not each["outcome"]):
        found.append(f"{waiting:,} still waiting at the close")
    if origin["robots_txt"].endswith("(unreachable)") and ends.UNREACHABLE not in origin["ends"]:
        found.append("robots.txt unreachable")
    return found


def _pause_line(origin: Row) -> str:
    asked, kept = origin["paused_seconds"], origin["paused_in_crawl"]
    times = "" if origin["pauses"] == 1 else f" {origin['pauses']:,} times,"
    cause = _bracketed(origin["pause_cause"])
    if asked - kept < 1:
        return f"paused{times} for {duration(kept)}{cause}"
    return f"paused{times} for {duration(kept)} of the {duration(asked)} asked for{cause}"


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
    ending = "EXCEEDED" if row["exceeded"] else "kept"
    if row["mode"] == "observe":
        ending = "not enforced"
    return f"{row['name']}{_bracketed(selects)}: {found}, of {row['sent']:,} sent; {ending}"


def _trial_line(run: Row) -> str:
    change = run["if_enforced"]
    closed, longer = change["closed_origins"], change["longer_by_seconds"]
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
        f"{run['spider']} ran in observe mode: nothing was enforced. Enforcing would have stopped "
        f"{counted(change['forbidden_urls'], 'URL')} and closed {counted(len(closed), 'origin')}"
        f"{_bracketed(', '.join(first(closed, 'origin')))}. {delay}."
    )


def _control_line(order: Row) -> str:
    line, rate = f"operator's {order['action']}", order["rate"]
    if order["seconds"]:
        line += f" for {duration(order['seconds'])}"
    if rate:
        line += f" of {rate}"
    line += f" at {moment(order['time'])}"
    return f"{line}: {order['reason']}" if order["reason"] else line


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def _as_json(entry: object) -> str:
    return json.dumps(entry, ensure_ascii=False)


def _bracketed(text: object) -> str:
    return f" ({text})" if text else ""
