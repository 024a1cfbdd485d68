"""What a request for robots.txt takes from the request that needed it, to reach the same site."""

from __future__ import annotations

from base64 import b64encode
from urllib.parse import unquote_to_bytes, urlsplit

from scrapy import Request

from .._runtime.internals import choose_slot, chosen_slot
from .plugins import FROM_POOL

_TRANSPORT_META = (
    FROM_POOL,
    "bindaddress",
    "download_timeout",
    "ftp_passive",
    "impersonate",
    "max_proxies_to_try",
)
_LOGIN_META = (
    "cookiejar",
    "dont_merge_cookies",
    "ftp_password",
    "ftp_user",
    "http_auth_domain",
    "http_pass",
    "http_user",
)
# Any other header may be a login, such as an API key.
_ABOUT_THE_PAGE = (b"Accept", b"Content-", b"If-", b"Proxy-", b"Range", b"Referer", b"Expect")


def inherit_transport(source: Request, target: Request) -> None:
    target.meta.update({key: source.meta[key] for key in _TRANSPORT_META if key in source.meta})
    if source.headers and (user_agent := source.headers.get(b"User-Agent")):
        target.headers[b"User-Agent"] = user_agent


def inherit_login(source: Request, target: Request) -> None:
    """For a target on the source's own origin."""
    target.meta.update({key: source.meta[key] for key in _LOGIN_META if key in source.meta})
    if source.cookies:
        target.cookies = source.cookies
    for name, values in source.headers.items():
        if not name.startswith(_ABOUT_THE_PAGE):
            target.headers.setlist(name, values)
    if "@" in source.url and (parts := urlsplit(source.url)).username and parts.scheme != "ftp":
        # As a header, because Scrapy logs the URL.
        login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        target.headers.setdefault(b"Authorization", b"Basic " + b64encode(login))
    if (slot := chosen_slot(source)) is not None:
        choose_slot(target, slot)
