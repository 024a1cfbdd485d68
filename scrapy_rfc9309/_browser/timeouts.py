"""Playwright puts no time limit on DevTools commands or on closing a page."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

_T = TypeVar("_T")


async def bounded(work: Awaitable[_T], what: str, seconds: float = 30) -> _T:
    """Unlike `asyncio.wait_for`, this does not wait for the cancellation either."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.wait([task], timeout=seconds)
        if not task.done():
            raise TimeoutError(f"{what} took more than {seconds:g} s")
        return task.result()
    finally:
        abandon(task)


async def first_of(*work: Awaitable[_T]) -> _T:
    """Return the result of whichever ends first, and cancel the rest."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            abandon(task)
        await asyncio.wait(tasks)  # a stream allows one reader at a time


def ignore(task: asyncio.Future[Any]) -> None:
    """Let a task end by itself, and keep asyncio from logging its exception."""
    task.add_done_callback(lambda done: done.cancelled() or done.exception())


def abandon(task: asyncio.Future[Any]) -> None:
    """Cancel a task, and ignore how it ends."""
    ignore(task)
    task.cancel()
