"""A proxy that answers from `Site`s and forwards nothing, so a crawl can keep its real URLs."""

from __future__ import annotations

import socket
import time
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from .._base.origins import origin_of
from .._base.tls import HANDSHAKE_DELAY
from .site import Handler, Reply, Server, Site, with_tls

_TLS_HANDSHAKE = b"\x16"


class ProxyAddress(NamedTuple):
    url: str
    #: The origins that the proxy has a site for.
    origins: frozenset[str | None]


class SiteProxy:
    def __init__(self, sites: Mapping[str, Site]) -> None:
        """Raise ValueError if a key is not an origin."""
        self._sites = {origin_of(site.url()): site for site in sites.values()}
        self._sites |= {_origin(name): site for name, site in sites.items()}
        #: The origins that pages asked for and that have no site.
        self.unknown_origins: set[str] = set()
        # A 404 for robots.txt lets the crawl go on to its end, where an error would make it wait.
        self._not_found = Site(Reply(404), {"*": Reply(404)})
        self._server = Server("127.0.0.1", partial(_ProxyHandler, self))
        url = f"http://127.0.0.1:{self._server.server_address[1]}"
        self.address = ProxyAddress(url, frozenset(self._sites))

    def site_for(self, url: str, by_a_page: bool) -> Site:
        origin = origin_of(url)
        if origin not in self._sites and by_a_page:
            self.unknown_origins.add(origin or url)
        return self._sites.get(origin, self._not_found)

    def close(self) -> None:
        self._server.stop()
        self._not_found.close()


def _origin(name: str) -> str:
    origin = origin_of(name) if isinstance(name, str) else None
    if origin is None or urlsplit(name.strip()).path not in ("", "/"):
        raise ValueError(f"sites has the key {name!r}; expected an origin like 'https://shop.test'")
    return origin


class _ProxyHandler(Handler):
    def __init__(self, proxy: SiteProxy, *connection: Any) -> None:
        self._proxy, self._tunnel = proxy, ""
        super().__init__(proxy._not_found, *connection)

    def do_CONNECT(self) -> None:
        self._send_head(200, {})
        secure = self.connection.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE  # `ws:` is not
        scheme = "https" if secure else "http"
        self._tunnel, self.close_connection = f"{scheme}://{self.path}", False
        if secure:
            time.sleep(HANDSHAKE_DELAY)
            super().finish()
            self.request = with_tls(self.request)
            self.setup()

    def parse_request(self) -> bool:
        if not super().parse_request():
            return False
        if self.command != "CONNECT":
            url = self._tunnel or self.path
            if not self._tunnel:
                self.path = "/" + self.path.partition("//")[2].partition("/")[2]
            del self.headers["Proxy-Authorization"], self.headers["Proxy-Connection"]
            self.site = self._proxy.site_for(url, self._is_by_a_page())
        return True

    def _is_by_a_page(self) -> bool:
        """Chromium also asks for things of its own, such as updates. They fail no test."""
        marks = self.headers["Sec-Fetch-Site"], self.headers["Sec-Fetch-Mode"]
        return marks != ("none", "no-cors") and (
            "Accept" in self.headers or "Origin" in self.headers
        )

    def finish(self) -> None:
        super().finish()
        self.request.close()
