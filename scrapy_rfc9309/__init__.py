"""Obey robots.txt as RFC 9309 says: `ADDONS = {"scrapy_rfc9309.Addon": 100}`."""

from . import signals
from ._addon import Addon
from ._api import robots_decision, robots_directives, robots_sitemaps, robots_usage
from ._core.rules import Decision, Rules
from .components import RobotsMiddleware, ThrottleExtension
from .exceptions import OriginPaused, RobotsDisallowed, RobotsUnreachable, UsageReserved

__all__ = [
    "Addon",
    "Decision",
    "OriginPaused",
    "RobotsDisallowed",
    "RobotsMiddleware",
    "RobotsUnreachable",
    "Rules",
    "ThrottleExtension",
    "UsageReserved",
    "robots_decision",
    "robots_directives",
    "robots_sitemaps",
    "robots_usage",
    "signals",
]
