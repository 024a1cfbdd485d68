"""The names under which public objects are pickled, as into a JOBDIR."""

import sys
from types import SimpleNamespace as WildcardIndex  # `Rules` discards a pickled index

from ._rules.parser import Decision, Rules
from ._rules.patterns import Patterns
from ._rules.usage import Preference

__all__ = ["Decision", "Patterns", "Preference", "Rules", "WildcardIndex", "register"]

# Releases 0.1.0 to 0.3.0 pickled the classes above under these modules.
_FORMER_MODULES = (
    "_core",
    "_core.patterns",
    "_core.rules",
    "_core.usage",
    "_core.usage.preferences",
    "_core.wildcards",
    "_robots.rules",
    "_robots.rules.parser",
    "_robots.rules.patterns",
    "_robots.rules.wildcards",
    "_robots.usage",
    "_robots.usage.preferences",
)


def register() -> None:
    """Pickle public classes under their public names, and find them under their former ones."""
    for public in (Decision, Preference, Rules):
        public.__module__ = "scrapy_rfc9309"
    for name in _FORMER_MODULES:
        sys.modules[f"scrapy_rfc9309.{name}"] = sys.modules[__name__]
