"""How a request for robots.txt goes through particular plugins. None of them is imported."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from scrapy import Request, Spider
from scrapy.http import Response
from scrapy.settings import BaseSettings

#: scrapy-rotating-proxies sets this on a request whose proxy it has picked, and may yet ban.
FROM_POOL = "_rotating_proxy"

_ZYTE_MANUAL, _ZYTE_AUTOMAP = "zyte_api", "zyte_api_automap"
#: A request with this meta stays out of Zyte API, and out of ZYTE_API_MAX_REQUESTS.
WITHOUT_ZYTE = {_ZYTE_MANUAL: False, _ZYTE_AUTOMAP: False, "zyte_api_session_enabled": False}
_ZYTE_ROUTING = ("geolocation", "ipType", "tags")
_ZYTE_LOGIN = ("customHttpRequestHeaders", "requestCookies")

_CURLE_PARTIAL_FILE, _CURLE_FILESIZE_EXCEEDED = 18, 63
# For each of scrapy-impersonate's meta keys, the names that describe the connection, and those
# that may hold a login. The rest, such as `params` and `json`, describe the page.
_CURL = {
    "impersonate_args": (
        r"^(akamai|cert|default_headers|dns|doh_url|extra_fp|http_version|impersonate|interface"
        r"|ja3|perk|prox\w+|timeout|verify)$",
        r"^(auth|cookies|headers)$",
    ),
    "impersonate_curl_options": (
        r"SSL|TLS|PROXY|RESOLVE|DNS|TIMEOUT|^(CA|CONNECT_TO|DOH|ECH|HTTP[23_]|INTERFACE|KEYPASSWD)"
        r"|^MAXFILESIZE",
        r"^(COOKIE$|HTTPAUTH|HTTPHEADER$|PASSWORD|USER|XOAUTH2)",
    ),
}


def curl_meta(source: Request, login: bool) -> dict[str, Any]:
    meta = {}
    for key, (connection, secret) in _CURL.items():
        if isinstance(options := source.meta.get(key), Mapping):
            wanted = re.compile(f"{connection}|{secret}" if login else connection, re.IGNORECASE)
            meta[key] = {
                option: value
                for option, value in options.items()
                if wanted.search(str(getattr(option, "name", option)))
            }
    return meta


def without_logins(request: Request) -> dict[str, Any]:
    """Return a request's meta, less the logins that a download handler would read from it."""
    meta = request.meta | curl_meta(request, login=False)
    for mode in (_ZYTE_MANUAL, _ZYTE_AUTOMAP):
        if isinstance(params := meta.get(mode), Mapping):
            meta[mode] = {k: v for k, v in params.items() if k not in _ZYTE_LOGIN or v is None}
    return meta


def limit_curl(request: Request, size: int) -> None:
    """libcurl sends no `bytes_received`, and scrapy-impersonate ignores `download_maxsize`."""
    options = request.meta.get("impersonate_curl_options", {})
    request.meta["impersonate_curl_options"] = {"MAXFILESIZE_LARGE": size, **options}


def response_in(error: Exception, url: str) -> Response | None:
    """Return what had arrived when libcurl failed, if that is enough to go by."""
    partial: Any = getattr(error, "response", None)
    if not (status := getattr(partial, "status_code", 0)):
        return None
    if getattr(error, "code", None) not in (_CURLE_FILESIZE_EXCEEDED, _CURLE_PARTIAL_FILE):
        return None
    headers = partial.headers.multi_items()
    return Response(url, status=status, headers=headers, body=partial.content, flags=["dataloss"])


def zyte_meta(source: Request, settings: BaseSettings, login: bool) -> dict[str, Any]:
    """Go through Zyte API if the page does, but without a browser, an extraction or a session."""
    mode = _zyte_mode(source.meta, settings)
    if mode is None:
        return {_ZYTE_AUTOMAP: False} if _ZYTE_AUTOMAP in source.meta else {}
    manual, own = mode == _ZYTE_MANUAL, source.meta.get(mode)
    defaults = settings.getdict("ZYTE_API_DEFAULT_PARAMS" if manual else "ZYTE_API_AUTOMAP_PARAMS")
    in_use = not manual or source.meta.get("zyte_api_default_params", True)
    pages = {**(defaults if in_use else {}), **(own if isinstance(own, Mapping) else {})}
    wanted = _ZYTE_ROUTING + _ZYTE_LOGIN if login else _ZYTE_ROUTING
    # None takes a default away.
    params = {name: None for name, value in defaults.items() if value not in (None, {})}
    params |= {name: pages[name] for name in wanted if pages.get(name) not in (None, {})}
    plain = {"httpResponseBody": True, "httpResponseHeaders": True} if manual else {}
    return {mode: params | plain, "zyte_api_session_enabled": False}


def configures_zyte(meta: Mapping[str, Any]) -> bool:
    return _ZYTE_MANUAL in meta or _ZYTE_AUTOMAP in meta


def uses_zyte(meta: Mapping[str, Any], settings: BaseSettings) -> bool:
    return _zyte_mode(meta, settings) is not None


def _zyte_mode(meta: Mapping[str, Any], settings: BaseSettings) -> str | None:
    if meta.get(_ZYTE_MANUAL) not in (None, False):
        return _ZYTE_MANUAL
    automap = meta.get(_ZYTE_AUTOMAP, settings.getbool("ZYTE_API_TRANSPARENT_MODE"))
    return None if automap in (None, False) else _ZYTE_AUTOMAP


def withhold_splash_login(source: Request, target: Request, spider: Spider | None) -> None:
    """scrapy-splash takes a spider's `http_user` to be for Splash, so the site must not get it."""
    has_login = getattr(spider, "http_user", "") or getattr(spider, "http_pass", "")
    if has_login and "splash" in source.meta:
        target.headers[b"Authorization"] = None  # HttpAuthMiddleware then leaves it alone
