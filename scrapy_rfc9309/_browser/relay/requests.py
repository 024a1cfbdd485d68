"""The relay for one context of Firefox or WebKit, which reads all its requests.

The context accepts any certificate, so that it accepts ours. The site's is verified here.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urljoin

from playwright.async_api import Error
from scrapy.http import Headers

from ..._admission import Handling
from ..._requests import REDIRECTS
from ..expected import Expected, ExpectedRequests
from ..guard import Guard, Role
from .server import Connection, Relay, relay_certificate
from .upstream import Upstream


class RequestRelay(Relay):
    def __init__(
        self, guard: Guard, upstream: Upstream, warn: Callable[[str], None], *, verify: bool
    ) -> None:
        super().__init__(guard, upstream, warn)
        self._verify = verify
        self.expected = ExpectedRequests()

    async def _open(self, connection: Connection) -> bool:
        if connection.origin.startswith("https:"):
            await connection.browser.stream.start_tls(relay_certificate()[0])
        return True

    def _identify(self, url: str, headers: Headers) -> Expected:
        if expected := self.expected.take(url):
            return expected
        page = (headers.get("Referer") or headers.get("Origin") or b"").decode("latin-1")
        role = Role.POPUP if headers.get("Sec-Fetch-Dest") == b"document" else Role.SUBRESOURCE
        return Expected(url, self._guard.tabs.visits_showing(page), role)

    def _verifies(self, expected: Expected | None) -> bool:
        return self._verify and not (expected and expected.ignore_https_errors)

    def _failed(self, expected: Expected, error: Exception, will_retry: bool) -> None:
        super()._failed(expected, error, will_retry)
        expected.failure = f"{expected.url} could not be fetched: {error}"
        if expected.by_driver:
            return
        if will_retry:
            self.expected.add_hop(expected, expected.url, 0)
        elif expected.role is Role.NAVIGATION and not expected.visits[0].committed:
            expected.visits[0].error = Error(expected.failure)

    async def _answered(self, expected: Expected, status: int, headers: Headers) -> Handling:
        outcome = await super()._answered(expected, status, headers)
        if status in REDIRECTS and (location := headers.get("Location")):
            with suppress(ValueError):
                url = urljoin(expected.url, location.decode(errors="replace"))
                self.expected.add_hop(expected, url, self._guard.now() + outcome.wait)
        elif outcome.retry:
            for admitted in self.expected.revoke(expected.url):
                self._guard.ended(admitted)
        return outcome
