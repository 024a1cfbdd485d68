"""Blocking calls, off the event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from scrapy.utils.asyncio import is_asyncio_available
from twisted.internet.threads import deferToThread


async def in_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    if is_asyncio_available():
        return await asyncio.to_thread(function, *arguments)
    return await deferToThread(function, *arguments)  # type: ignore[no-untyped-call,unused-ignore]
