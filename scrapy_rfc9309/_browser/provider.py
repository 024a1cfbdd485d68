"""Extends the configured provider, so that it installs the gate in each browser and context."""

from __future__ import annotations

from functools import partial
from typing import Any

from playwright.async_api import Browser, BrowserContext

from .launch import Launch
from .renderer import Renderer


def make_provider(renderer: Renderer, provider_class: Any, config: Any) -> Any:
    options = config.launch_options = dict(config.launch_options)
    remote = bool(config.cdp_url or config.connect_url)
    launches: list[Launch] = []

    class GatedProvider(provider_class):  # type: ignore[misc]
        async def start(self, *args: Any, **kwargs: Any) -> None:
            # The dict is changed in place, because the provider may have kept it.
            launches.append(Launch(renderer, config.browser_type_name, options, remote))
            await launches[0].prepare()
            await super().start(*args, **kwargs)

        async def launch_browser(self, *args: Any, **kwargs: Any) -> Browser:
            return await launches[0].browser(partial(super().launch_browser, *args, **kwargs))

        async def launch_persistent_context(
            self, context_kwargs: dict[str, Any], *args: Any, **kwargs: Any
        ) -> BrowserContext:
            launch = Launch(renderer, config.browser_type_name, dict(context_kwargs), remote=False)
            launches.append(launch)
            await launch.prepare()
            inherited = super().launch_persistent_context
            return await launch.persistent_context(lambda given: inherited(given, *args, **kwargs))

        async def close(self, *args: Any, **kwargs: Any) -> None:
            try:
                await super().close(*args, **kwargs)
            finally:
                for launch in launches:
                    launch.close()
                await renderer.bridge.close()

    return GatedProvider(config)
