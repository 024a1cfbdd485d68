"""Notices when a test's crawl leaves loopback. With a `SiteProxy`, it also prevents that."""

from __future__ import annotations

import logging
import os
import sys
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any, ClassVar

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares import cookies
from scrapy.exceptions import IgnoreRequest
from scrapy.settings import BaseSettings
from scrapy.utils.httpobj import urlparse_cached

from .._base.origins import origin_of
from .._browser import is_playwright
from .proxy import ProxyAddress

#: Above Scrapy's "cmdline", so that no spider or add-on can undo a setting.
FINAL = 100
_LAST = 10**9
_LOOPBACK_ONLY = [
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
]
_LOOKUPS = ("socket.getaddrinfo", "socket.gethostbyname")
_SENDS = ("socket.connect", "socket.sendto")


def keep_handlers_local(settings: BaseSettings) -> None:
    """Drop handlers that may send their requests to a service, and keep Chromium on loopback."""
    handlers = {
        scheme: handler
        for scheme, handler in settings.getdict("DOWNLOAD_HANDLERS").items()
        if not handler or is_playwright(handler) or _module_of(handler).startswith("scrapy.")
    }
    settings.set("DOWNLOAD_HANDLERS", handlers, FINAL)
    launch = settings.getdict("PLAYWRIGHT_LAUNCH_OPTIONS")
    launch.pop("proxy", None)
    if (settings["PLAYWRIGHT_BROWSER_TYPE"] or "chromium") == "chromium":
        launch["args"] = _loopback_args(launch)
    settings.set("PLAYWRIGHT_LAUNCH_OPTIONS", launch, FINAL)
    settings.setdict({"PLAYWRIGHT_CDP_URL": None, "PLAYWRIGHT_CONNECT_URL": None}, FINAL)


def _module_of(handler: Any) -> str:
    return str(handler if isinstance(handler, str) else getattr(handler, "__module__", ""))


def _loopback_args(options: dict[str, Any]) -> list[str]:
    return [
        arg for arg in options.get("args", ()) if not arg.startswith("--proxy")
    ] + _LOOPBACK_ONLY


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        address = ip_address(host)
        return address.is_loopback or address.is_unspecified
    return host in ("", "localhost") or host.endswith(".localhost")


class Confinement:
    """An add-on and a last downloader middleware. Its state is global, like its audit hook."""

    _proxy: ClassVar[ProxyAddress | None] = None
    _record: ClassVar[Path]
    _outside: ClassVar[set[str]] = set()

    @classmethod
    def install(cls, proxy: ProxyAddress | None, record: Path) -> None:
        """Write each outside host to `record`. With a `proxy`, nothing reaches them."""
        cls._proxy, cls._record = proxy, record
        # For its first cookie, Scrapy would download the Public Suffix List. It has a copy.
        with suppress(AttributeError):
            cookies._split_domain.suffix_list_urls = ()
        if proxy:
            # Scrapy would warn that the sites' certificate is not the real host's.
            logging.getLogger("scrapy.core.downloader.tls").addFilter(lambda record: False)
            for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
                del os.environ[name]
        sys.addaudithook(cls._watch_sockets)

    @classmethod
    def join(cls, settings: BaseSettings) -> None:
        """Call this once the spider's own settings are in, since they may name add-ons."""
        settings.set("ADDONS", settings.getdict("ADDONS") | {cls: _LAST}, FINAL)

    def __init__(self, crawler: Crawler) -> None:
        self._settings = crawler.settings

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Confinement:
        return cls(crawler)

    def update_settings(self, settings: BaseSettings) -> None:
        middlewares = settings.getdict("DOWNLOADER_MIDDLEWARES")
        settings.set("DOWNLOADER_MIDDLEWARES", middlewares | {type(self): _LAST}, FINAL)
        if self._proxy:
            keep_handlers_local(settings)
            handlers = settings.getdict("DOWNLOAD_HANDLERS").items()
            # Scrapy's HTTP/2 handler cannot use a proxy.
            kept = {scheme: each for scheme, each in handlers if ".http2" not in _module_of(each)}
            settings.set("DOWNLOAD_HANDLERS", kept, FINAL)
            contexts = settings.getdict("PLAYWRIGHT_CONTEXTS").items()
            confined = {name: self._confined(options) for name, options in contexts}
            settings.set("PLAYWRIGHT_CONTEXTS", confined, FINAL)
            settings.set("DOWNLOAD_VERIFY_CERTIFICATES", False, FINAL)

    def process_request(self, request: Request) -> None:
        url = urlparse_cached(request)
        if self._proxy and url.scheme in ("http", "https"):
            request.meta["proxy"] = self._proxy.url
            if (origin := origin_of(request.url)) not in self._proxy.origins:
                self._write(str(origin))
            if request.meta.get("playwright"):
                options = request.meta.get("playwright_context_kwargs")
                request.meta["playwright_context_kwargs"] = self._confined(options)
        elif url.scheme not in ("data", "file") and self._stops(url.hostname or ""):
            raise IgnoreRequest(f"{url.hostname} is not among the test's sites")

    def _confined(self, context: dict[str, Any] | None) -> dict[str, Any]:
        assert self._proxy
        proxy = {"server": self._proxy.url, "bypass": "<-loopback>"}
        options = {**(context or {}), "proxy": proxy, "ignore_https_errors": True}
        chromium = (self._settings["PLAYWRIGHT_BROWSER_TYPE"] or "chromium") == "chromium"
        if chromium and options.get("user_data_dir"):  # such a context launches its own browser
            options["args"] = [arg for arg in _loopback_args(options) if arg != "--no-proxy-server"]
        return options

    @classmethod
    def _watch_sockets(cls, event: str, arguments: tuple[Any, ...]) -> None:
        """Catch what does not pass the downloader, such as a pipeline's own client."""
        if event in _LOOKUPS:
            host = arguments[0]
        elif event in _SENDS and isinstance(arguments[1], tuple):
            host = arguments[1][0]
        else:
            return
        host = host.decode() if isinstance(host, bytes) else host
        if isinstance(host, str) and cls._stops(host):
            raise PermissionError(f"{host} is not among the test's sites")

    @classmethod
    def _stops(cls, host: str) -> bool:
        if is_loopback(host):
            return False
        cls._write(host)
        return bool(cls._proxy)

    @classmethod
    def _write(cls, name: str) -> None:
        if name not in cls._outside:
            cls._outside.add(name)
            with cls._record.open("a", encoding="utf-8") as record:
                print(name, file=record)
