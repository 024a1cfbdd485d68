"""The sites of `scrapy robots selftest`, and what each must and must not receive."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .._testing.site import Reply, Site

TIMEOUT = PAUSE = 2
_PRIVATE = "User-agent: *\nDisallow: /private\n"
_CLOSED = "User-agent: *\nDisallow: /\n"
_IN_FLIGHT = 0.5  # seconds in which a request that left before a refusal may still arrive


@dataclass
class Scenario:
    name: str
    expected: str
    site: Site
    requested: list[str]
    #: The paths that must arrive. No others may.
    arriving: list[str]
    meta: dict[str, Any] = field(default_factory=dict)
    timing: Callable[[Site], str | None] = lambda site: None
    #: False if the scenario is about the throttle, which is on even if robots.txt is not obeyed.
    about_robots_txt: bool = True

    def fault(self, excused: set[str], obeying: bool) -> str | None:
        """Return what went wrong. URLs that the project's settings stop are `excused`."""
        if forbidden := self.site.paths - set(self.arriving):
            return f"sent {len(forbidden)} that it must not, such as {min(forbidden)}"
        if obeying and not self.site.robots_hits:
            return "never asked for robots.txt"
        served = {hit.path for hit in self.site.pages if hit.status < 400}
        if lost := {
            p for p in self.arriving if p not in served and self.site.url(p) not in excused
        }:
            return f"did not get {len(lost)}, such as {min(lost)}"
        return self.timing(self.site)


def scenarios(start: Callable[..., Site], browser: bool) -> list[Scenario]:
    both, pages = ["/public", "/private"], [f"/page/{number}" for number in range(30)]
    elsewhere = start("", {"/moved.txt": _PRIVATE})
    moved = Reply(301, headers={"Location": elsewhere.url("/moved.txt")})
    refusing = {"*": [Reply(429, headers={"Retry-After": str(PAUSE)}), Reply(delay=0.1)]}
    found = [
        Scenario("rules", "only allowed pages", start(_PRIVATE), both, ["/public"]),
        Scenario("403", "no rules, so crawl", start(Reply(403, _CLOSED)), both, both),
        Scenario("500", "complete disallow", start(Reply(500)), both, []),
        Scenario("time-out", "complete disallow", start(Reply(delay=5 * TIMEOUT)), both, []),
        Scenario("redirect", "the target's rules", start(moved), both, ["/public"]),
        Scenario(
            "concurrent first requests",
            "none slips past",
            start(Reply(body=_CLOSED, delay=0.3)),
            pages,
            [],
        ),
        Scenario(
            "Retry-After",
            "wait, lose nothing",
            start("", refusing),
            pages[:4],
            pages[:4],
            timing=_waited,
            about_robots_txt=False,
        ),
        Scenario(
            "Crawl-delay",
            "keep the gap",
            start("User-agent: *\nCrawl-delay: 1\n"),
            pages[:3],
            pages[:3],
            timing=lambda site: "sent too soon" if min(site.gaps, default=1) < 0.6 else None,
        ),
    ]
    if browser:
        routes = {
            "/": "<img src=/public><img src=/private><img src=/hop>",
            "/hop": Reply(302, headers={"Location": "/private/target"}),
        }
        site, arriving = start(_PRIVATE, routes), ["/", "/public", "/hop"]
        found.append(
            Scenario("browser", "only allowed assets", site, ["/"], arriving, {"playwright": True})
        )
    return found


def _waited(site: Site) -> str | None:
    if not site.pages:
        return None
    refusal, *rest = site.pages
    for hit in rest:
        after = hit.time - refusal.answered
        if after < PAUSE - 0.1 and (after > _IN_FLIGHT or hit.path == refusal.path):
            return f"sent {after:.1f} s into a pause of {PAUSE} s"
    return None
