"""Keeping idle connections to half of the process's file descriptors.

Twisted bounds them for each host only, and keeps them for four minutes, so each waiting origin
would hold the socket of its last request.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from scrapy.core.downloader import Downloader

from ..._base import internals


def bound_idle_connections(downloader: Downloader) -> None:
    if sys.platform == "win32":
        return
    import resource

    pools, most = internals.connection_pools(downloader), 0

    def put(keep: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        nonlocal most
        if (idle := internals.idle_connections(*pools)) >= most:  # a spider may raise the limit
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2  # negative if unlimited
            if 0 < most <= idle:
                internals.close_longest_idle(max(pools, key=internals.idle_connections))
        keep(*args, **kwargs)

    for pool in pools:
        internals.wrap(pool, "_putConnection", put)
