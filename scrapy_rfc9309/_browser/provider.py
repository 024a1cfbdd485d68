"""Arming the gate on each browser and context, by extending whichever provider is configured."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from playwright.async_api import Browser, BrowserContext, Error
from scrapy.utils.misc import load_object

from .._crawl.crawl import Crawl
from .api import ApiGate
from .devtools import DevToolsGate
from .internals import GateError, intercept_api, is_remote
from .proxies import Proxies, switch
from .relay import Relay, relay_certificate
from .renderer import Renderer
from .routes import RouteGate, route_sockets

# Speculation rules prefetch past the Fetch domain. This leaves them no room to start.
_NO_PREFETCH = (
    "PrefetchSchedulerTesting:kPrefetchSchedulerTestingActiveSetSizeLimitForBase/0"
    "/kPrefetchSchedulerTestingActiveSetSizeLimitForBurst/0"
)
_PLAYWRIGHTS_FEATURES = "CDPScreenshotNewSurface"  # our switch replaces the one that names it
_TRUSTED_KEYS = "--ignore-certificate-errors-spki-list"
_NO_DEVTOOLS = (
    "This browser has no DevTools protocol, so these are NOT checked against robots.txt or "
    "throttled: redirect hops, downloads, beacons sent on leaving a page, shared and service "
    "workers, WebSockets from workers, speculation rules, and requests that a route of your own "
    "continues"
)
_REMOTE = (
    "A remote browser takes no launch flags, so these are NOT checked against robots.txt or "
    "throttled: speculation rules, and WebSockets from workers"
)
_PROXY_SCRIPT = (
    "With a proxy script, WebSockets from workers are NOT checked against robots.txt or throttled"
)


def make_provider(crawl: Crawl, configured: Any, config: Any) -> Any:
    renderer = crawl.renderer if isinstance(crawl.renderer, Renderer) else Renderer(crawl)
    crawl.use_renderer(renderer)
    options = config.launch_options = dict(config.launch_options)
    remote = bool(config.cdp_url or config.connect_url)
    chromium = config.browser_type_name == "chromium"
    if remote or not chromium:
        renderer.warn_once(_REMOTE if chromium else _NO_DEVTOOLS)

    provider_class = load_object(configured)
    launches: list[Launch] = []

    class GatedProvider(provider_class):  # type: ignore[valid-type,misc]
        async def start(self) -> None:
            launches.append(Launch(renderer, chromium, remote))
            # In place, because the provider may have kept the dict.
            options.update(await launches[0].prepare(options))
            await super().start()

        async def launch_browser(self) -> Browser:
            browser: Browser = await super().launch_browser()
            await _or_close(browser, launches[0].arm_browser(browser))
            return browser

        async def launch_persistent_context(self, context_kwargs: dict[str, Any]) -> BrowserContext:
            launch = Launch(renderer, chromium, remote=False)
            launches.append(launch)
            prepared = await launch.prepare(launch.with_user_agent(context_kwargs))
            context: BrowserContext = await super().launch_persistent_context(prepared)
            context.on("close", launch.close)
            await _or_close(context, launch.arm_persistent(context, prepared))
            return context

        async def close(self) -> None:
            try:
                await super().close()
            finally:
                for launch in launches:
                    launch.close()

    return GatedProvider(config)


async def _or_close(target: Browser | BrowserContext, arming: Awaitable[None]) -> None:
    try:
        await arming
    except Exception as error:
        with suppress(Error):
            await target.close()
        if isinstance(error, GateError):
            raise
        raise GateError(
            f"The robots.txt gate could not be armed on the browser: {error}"
        ) from error


class Launch:
    """The options that a browser is launched with, and the gates that go with them."""

    def __init__(self, renderer: Renderer, chromium: bool, remote: bool) -> None:
        self._renderer, self._guard = renderer, renderer.guard
        self._chromium, self._remote = chromium, remote
        self._relay: Relay | None = None
        self._switches: list[str] = []

    async def prepare(self, options: dict[str, Any]) -> dict[str, Any]:
        if self._remote or not self._chromium:
            return options
        args = list(options.get("args") or ())
        features = [_PLAYWRIGHTS_FEATURES, switch(args, "--enable-features"), _NO_PREFETCH]
        self._switches = [f"--enable-features={','.join(filter(None, features))}"]
        if switch(args, "--proxy-pac-url") or "--proxy-auto-detect" in args:
            self._renderer.warn_once(_PROXY_SCRIPT)
        else:
            proxies, trusted = Proxies.of_launch(options), switch(args, _TRUSTED_KEYS)
            lax = (
                trusted
                or "--ignore-certificate-errors" in args
                or options.get("ignore_https_errors")
            )
            self._relay = Relay(self._guard, proxies, verify=not lax, everything=False)
            self._switches += proxies.switches(await self._relay.start())
            keys = filter(None, [trusted, relay_certificate()[1]])
            self._switches.append(f"{_TRUSTED_KEYS}={','.join(keys)}")
        kept = [arg for arg in args if arg != "--no-proxy-server"]  # it would disable the relay
        return {**options, "args": kept + self._switches}

    def with_user_agent(self, options: dict[str, Any]) -> dict[str, Any]:
        user_agent = self._guard.crawl.identity.user_agent()
        return {"user_agent": user_agent, **options} if user_agent else dict(options)

    async def arm_browser(self, browser: Browser) -> None:
        devtools, relayed = await self._arm_devtools(browser)
        new_context: Callable[..., Awaitable[BrowserContext]] = browser.new_context

        async def new_gated_context(**options: Any) -> BrowserContext:
            options, own_relay = self.with_user_agent(options), None
            if relayed and self._relay and options.get("proxy"):
                verify = self._relay.verify and not options.get("ignore_https_errors")
                proxies = Proxies.of_context(options["proxy"])
                own_relay = Relay(self._guard, proxies, verify=verify, everything=True)
                options["proxy"] = {"server": await own_relay.start()}
            elif self._relay and options.get("ignore_https_errors"):
                self._relay.verify = False
            try:
                context = await new_context(**options)
            except Exception:
                if own_relay:
                    own_relay.close()
                raise
            if own_relay:
                context.on("close", own_relay.close)
            await _or_close(context, self._arm_context(context, options, devtools, relayed))
            return context

        browser.new_context = new_gated_context  # type: ignore[method-assign]

    async def arm_persistent(self, context: BrowserContext, options: dict[str, Any]) -> None:
        if context.browser is None:
            raise GateError("This Playwright is too old to gate a persistent context; upgrade it")
        await self._arm_context(context, options, *await self._arm_devtools(context.browser))

    def close(self, *_: object) -> None:
        if self._relay:
            self._relay.close()

    async def _arm_devtools(self, browser: Browser) -> tuple[DevToolsGate | None, bool]:
        """Return the gate if the browser has DevTools, and whether it uses the relay."""
        remote = self._remote or is_remote(browser)
        devtools = DevToolsGate(self._guard)
        try:
            command_line = await devtools.arm(browser) if self._chromium else None
        except Error:
            if not remote:
                raise
            command_line = None
        if command_line is None:
            self._renderer.warn_once(_NO_DEVTOOLS)
            return None, False
        if self._switches and all(each in command_line for each in self._switches):
            return devtools, self._relay is not None
        # Playwright talks over a pipe only to a browser that it has launched itself.
        if not remote and "--remote-debugging-pipe" in command_line:
            raise GateError(
                "The browser provider launched Chromium without the arguments in "
                "config.launch_options, which the robots.txt gate needs. Pass them on."
            )
        self._renderer.warn_once(_REMOTE)
        return devtools, False

    async def _arm_context(
        self,
        context: BrowserContext,
        options: dict[str, Any],
        devtools: DevToolsGate | None,
        relayed: bool,
    ) -> None:
        intercept_api(context, ApiGate(self._guard, context, options.get("base_url")))
        if not relayed:
            await route_sockets(self._guard, context)
        gate = devtools or RouteGate(self._guard, context)
        if isinstance(gate, RouteGate):
            await gate.arm()
        self._renderer.watchers[context] = gate.watch
        context.on("close", self._renderer.forget)
