"""Fetching one robots.txt through the crawl's downloader, on our terms rather than a page's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from urllib.parse import urldefrag, urljoin

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import StopDownload
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from w3lib.url import safe_url_string

from .._core.inflate import inflate
from .._core.origins import origin_of
from .._core.records import within_limit
from .._core.rules import ROBOTS_PATH
from .._core.status import MAX_REDIRECTS, FetchError, Meaning, RobotsFile, max_age_in, meaning_of
from .._core.text import printable, without_passwords
from .._settings import Config
from ..exceptions import OriginPaused
from .asker import Asker
from .failures import failure_from
from .internals import copy_proxy
from .reporter import Reporter
from .throttle import header, retry_after_in
from .timing import OutOfPatience, now

#: The meta key under which a request of ours carries its `Hop`.
HOP = "_rfc9309_hop"
_FIRST_RETRY_PAUSE, _LONGEST_RETRY_PAUSE = 0.5, 2.0
_COMPRESSION_OVERHEAD = 65536
_INHERITED = ("bindaddress", "download_timeout")
_META: dict[str, object] = {
    "dont_obey_robotstxt": True,
    "allow_offsite": True,
    "dont_cache": True,
    "dont_redirect": True,
    "dont_retry": True,
    "download_fail_on_dataloss": True,
    "download_maxsize": 1 << 30,  # only for a handler that cannot be stopped sooner
    "download_warnsize": 0,
    "playwright": False,
}


@dataclass
class Hop:
    """One request of a fetch. The last check calls it, past the reach of any middleware."""

    abroad: bool
    received: int = 0
    encoding: str = ""

    def before_sending(self, request: Request) -> None:
        request.meta["playwright"] = False
        if self.abroad:
            request.headers.pop(b"Cookie", None)
            request.headers.pop(b"Authorization", None)

    def on_arrival(self, response: Response) -> None:
        # Hidden from HttpCompressionMiddleware, which would inflate the whole body.
        self.encoding = header(response.headers, "Content-Encoding") or ""
        response.headers.pop(b"Content-Encoding", None)


class Fetcher:
    def __init__(self, crawler: Crawler, config: Config, reporter: Reporter) -> None:
        self._crawler, self._config, self._reporter = crawler, config, reporter
        self._downloading = 0
        self.copy_proxy: Callable[[Request, Request], None] = copy_proxy

    async def fetch(self, asker: Asker) -> RobotsFile | FetchError:
        """Fetch the robots.txt of the asker's origin, with retries."""
        patience = max(self._config.unreachable_wait, _LONGEST_RETRY_PAUSE)
        latest, pause = now() + min(patience, self._config.max_pause), _FIRST_RETRY_PAUSE
        for retries_left in range(self._config.retries, -1, -1):
            redirects: list[str] = []
            outcome = await self._follow(asker, redirects)
            self._reporter.fetched(asker.state.origin, outcome, redirects)
            if isinstance(outcome, RobotsFile) or not retries_left or asker.timing.closing:
                break
            if outcome.retry_after and now() + outcome.retry_after > latest:
                break
            await _sleep(asker, max(pause, outcome.retry_after or 0))
            pause = min(2 * pause, _LONGEST_RETRY_PAUSE)
        return outcome

    async def _follow(self, asker: Asker, redirects: list[str]) -> RobotsFile | FetchError:
        url, earlier = asker.state.origin + ROBOTS_PATH, asker.state.robots.copy
        self._reporter.count("robotstxt/request_count")
        while True:
            hop = Hop(abroad=origin_of(url) != asker.state.origin)
            known = earlier if earlier and earlier.url == url else None
            try:
                request = _request(url, hop, asker, known)
                self.copy_proxy(asker.request, request)
                response = await self._download(request)
            except OutOfPatience:
                raise
            except OriginPaused as error:
                return FetchError(f"could not be fetched: {error.cause}", permanent=True)
            except Exception as error:
                self._reporter.count(f"robotstxt/exception_count/{type(error)}")
                return failure_from(error)
            target = _target(url, response) if len(redirects) < MAX_REDIRECTS else None
            if target is None:
                self._reporter.count("robotstxt/response_count")
                self._reporter.count(f"robotstxt/response_status_count/{response.status}")
                return self._read(url, response, hop, known)
            if wait := retry_after_in(response.headers):
                if wait > max(self._config.unreachable_wait, _LONGEST_RETRY_PAUSE):
                    return FetchError("redirected with a long Retry-After", retry_after=wait)
                await _sleep(asker, wait)
            redirects.append(url := target)

    def _read(
        self, url: str, response: Response, hop: Hop, known: RobotsFile | None
    ) -> RobotsFile | FetchError:
        status, headers, limit = response.status, response.headers, self._config.max_size
        max_age = max_age_in(header(headers, "Cache-Control") or "")
        if status == 304 and known:
            max_age = known.max_age if max_age is None else max_age
            return replace(known, max_age=max_age, revalidated=True)
        if meaning_of(status) is Meaning.UNREACHABLE:
            return FetchError(f"answered {status}", status, retry_after_in(headers))
        if meaning_of(status) is not Meaning.RULES:
            return RobotsFile(url, status, max_age=max_age)
        try:
            body = inflate(response.body, hop.encoding, limit + 1)
        except ValueError as error:
            return FetchError(f"could not be decoded: {printable(str(error), 200)}")
        if len(body) <= limit and {"dataloss", "download_stopped"} & set(response.flags):
            return FetchError("was cut short")
        etag, modified = header(headers, "ETag"), header(headers, "Last-Modified")
        truncated = len(body) > limit
        return RobotsFile(
            url, status, within_limit(body, limit), truncated, etag, modified, max_age
        )

    async def _download(self, request: Request) -> Response:
        # A receiver costs every page of the crawl something, so we listen only while fetching.
        if not self._downloading:
            self._crawler.signals.connect(self._on_bytes, signals.bytes_received)
        self._downloading += 1
        try:
            return await self._crawler.engine.download_async(request)
        finally:
            self._downloading -= 1
            if not self._downloading:
                self._crawler.signals.disconnect(self._on_bytes, signals.bytes_received)

    def _on_bytes(self, data: bytes, request: Request) -> None:
        if hop := request.meta.get(HOP):
            hop.received += len(data)
            if hop.received > self._config.max_size + _COMPRESSION_OVERHEAD:
                raise StopDownload(fail=False)


