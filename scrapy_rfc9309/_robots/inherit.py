"""What a request for robots.txt takes from the request that needed it, to reach the same site."""

from __future__ import annotations

from base64 import b64encode
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

from scrapy import Request
from scrapy.settings import BaseSettings

from .._runtime.internals import choose_slot, chosen_slot

_TRANSPORT_META = (
    "_rotating_proxy",
    "bindaddress",
    "download_timeout",
    "ftp_passive",
    "impersonate",
    "impersonate_args",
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
_ZYTE_ROUTING = ("geolocation", "ipType")


def inherit_transport(source: Request, target: Request, settings: BaseSettings) -> None:
    target.meta.update({key: source.meta[key] for key in _TRANSPORT_META if key in source.meta})
    target.meta.update(_zyte_meta(source, settings))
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


def _zyte_meta(source: Request, settings: BaseSettings) -> dict[str, Any]:
    """Go through Zyte API if the page does, but without a browser or a session."""
    manual = source.meta.get("zyte_api")
    automap = source.meta.get("zyte_api_automap", settings.getbool("ZYTE_API_TRANSPARENT_MODE"))
    if manual in (None, False) and automap in (None, False):
        return {"zyte_api_automap": False} if "zyte_api_automap" in source.meta else {}
    chosen = next((each for each in (manual, automap) if isinstance(each, dict)), {})
    routing = {key: chosen[key] for key in _ZYTE_ROUTING if key in chosen}
    return {
        "zyte_api_automap": {"browserHtml": False, **routing},
        "zyte_api_session_enabled": False,
    }
