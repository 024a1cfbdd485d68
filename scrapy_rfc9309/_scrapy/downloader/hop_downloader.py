"""Downloading one hop of robots.txt or tdmrep.json through the project's own middlewares."""

from __future__ import annotations

from collections.abc import Callable

from scrapy import Request
from scrapy.core.downloader import Downloader
from scrapy.core.engine import ExecutionEngine
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.utils.defer import maybe_deferred_to_future

from ..._base import internals
from ..._base.lifecycle import Halted
from ..._base.origins import origin_of
from ..._base.plugins import limit_curl, response_in, withhold_splash_login
from ..._robots.hop import HOP, Hop
from ..._robots.meta_refresh import MetaRefresh
from ..._rules.parser import ROBOTS_PATH
from ..._rules.status import Meaning, meaning_of
from ..._settings import Config
from ..._throttle.blocks import is_challenge
from ...exceptions import OriginPaused, RobotsDisallowed, RobotsUnreachable
from ..patches import DownloadStopper

_COMPRESSION_OVERHEAD = 65536
_CURL_MARGIN = 32 << 20  # it reads nothing of a file whose Content-Length is over its limit
# The last two come from a middleware that counts on meta or a callback that only pages have.
_DROPS = (IgnoreRequest, KeyError, AttributeError)
_OURS = (Halted, OriginPaused, RobotsDisallowed, RobotsUnreachable)


class HopDownloader:
    # Set once the downloader is built:
    downloader: Downloader
    engine: ExecutionEngine | None = None

    def __init__(self, crawler: Crawler, config: Config) -> None:
        self._crawler, self._settings, self._config = crawler, crawler.settings, config
        self._stopper = DownloadStopper(crawler.signals, self._should_stop)
        self.copy_proxy: Callable[[Request, Request], None] = internals.copy_proxy
        #: Whether a fetch must not wait for room in its host's download slot. A rendered page may
        #: fill that while it waits for the fetch, and a trial run must hold up no page.
        self.own_slot = not config.enforcing
        self._middleware_fetches = False
        self._meta_refresh = MetaRefresh(crawler.settings)

    def request_for(self, hop: Hop) -> Request:
        request = hop.request(self._settings, self._config.fetch_meta, self.copy_proxy)
        limit_curl(request, self._config.max_size + _CURL_MARGIN)
        withhold_splash_login(hop.page.source, request, self._crawler.spider)
        if hop.third_party and self._middleware_fetches:
            # The last check cannot reach this request, so Scrapy's middlewares must add no key.
            for name in (b"Authorization", *self._settings.getdict("DEFAULT_REQUEST_HEADERS")):
                request.headers.setlistdefault(name)
        if self.own_slot:
            self._move_to_own_slot(hop, request)
        return request

    async def download(self, hop: Hop) -> Response:
        hop.trial, hop.meta_refresh = not self._config.enforcing, self._meta_refresh
        request = self.request_for(hop)
        with self._stopper.downloading():
            try:
                response = await self._through_middlewares(hop, request)
            except Exception as error:
                if hop.response is not None:  # a middleware dropped what came back
                    return hop.response
                if not hop.swapped and (cut := response_in(error, hop.url)):
                    return cut
                if hop.error and type(error) is IgnoreRequest:  # a middleware has hidden it
                    raise hop.error from hop.error.__cause__
                if hop.sent or not isinstance(error, _DROPS) or isinstance(error, _OURS):
                    raise
                if self._page_has_passed(hop):
                    return await self._past_middlewares(hop, request)
                if isinstance(error, IgnoreRequest):
                    raise
                raise IgnoreRequest(f"{error!r}; RFC9309_FETCH_META can set meta") from error
        self._middleware_fetches |= hop.sent and not hop.reached_handler and not hop.probe
        if hop.error and (not response.body or meaning_of(response.status) is Meaning.UNREACHABLE):
            raise hop.error  # a middleware has made up a response in its place
        sent = hop.response
        served = sent and 200 <= sent.status < 300 and not is_challenge(sent.headers)
        if sent and served and not hop.swapped and response.status != 429:
            return sent
        # A middleware may have unpacked an API's answer, got past a challenge, or seen a refusal.
        if sent is None or response.body is not sent.body:
            hop.encoding = ""
        return response

    def share_delay(self, hop: Hop, request: Request) -> None:
        """Make the host's next page wait DOWNLOAD_DELAY after a hop that used another slot."""
        slots = self.downloader.slots
        own = slots.get(self.downloader.get_slot_key(request))
        if own and (hosts := slots.get(hop.hosts_slot or "")):
            hosts.lastseen = max(hosts.lastseen, own.lastseen)

    def _move_to_own_slot(self, hop: Hop, request: Request) -> None:
        hop.hosts_slot, hosts = internals.slot_of(self.downloader, request)
        internals.choose_slot(request, f"robots.txt of {origin_of(hop.url)}")
        own = internals.slot_of(self.downloader, request)[1]
        own.delay, own.lastseen = hosts.delay, max(own.lastseen, hosts.lastseen)

    async def _through_middlewares(self, hop: Hop, request: Request) -> Response:
        # The engine counts a response for CLOSESPIDER_PAGECOUNT, so only a fetch that Scrapy
        # would make too goes through the engine.
        as_scrapy_would = hop.path == ROBOTS_PATH and not (hop.trial or hop.probe)
        if as_scrapy_would and self.engine and self.engine.spider:
            return await self.engine.download_async(request)
        result: Request | Response = request
        while isinstance(result, Request):
            # A closing engine does not wait for this one, and stops the timer of its download slot.
            fetching = maybe_deferred_to_future(self.downloader.fetch(result))
            result = await hop.progress.lifecycle.abortable(fetching)
        return result

    def _page_has_passed(self, hop: Hop) -> bool:
        """Whether the middlewares that dropped this hop have let a page go to the same origin."""
        page = hop.page
        return page.passed_middlewares and origin_of(page.url) == origin_of(hop.url)

    async def _past_middlewares(self, hop: Hop, request: Request) -> Response:
        """Send the hop directly, through the proxy that the middlewares chose for the page."""
        page = hop.page.source
        request = request.copy()
        if proxy := page.meta.get("proxy"):
            request.meta["proxy"] = proxy
        if credentials := page.headers.get(b"Proxy-Authorization"):
            request.headers[b"Proxy-Authorization"] = credentials
        sending = internals.send_past_middlewares(self.downloader, request)
        response: Response = await hop.progress.lifecycle.abortable(sending)
        return response

    def _should_stop(self, request: Request, received: int) -> bool | None:
        hop: Hop | None = request.meta.get(HOP)
        if hop is None:
            return None
        hop.received_bytes += received
        limit = self._config.max_size + _COMPRESSION_OVERHEAD
        return hop.received_bytes > limit * (4 if hop.swapped else 1)  # JSON takes more room
