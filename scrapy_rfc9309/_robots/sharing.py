"""What crawls tell each other of a file through the store, and what they keep apart."""

from __future__ import annotations

import re
from collections.abc import Mapping
from hashlib import sha256

from scrapy import Request
from scrapy.crawler import Crawler

from .._stores.base import Command, Verb
from .._stores.client import StoreClient
from .inherit import inherit_login, own_cookies
from .robots_state import LONG_OUTAGE

_OUTAGE_KEPT = 3 * LONG_OUTAGE
_MARK = b"1"
_IS_BUILT_IN = re.compile(r"(<class ')?scrapy(_rfc9309)?\.").match
_LOGIN_SETTINGS = (
    "DEFAULT_REQUEST_HEADERS",
    "HTTPAUTH_PASS",
    "HTTPAUTH_USER",
    "RFC9309_FETCH_META",
)


def traits_of(crawler: Crawler) -> object:
    """Return what middlewares may add to a crawl's requests, for a site to tell crawlers by."""
    settings, spider = crawler.settings, crawler.spider
    values = [settings.get(name) for name in _LOGIN_SETTINGS]
    values += [getattr(spider, name, None) for name in ("http_user", "http_pass")]
    listed = settings.getdict("DOWNLOADER_MIDDLEWARES")
    names = sorted(str(key) for key, order in listed.items() if order is not None)
    # One of the project's middlewares may treat each spider differently.
    if foreign := [name for name in names if not _IS_BUILT_IN(name)]:
        values += [foreign, spider and spider.name]
    return repr([dict(each) if isinstance(each, Mapping) else each for each in values])


def own_key(key: str, source: Request, user_agent: str, crawl: object) -> str:
    """Return the key for an answer that holds only for crawlers which ask in the same way."""
    login = Request("data:,")
    inherit_login(source, login)
    login.headers.pop(b"User-Agent", None)
    login.meta.pop("download_slot", None)
    traits = sorted(login.headers.items()), login.meta, own_cookies(source)
    text = repr((key, user_agent, traits, source.meta.get("proxy"), crawl))
    return f"{key}#{sha256(text.encode(errors='replace')).hexdigest()[:16]}"


async def outage_age(store: StoreClient, key: str) -> float:
    """Return for how long every crawl has failed to fetch the file, and store it if that is new."""
    (entry,) = await store.ask([Command(Verb.READ, f"failing:{key}")])
    # The time that an entry has left gives its age. An old one is kept from expiring.
    age = min(max(_OUTAGE_KEPT - entry[1], 0), LONG_OUTAGE) if entry else 0
    if not entry or age == LONG_OUTAGE:
        store.write([Command(Verb.WRITE, f"failing:{key}", _MARK, _OUTAGE_KEPT - age)])
    return age


def end_outage(store: StoreClient, key: str) -> None:
    """Call this for every answer, since an earlier crawl may have stored an outage."""
    store.write_soon([Command(Verb.RELEASE, f"failing:{key}", _MARK)])
