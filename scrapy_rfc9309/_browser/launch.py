"""The options that a browser is launched with, and the gates that go with them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from playwright.async_api import Browser, BrowserContext, Page

from . import flags
from .api import ApiGate
from .devtools import DevToolsGate
from .expected import ExpectedRequests
from .internals import GateError, api_of, intercept_api, is_remote
from .proxies import Proxies, has_proxy_prefs, has_script
from .relay.requests import RequestRelay
from .relay.server import Relay, relay_certificate
from .relay.sockets import SocketRelay
from .relay.upstream import Upstream
from .renderer import Renderer
from .routes import RouteGate, observe_sockets, route_sockets
from .timeouts import bounded

_T = TypeVar("_T")
_Options = dict[str, Any]
_Launched = TypeVar("_Launched", Browser, BrowserContext)

_UNCHECKED = "{}, so these are NOT checked against robots.txt or throttled: {}"
_PAST_ROUTES = (
    "redirect hops, downloads, requests sent as a page is left or closed, shared and service "
    "workers, WebSockets from workers, speculation rules, and requests that a route of your own "
    "continues"
)
_WORKER_SOCKETS = "WebSockets from workers"
_REMOTE = "A remote browser takes no launch flags", f"speculation rules, and {_WORKER_SOCKETS}"
_BURSTS = "downloads that start at the same moment"
#: Firefox would otherwise go round its proxy for loopback, and when the proxy does not answer.
_FIREFOX_PREFS = {
    "network.proxy.allow_hijacking_localhost": True,
    "network.proxy.testing_localhost_is_secure_when_hijacked": True,  # as it is without a proxy
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
}


class Launch:
    def __init__(self, renderer: Renderer, engine: str, options: _Options, remote: bool) -> None:
        """`options` are changed in place."""
        self._renderer, self._guard = renderer, renderer.guard
        self._engine, self._remote = engine, remote
        self._options, self._given = options, dict(options)
        self._args = list(options.get("args") or ())
        self._relays: list[Relay] = []
        self._socket_flags: list[str] = []  # those that send Chromium's WebSockets to a relay
        self._flags: list[str] = []
        self._playwrights_features = flags.likely_features()
        self._devtools: DevToolsGate | None = None
        self._has_flags = False  # whether the running Chromium has our flags

    async def prepare(self) -> None:
        if self._engine != "chromium":
            if reason := self._why_no_relay(self._given):
                self._warn(reason, _PAST_ROUTES)
            elif self._engine == "firefox":
                prefs = self._given.get("firefox_user_prefs") or {}
                self._options["firefox_user_prefs"] = {**prefs, **_FIREFOX_PREFS}
        elif self._remote:
            self._warn(*_REMOTE)
        elif not self._guard.observing:
            await self._relay_sockets()
            self._set_flags()

    async def browser(self, launch: Callable[[], Awaitable[Browser]]) -> Browser:
        browser = await self._launch(launch, lambda browser: browser)
        new_context = browser.new_context

        async def new_gated_context(*args: Any, **given: Any) -> BrowserContext:
            options, relay = await self._context_options(given)
            try:
                context = await new_context(*args, **options)
            except Exception:
                self._close_relay(relay)
                raise
            self._renderer.options[context] = given
            await self._gate_context(context, options, relay)
            return context

        async def new_gated_page(*args: Any, **given: Any) -> Page:
            context = await new_gated_context(*args, **given)
            page = await context.new_page()
            page.on("close", lambda _: _close(context))
            return page

        browser.new_context = new_gated_context  # type: ignore[method-assign]
        browser.new_page = new_gated_page  # type: ignore[method-assign]
        return browser

    async def persistent_context(
        self, launch: Callable[[_Options], Awaitable[BrowserContext]]
    ) -> BrowserContext:
        # Chromium's flags already name the proxy of a persistent context.
        own = self._given | {"proxy": None} if self._engine == "chromium" else self._given
        options, relay = await self._context_options(own)
        changes = {name: value for name, value in options.items() if value is not own.get(name)}
        try:
            context = await self._launch(
                lambda: launch(self._options | changes), lambda context: context.browser
            )
        except Exception:
            self.close()
            raise
        context.on("close", self.close)
        self._renderer.options[context] = self._given
        await self._gate_context(context, options, relay)
        return context

    def close(self, *_: object) -> None:
        while self._relays:
            self._relays.pop().close()

    async def _launch(
        self,
        launch: Callable[[], Awaitable[_Launched]],
        browser_of: Callable[[_Launched], Browser | None],
    ) -> _Launched:
        """Launch, twice if the running Chromium shows features that our flag did not repeat."""
        launched = await launch()
        command_line = await _close_on_error(launched, self._gate_browser(browser_of(launched)))
        if self._has_flags and self._learn_features(command_line):
            await _close(launched)
            launched = await launch()
            await _close_on_error(launched, self._gate_browser(browser_of(launched)))
        return launched

    async def _relay_sockets(self) -> None:
        if has_script(self._args):
            return self._warn("The browser has a proxy script", _WORKER_SOCKETS)
        proxies = Proxies.of_launch(self._given)
        address = await self._start(self._socket_relay(proxies, whole_context=False))
        keys = [*flags.merged(self._args, flags.TRUSTED_KEYS), relay_certificate()[1]]
        self._socket_flags = [*proxies.flags(address), f"{flags.TRUSTED_KEYS}={','.join(keys)}"]

    def _set_flags(self) -> None:
        others = [*self._playwrights_features, *flags.merged(self._args, flags.FEATURES)]
        features = ",".join([*dict.fromkeys(others), flags.NO_PREFETCH])
        self._flags = [f"{flags.FEATURES}={features}", *self._socket_flags]
        kept = [arg for arg in self._args if arg != "--no-proxy-server"]  # it disables the relay
        self._options["args"] = kept + self._flags

    def _learn_features(self, command_line: str) -> bool:
        """Return whether our flag has turned off a feature, in which case it now names it."""
        given = flags.feature_flags(command_line)
        if flags.NO_PREFETCH not in given[-1]:
            self._warn(f"The browser provider adds its own {flags.FEATURES}", "speculation rules")
            return False
        # Playwright's flag is the last before the user's. An earlier one never had any effect.
        users = flags.feature_flags(" ".join(self._args))
        others = [each for each in given if each not in users and flags.NO_PREFETCH not in each]
        features = flags.merged(others[-1:], flags.FEATURES)
        if set(features) <= set(self._playwrights_features):
            return False
        self._playwrights_features = features
        self._set_flags()
        return True

    async def _gate_browser(self, browser: Browser | None) -> str:
        """Install the DevTools gate if the browser is Chromium, and return its command line."""
        if browser is None:
            raise GateError("This Playwright is too old to gate a persistent context; upgrade it")
        self._remote = self._remote or is_remote(browser)
        self._devtools, self._has_flags = None, False
        if self._engine != "chromium":
            return ""
        devtools = DevToolsGate(self._guard, browser)
        try:
            command_line = await devtools.install()
        except api_of(browser).Error:
            if not self._remote:
                raise
            self._warn("The remote browser withholds DevTools", _PAST_ROUTES)
            return ""
        self._devtools = devtools
        self._has_flags = bool(self._flags) and all(each in command_line for each in self._flags)
        if not self._has_flags and not self._guard.observing:
            # Playwright talks over a pipe only to a browser that it has launched itself.
            if not self._remote and "--remote-debugging-pipe" in command_line:
                raise GateError(
                    "The browser provider launched Chromium without the arguments in "
                    "config.launch_options, which the robots.txt gate needs. Pass them on."
                )
            self._warn(*_REMOTE)
        return command_line

    async def _context_options(self, given: _Options) -> tuple[_Options, Relay | None]:
        """Return the options to create a context with, and its own relay if it needs one."""
        options = dict(given)
        if not self._guard.observing and (user_agent := self._guard.identity.user_agent()):
            options.setdefault("user_agent", user_agent)
        own = Proxies.of_context(given["proxy"]) if given.get("proxy") else None
        relay: Relay
        if self._engine == "chromium":
            if own is None or not self._relays_sockets(given):
                return options, None
            relay = self._socket_relay(own, whole_context=True)
        elif reason := self._why_no_relay(given):
            self._warn(reason, _PAST_ROUTES)
            return options, None
        else:
            upstream = Upstream(own or Proxies.of_launch(self._given))
            verify = not given.get("ignore_https_errors")
            relay = RequestRelay(self._guard, upstream, self._renderer.warn_once, verify=verify)
            options["ignore_https_errors"] = True
        options["proxy"] = {"server": await self._start(relay)}
        return options, relay

    async def _gate_context(
        self, context: BrowserContext, options: _Options, relay: Relay | None
    ) -> None:
        context.on("close", lambda _: self._close_relay(relay))
        context.on("close", self._renderer.forget)
        expected = relay.expected if isinstance(relay, RequestRelay) else ExpectedRequests()
        gate = self._devtools or RouteGate(self._guard, context, expected)
        if self._devtools:
            context.on("requestfailed", self._devtools.on_failure)

        async def install() -> None:
            intercept_api(context, ApiGate(self._guard, context, options.get("base_url"), expected))
            if self._guard.observing:
                observe_sockets(self._guard, context)
            elif relay is None and not self._relays_sockets(options):
                if self._has_flags and options.get("client_certificates"):
                    self._warn("A context has client certificates", _WORKER_SOCKETS)
                await route_sockets(self._guard, context)
            if isinstance(gate, RouteGate):
                await gate.install()
            elif not self._guard.observing:
                await self._gate_downloads(gate, context, options)

        await _close_on_error(context, install())
        self._renderer.watchers[context] = gate.watch

    async def _gate_downloads(
        self, gate: DevToolsGate, context: BrowserContext, options: _Options
    ) -> None:
        if api_of(context).__name__ != "playwright.async_api":
            why = "Patchright reports no console messages"
        elif options.get("java_script_enabled") is False:
            why = "A context has scripts off"
        else:
            return await gate.downloads.install(context)
        context.on("page", lambda page: page.on("download", lambda _: self._warn(why, _BURSTS)))

    def _relays_sockets(self, context: _Options) -> bool:
        # For client certificates Playwright puts a proxy of its own in front of the browser.
        certificates = context.get("client_certificates")
        return self._has_flags and bool(self._socket_flags) and not certificates

    def _why_no_relay(self, context: _Options) -> str | None:
        if self._guard.observing:
            return "Observe mode uses no relay"
        if not self._guard.relay:
            return "RFC9309_BROWSER_RELAY is off"
        if self._remote:
            return "A remote browser cannot reach the relay"
        if context.get("client_certificates"):
            return "The relay cannot present a context's client certificates"
        has_proxy = context.get("proxy") or self._given.get("proxy")
        if has_proxy_prefs(self._given) and not has_proxy:
            return "The relay cannot use a proxy that is set in firefox_user_prefs"
        return None

    def _socket_relay(self, proxies: Proxies, whole_context: bool) -> SocketRelay:
        return SocketRelay(
            self._guard,
            Upstream(proxies),
            self._renderer.warn_once,
            trusted_keys=flags.merged(self._args, flags.TRUSTED_KEYS),
            whole_context=whole_context,
        )

    async def _start(self, relay: Relay) -> str:
        address = await relay.start()
        self._relays.append(relay)
        return address

    def _close_relay(self, relay: Relay | None) -> None:
        if relay in self._relays:
            self._relays.remove(relay)
            relay.close()

    def _warn(self, reason: str, unchecked: str) -> None:
        self._renderer.warn_once(_UNCHECKED.format(reason, unchecked))


async def _close(target: Browser | BrowserContext) -> None:
    with suppress(api_of(target).Error, TimeoutError):
        await bounded(target.close(), "Closing the browser")


async def _close_on_error(target: Browser | BrowserContext, installing: Awaitable[_T]) -> _T:
    try:
        return await bounded(installing, "The browser")
    except Exception as error:
        await _close(target)
        if isinstance(error, GateError):
            raise
        raise GateError(
            f"The robots.txt gate could not be installed in the browser: {error}"
        ) from error
