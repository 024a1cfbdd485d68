"""`page.request`, `context.request` and `route.fetch`, which Playwright sends past the browser."""

from __future__ import annotations

import asyncio
import inspect
from contextvars import ContextVar
from typing import Any
from urllib.parse import urldefrag, urlencode, urljoin, urlsplit

from playwright.async_api import APIRequestContext, APIResponse, BrowserContext
from scrapy.exceptions import IgnoreRequest

from .._base.origins import origin_of
from .._requests import REDIRECTS
from .expected import Expected, ExpectedRequests
from .guard import Guard, Role, is_http
from .internals import ApiCall, api_of
from .routes import block, headers_from, owners
from .tabs import Tab, Visit

_MAX_REDIRECTS = 20  # Playwright's default
_calling_tab: ContextVar[Tab | None] = ContextVar("calling_tab", default=None)


class PageRequests:
    """A `page.request` that knows its page. Playwright's is shared by a context's pages."""

    def __init__(self, shared: APIRequestContext, tab: Tab) -> None:
        self._shared, self._tab = shared, tab

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._shared, name)

        async def call(*args: Any, **kwargs: Any) -> Any:
            token = _calling_tab.set(self._tab)
            try:
                return await member(*args, **kwargs)
            finally:
                _calling_tab.reset(token)

        return call if inspect.iscoroutinefunction(member) else member


class ApiGate:
    def __init__(
        self,
        guard: Guard,
        context: BrowserContext,
        base_url: str | None,
        expected: ExpectedRequests,
    ) -> None:
        self._guard, self._context, self._base_url = guard, context, base_url or ""
        self._expected, self._error = expected, api_of(context).Error

    async def __call__(self, call: ApiCall) -> APIResponse:
        if call.route:
            visits, role = owners(self._guard, self._context, call.route.request)
        else:
            tab = _calling_tab.get()
            visits = [tab.visit] if tab else self._guard.tabs.visits_in(self._context.pages)
            role = Role.CALL
        try:
            return await self._follow(call, visits, role)
        except Exception as error:
            ours = isinstance(error, IgnoreRequest) or error is visits[0].error
            if not ours or call.route is None or call.options["url"]:
                raise
            # Raised in a route handler, it would leave the request hanging and break the page.
            await block(call.route)
            raise asyncio.CancelledError from None

    async def _follow(self, call: ApiCall, visits: list[Visit], role: Role) -> APIResponse:
        """Follow redirects here, because the driver would not ask about them."""
        options, not_before = self._resolve(call), 0.0
        limit = call.options["maxredirects"]
        for _ in range((_MAX_REDIRECTS if limit is None else limit) + 1):
            if not is_http(options["url"]):
                raise self._error(f"{options['url']!r} is not an http or https URL")
            admitted = await self._guard.admit(options["url"], visits, role, not_before)
            if admitted.user_agent:
                options["headers"]["user-agent"] = admitted.user_agent
            sent = Expected(options["url"], visits, role, admitted, by_driver=True)
            try:
                response = await self._send(call, options, sent)
            except BaseException:
                self._guard.ended(admitted)
                raise
            headers = headers_from(response.headers_array)
            outcome = await self._guard.answered(admitted, response.status, headers)
            if limit == 0 or response.status not in REDIRECTS or "location" not in response.headers:
                if call.options["failonstatuscode"] and not 200 <= response.status < 400:
                    raise self._error(f"{response.status} {response.status_text}")
                return response
            not_before = self._guard.now() + outcome.wait
            _redirect(options, response)
            await response.dispose()
        raise self._error("Max redirect count exceeded")

    async def _send(self, call: ApiCall, options: dict[str, Any], sent: Expected) -> APIResponse:
        """Tell the relay, if the context has one, that this call has been admitted."""
        sent.ignore_https_errors = bool(options.get("ignorehttpserrors"))
        self._expected.add(sent)
        try:
            return await call.send(**options)
        except self._error:
            if sent.failure:
                raise self._error(sent.failure) from None
            raise
        finally:
            self._expected.discard(sent)

    def _resolve(self, call: ApiCall) -> dict[str, Any]:
        """Settle the URL, method, headers and body, so that we check exactly what is sent."""
        options, request = dict(call.options), call.request
        if request:
            options["url"] = options["url"] or request.url
            options["method"] = options["method"] or request.method
            options["headers"] = (
                request.headers if options["headers"] is None else options["headers"]
            )
            if all(options[body] is None for body in ("data", "form", "multipart")):
                options["data"] = request.post_data_buffer
        url = urldefrag(urljoin(self._base_url, options["url"].strip())).url
        if params := options["params"]:
            query = params.lstrip("?") if isinstance(params, str) else urlencode(_as_text(params))
            url += ("&" if urlsplit(url).query else "" if url.endswith("?") else "?") + query
        headers = {name.lower(): value for name, value in (options["headers"] or {}).items()}
        settled = {"params": None, "maxredirects": 0, "failonstatuscode": False}
        return options | settled | {"url": url, "headers": headers}


def _as_text(params: dict[str, Any]) -> dict[str, str]:
    return {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in params.items()}


def _redirect(options: dict[str, Any], response: APIResponse) -> None:
    """Turn `options` into the next hop's, by the rules of the Fetch standard."""
    target = urljoin(options["url"], response.headers["location"])
    method, dropped = (options["method"] or "GET").upper(), ["cookie", "host"]
    if origin_of(target) != origin_of(options["url"]):
        dropped.append("authorization")
    if (response.status in (301, 302) and method == "POST") or (
        response.status == 303 and method not in ("GET", "HEAD")
    ):
        options.update(method="GET", data=None, form=None, multipart=None)
        dropped += [name for name in options["headers"] if name.startswith("content-")]
    options["url"] = target
    options["headers"] = {k: v for k, v in options["headers"].items() if k not in dropped}
