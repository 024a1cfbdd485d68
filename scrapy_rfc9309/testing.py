"""Test a spider by what a site receives. pytest loads this module as a plugin."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any

from ._testing.runner import CrawlResult, run_spider
from ._testing.site import Hit, Reply, Site

__all__ = ["CrawlResult", "Hit", "Reply", "Site", "run_spider"]

# A pickle names the module of a class, and this one is public.
CrawlResult.__module__ = Hit.__module__ = Reply.__module__ = __name__

if find_spec("pytest"):
    import pytest

    @pytest.fixture
    def robots_site() -> Iterator[Callable[..., Site]]:
        """Start a `Site` with these arguments. It closes when the test ends."""
        with ExitStack() as sites:

            def start(*args: Any, **kwargs: Any) -> Site:
                return sites.enter_context(Site(*args, **kwargs))

            yield start
