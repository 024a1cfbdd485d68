"""Obey robots.txt as RFC 9309 says: `ADDONS = {"scrapy_rfc9309.Addon": 100}`."""

from . import signals
from ._addon import Addon
from ._core.rules import Decision, Rules
from ._crawl.asking import robots_decision, robots_directives, robots_sitemaps
from ._crawl.extension import ThrottleExtension
from ._crawl.middleware import RobotsMiddleware
from .exceptions import OriginPaused, RobotsDisallowed, RobotsUnreachable

__all__ = [
    "Addon",
    "Decision",
    "OriginPaused",
    "RobotsDisallowed",
    "RobotsMiddleware",
    "RobotsUnreachable",
    "Rules",
    "ThrottleExtension",
    "robots_decision",
    "robots_directives",
    "robots_sitemaps",
    "signals",
]
