"""What a request for robots.txt takes from the request that needed it, to reach the same site."""

from __future__ import annotations

import re
from base64 import b64encode
from copy import deepcopy
from urllib.parse import unquote_to_bytes, urlsplit

from scrapy import Request
from scrapy.utils.url import url_is_from_any_domain

from .._base.plugins import FROM_POOL

_LOGIN_META = (
    "cookiejar",
    "dont_merge_cookies",
    "download_slot",
    "ftp_password",
    "ftp_user",
    "http_auth_domain",
    "http_pass",
    "http_user",
)
# Meta that is private, tells the page's history, or chooses how a response is made or handled.
# The proxy, and the meta of plugins that we know, are passed on elsewhere.
_PAGE_META = re.compile(
    r"^(_|handle_httpstatus_|impersonate_|redirect_|robots_|zyte_api)"
    r"|^(cache_timestamp|delay|depth|download_latency|ftp_local_filename|is_start_request"
    r"|max_retry_times|proxy|retry_times|verbatim_url)$"
    r"|javascript|playwright|p[uy]ppeteer|render|screenshot|selenium|splash"
).search
# Any other header may be a login, such as an API key. The second line has those that a site takes
# only once, or that change what a request does.
_PAGE_HEADER = re.compile(
    rb"^(Accept|Content-|If-|Proxy-|Range|Referer|Expect)"
    rb"|Digest|Dpop|Idempot|Method|Nonce|Request-?[Ii]d|Repeatability|Signature"
).search


def inherit_transport(source: Request, target: Request) -> None:
    """Copy the User-Agent and plain meta, since any key of the project's may turn on its proxy."""
    for key, value in source.meta.items():
        wanted = key == FROM_POOL or not (key in _LOGIN_META or _PAGE_META(str(key)))
        if wanted and _is_plain(value):
            target.meta[key] = deepcopy(value)
    if source.headers and (user_agent := source.headers.get(b"User-Agent")):
        target.headers[b"User-Agent"] = user_agent


def inherit_login(source: Request, target: Request) -> None:
    """Copy headers and logins. The target must be on the source's own origin."""
    target.meta.update({key: source.meta[key] for key in _LOGIN_META if key in source.meta})
    for name, values in source.headers.items():
        if not _PAGE_HEADER(name):
            target.headers.setlist(name, values)
    if "@" in source.url and (parts := urlsplit(source.url)).username and parts.scheme != "ftp":
        # As a header, because Scrapy logs the URL.
        login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        target.headers.setdefault(b"Authorization", b"Basic " + b64encode(login))


def own_cookies(source: Request) -> dict[bytes, bytes]:
    """Return a request's `cookies`, for a header. As `cookies`, they would enter the jar at "/"."""
    given = source.cookies
    if not isinstance(given, dict):
        given = {
            each.get("name", ""): each.get("value", "")
            for each in given
            if not each.get("domain")
            or url_is_from_any_domain(source.url, [_bytes(each["domain"]).decode().lstrip(".")])
        }
    return {_bytes(name): _bytes(value) for name, value in given.items()}


def _bytes(value: object) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode()


def _is_plain(value: object, depth: int = 3) -> bool:
    if type(value) in (dict, list, tuple) and isinstance(value, (dict, list, tuple)):
        members = value.values() if isinstance(value, dict) else value
        return depth > 0 and all(_is_plain(each, depth - 1) for each in members)
    return value is None or isinstance(value, (str, bytes, int, float))
