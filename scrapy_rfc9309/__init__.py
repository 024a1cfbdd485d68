"""Obey robots.txt as RFC 9309 says: `ADDONS = {"scrapy_rfc9309.Addon": 100}`."""

from . import _pickles, signals
from ._addon import Addon
from ._api import (
    robots_decision,
    robots_directives,
    robots_pause,
    robots_sitemaps,
    robots_status,
    robots_usage,
)
from ._rules.parser import Decision, Rules
from ._rules.usage import Preference
from .exceptions import OriginPaused, RobotsDisallowed, RobotsUnreachable, UsageReserved

__all__ = [
    "Addon",
    "Decision",
    "OriginPaused",
    "Preference",
    "RobotsDisallowed",
    "RobotsUnreachable",
    "Rules",
    "UsageReserved",
    "robots_decision",
    "robots_directives",
    "robots_pause",
    "robots_sitemaps",
    "robots_status",
    "robots_usage",
    "signals",
]

_pickles.register()
