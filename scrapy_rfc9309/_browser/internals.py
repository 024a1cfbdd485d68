"""Every private name of Playwright that we rely on. Each is checked when a context is gated."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib import import_module
from itertools import islice
from operator import attrgetter
from traceback import walk_stack
from typing import Any

from playwright.async_api import APIResponse, Browser, BrowserContext, Page, Request, Route


class GateError(RuntimeError):
    """The gate cannot be installed in a browser, so nothing is rendered in it."""


@dataclass
class ApiCall:
    """One call of `page.request`, `context.request` or `route.fetch`."""

    #: The arguments by their lower-case names without underscores, as these differ by release.
    options: dict[str, Any]
    request: Request | None
    route: Route | None
    send: Callable[..., Awaitable[APIResponse]]


def _get(owner: object, path: str) -> Any:
    try:
        return attrgetter(path)(owner)
    except AttributeError:
        raise GateError(
            f"This Playwright has no {path} on {type(owner).__name__}, so the browser cannot be "
            "gated and nothing is rendered. Upgrade scrapy-rfc9309, or pin an older Playwright."
        ) from None


def api_of(owner: object) -> Any:
    """Return the `async_api` that an object is from. A fork such as patchright has its own."""
    modules = (each.__module__ for each in type(owner).__mro__)
    name = next((each for each in modules if ".async_api." in each), "playwright.")
    return import_module(f"{name.partition('.')[0]}.async_api")


def is_remote(browser: Browser) -> bool:
    remote = _get(browser, "_impl_obj._connection.is_remote")
    return bool(remote() if callable(remote) else remote)


def navigation_timeout(page: Page) -> float:
    """Return the page's default, in milliseconds."""
    return float(_get(page, "_impl_obj._timeout_settings.navigation_timeout")(None))


def intercept_api(
    context: BrowserContext, gate: Callable[[ApiCall], Awaitable[APIResponse]]
) -> None:
    """Pass the calls that Playwright's driver sends by itself, outside the browser, to `gate`."""
    _get(context, "_impl_obj._timeout_settings.navigation_timeout")
    owner, fetch = (
        _get(context.request, "_impl_obj"),
        _get(context.request, "_impl_obj._inner_fetch"),
    )
    api, signature = api_of(context), inspect.signature(fetch)
    names = {name.lower().replace("_", ""): name for name in signature.parameters}
    if not {"url", "request", "headers", "maxredirects", "failonstatuscode"} <= set(names):
        raise GateError("This Playwright's request context is unknown to us, and cannot be gated")

    async def send(**options: Any) -> APIResponse:
        arguments = {names[key]: value for key, value in options.items()}
        response: APIResponse = api.APIResponse(await fetch(**arguments))
        return response

    async def inner_fetch(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        options = {key: bound.arguments[name] for key, name in names.items()}
        request = api.Request(options["request"]) if options["request"] else None
        route = api.Route(caller) if request and (caller := _calling_route()) else None
        return (await gate(ApiCall(options | {"request": None}, request, route, send)))._impl_obj

    owner._inner_fetch = inner_fetch


def _calling_route() -> object:
    """A request has no link to its route, but `Route.fetch` is among our nearest callers."""
    for frame, _ in islice(walk_stack(inspect.currentframe()), 5):
        caller = frame.f_locals.get("self") if frame.f_code.co_name == "fetch" else None
        if type(caller).__name__ == "Route":
            return caller
    return None
