"""Arming the gate on each browser and context, by extending whichever provider is configured."""

from __future__ import annotations

from typing import Any

from playwright.async_api import Browser, BrowserContext

from .launch import Launch
from .renderer import Renderer


def make_provider(renderer: Renderer, provider_class: Any, config: Any) -> Any:
    options = config.launch_options = dict(config.launch_options)
    remote = bool(config.cdp_url or config.connect_url)
    launches: list[Launch] = []

    class GatedProvider(provider_class):  # type: ignore[misc]
        async def start(self) -> None:
            # The dict is changed in place, because the provider may have kept it.
            launches.append(Launch(renderer, config.browser_type_name, options, remote))
            await launches[0].prepare()
            await super().start()

        async def launch_browser(self) -> Browser:
            return await launches[0].browser(super().launch_browser)

        async def launch_persistent_context(self, context_kwargs: dict[str, Any]) -> BrowserContext:
            launch = Launch(renderer, config.browser_type_name, dict(context_kwargs), remote=False)
            launches.append(launch)
            await launch.prepare()
            return await launch.persistent_context(super().launch_persistent_context)

        async def close(self) -> None:
            try:
                await super().close()
            finally:
                for launch in launches:
                    launch.close()

    return GatedProvider(config)
