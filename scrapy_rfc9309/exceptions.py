"""Why a request did not go. An errback finds these in `failure.value`."""

from __future__ import annotations

from scrapy.exceptions import IgnoreRequest

from ._base.masking import masked
from ._base.text import printable, without_passwords
from ._rules.parser import Decision

__all__ = ["OriginPaused", "RobotsDisallowed", "RobotsUnreachable", "UsageReserved"]


class _NotSent(IgnoreRequest):
    _headline: str

    def __init__(self, url: str, origin: str, cause: str) -> None:
        #: The URL at fault, which after a redirect in a browser is not the request's.
        #: Keys in its query are masked in the message, and not here.
        self.url = without_passwords(url)
        self.origin = origin
        self.cause = printable(masked(cause))
        super().__init__(masked(self.url), self.origin, self.cause)

    def __str__(self) -> str:
        return f"{self._headline}: {printable(masked(self.url))} ({self.cause})"


class RobotsDisallowed(_NotSent):
    """A rule of robots.txt, or an override, forbids the URL."""

    _headline = "Forbidden by robots.txt"

    def __init__(self, url: str, origin: str, cause: str, decision: Decision | None = None) -> None:
        super().__init__(url, origin, cause)
        self.decision = decision
        if decision is not None and decision.override and type(self) is RobotsDisallowed:
            self._headline = "Forbidden by the project's own rule"


class RobotsUnreachable(_NotSent):
    """robots.txt could not be fetched, which forbids every URL (RFC 9309 §2.3.1.4)."""

    _headline = "Not sent, because robots.txt is unreachable"


class OriginPaused(_NotSent):
    """The origin asks for a longer wait, or refuses more often, than the crawl accepts."""

    _headline = "Gave up waiting"


class UsageReserved(RobotsDisallowed):
    """The site reserves the page against a purpose that the crawl has declared."""

    _headline = "Reserved by the site"
    #: The declared purpose, such as "ai-train".
    purpose = ""
    #: Where the site says so: "robots.txt", "tdmrep.json", "header" or "meta tag".
    source = ""
    #: What it says there, and the line if that is in robots.txt.
    rule = ""
    line: int | None = None
