"""Chromium's command line.

Of two flags with one name Chromium takes the last, so our flag repeats the earlier one's values.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

FEATURES = "--enable-features"
TRUSTED_KEYS = "--ignore-certificate-errors-spki-list"
#: DevTools does not pause the prefetches of speculation rules. This feature allows none at all.
NO_PREFETCH = (
    "PrefetchSchedulerTesting:kPrefetchSchedulerTestingActiveSetSizeLimitForBase/0"
    "/kPrefetchSchedulerTestingActiveSetSizeLimitForBurst/0"
)


def flag(args: Iterable[str], name: str) -> str | None:
    values = _values(args, name)
    return values[-1] if values else None


def merged(args: Iterable[str], name: str) -> list[str]:
    """Return the items of every comma-separated flag of this name."""
    items = (item for value in _values(args, name) for item in value.split(","))
    return list(dict.fromkeys(filter(None, items)))


def likely_features() -> list[str]:
    """Guess what Playwright enables. A wrong guess costs a second launch."""
    screenshots = (
        [] if os.environ.get("PLAYWRIGHT_LEGACY_SCREENSHOT") else ["CDPScreenshotNewSurface"]
    )
    return [*screenshots, "SkipListAccountsWithoutGaiaCookies"]


def feature_flags(command_line: str) -> list[str]:
    return re.findall(rf'{FEATURES}=[^\s"]*', command_line)


def _values(args: Iterable[str], name: str) -> list[str]:
    return [arg.partition("=")[2].strip('"') for arg in args if arg.partition("=")[0] == name]
