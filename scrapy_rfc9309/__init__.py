"""Obey robots.txt as RFC 9309 says: `ADDONS = {"scrapy_rfc9309.Addon": 100}`."""

import sys as _sys

from . import signals
from ._addon import Addon
from ._api import (
    robots_decision,
    robots_directives,
    robots_pause,
    robots_sitemaps,
    robots_status,
    robots_usage,
)
from ._robots.rules.parser import Decision, Rules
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
    "robots_pause",
    "robots_sitemaps",
    "robots_status",
    "robots_usage",
    "signals",
]

# A Decision in a request's meta is pickled into the JOBDIR under its module's name. So that name is
# the public one, and the one that earlier releases stored leads here too.
Decision.__module__ = __name__
_sys.modules[f"{__name__}._core.rules"] = _sys.modules[__name__]