async def _sleep(asker: Asker, seconds: float) -> None:
    until = now() + seconds
    while now() < until:
        await asker.wait(until)


def _request(url: str, hop: Hop, asker: Asker, known: RobotsFile | None) -> Request:
    source = asker.request
    headers = {
        "Accept": "text/plain, */*",
        "Accept-Encoding": "gzip, deflate",
        "User-Agent": source.headers.get(b"User-Agent"),
        "If-None-Match": known and known.etag and known.etag.encode("latin-1"),
        "If-Modified-Since": known
        and known.last_modified
        and known.last_modified.encode("latin-1"),
    }
    meta = _META | {key: source.meta[key] for key in _INHERITED if key in source.meta}
    meta[HOP], meta["dont_merge_cookies"] = hop, hop.abroad
    # A slot of its own: a rendered page may hold its host's only one while it waits for us.
    meta["download_slot"] = f"robots.txt of {origin_of(url)}"
    return Request(
        url,
        callback=NO_CALLBACK,
        headers={name: value for name, value in headers.items() if value},
        meta=meta,
        dont_filter=True,
    )


def _target(url: str, response: Response) -> str | None:
    """Return where a redirect leads, if we can follow it."""
    location = response.headers.get(b"Location")
    if (
        meaning_of(response.status) is not Meaning.REDIRECT
        or response.status == 304
        or not location
    ):
        return None
    try:
        target = without_passwords(urldefrag(urljoin(url, safe_url_string(location))).url)
        return target if origin_of(target) else None
    except ValueError:
        return None
