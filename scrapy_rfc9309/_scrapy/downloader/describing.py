"""From a Scrapy request to what the admission judges: which site it is for, and as which agent."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from scrapy import Request
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from ..._base.masking import masked
from ..._base.origins import origin_of
from ..._base.requests import Kind, OutgoingRequest, checked_origin
from ..._base.table import Table
from ..._queues.requeue import TARGET, site_url_of
from ..._robots.agents import Agent
from ..._robots.identity import Identity
from ..._robots.rules.escapes import requoted
from ..._robots.rules.parser import ROBOTS_PATH
from ..targets import carries, texts_of
from .download import Download

_TARGET_URL = "robots_target_url"
_ORIGINS_KEPT, _AGENTS_KEPT = 20_000, 8


class Describer:
    #: Whether scrapy-playwright has started.
    rendering = False

    def __init__(self, identity: Identity, settings: BaseSettings) -> None:
        self._identity, self._settings = identity, settings
        self._requoting: dict[str, bool] = {}

    def describe(self, download: Download, before_middlewares: bool) -> OutgoingRequest | None:
        """Return None for a scheme that has no robots.txt."""
        request, hop = download.request, download.hop
        url, meta = request.url, request.meta
        if hop:
            kind = Kind.ROBOTS if hop.path == ROBOTS_PATH else Kind.TDMREP
            host = checked_origin(hop.url) or ""
            # Its source is the page, since only the project's own request addresses an origin.
            page = hop.page
            return OutgoingRequest(url, hop.url, host, page.agent, page.source, kind, "robots")
        site_url, bypass = url, bool(meta.get("dont_obey_robotstxt"))
        if TARGET in meta or _TARGET_URL in meta:
            site_url, bypass = _target(request, bypass)
        if (origin := checked_origin(site_url)) is None:
            return None
        return OutgoingRequest(
            url,
            site_url,
            origin,
            self._identity.agent_of(request),
            request,
            Kind.PAGE,
            "browser" if self.rendering and meta.get("playwright") else "http",
            bypass,
            self._identity.purposes_of(request),
            download.refusals,
            download.not_before,
            self._respelt(request) if "%" in url and site_url is url else None,
            False,
            before_middlewares,
        )

    def _respelt(self, request: Request) -> str | None:
        scheme = request.url.partition(":")[0]
        if scheme not in self._requoting:
            self._requoting[scheme] = self._uses_aiohttp(scheme)
        if not self._requoting[scheme] or request.meta.get("verbatim_url"):
            return None
        return requoted(request.url)

    def _uses_aiohttp(self, scheme: str) -> bool:
        # Without a reactor, plugins' handlers fall back on it too.
        if not self._settings.getbool("TWISTED_REACTOR_ENABLED", True):
            return True
        with suppress(Exception):  # Scrapy reports a handler that does not load
            handler: Any = load_object(self._settings.getwithbase("DOWNLOAD_HANDLERS")[scheme])
            return any("aiohttp" in f"{c.__module__}.{c.__name__}".lower() for c in handler.__mro__)
        return False


def _target(request: Request, bypass: bool) -> tuple[str, bool]:
    if (mark := request.meta.get(TARGET)) and mark[0] == request.url:
        return mark[1], mark[2]
    named, origin = site_url_of(request), None
    if named is request.url:
        return request.url, bypass
    with suppress(ValueError):
        origin = origin_of(named) if isinstance(named, str) else None
    if origin is None:
        shown = masked(repr(named))
        raise ValueError(
            f"meta {_TARGET_URL} is {shown}; expected a URL like https://example.com/a"
        )
    # Meta that was copied to a request for the site itself must not speak for that request.
    return (
        request.url if origin == checked_origin(request.url) else Request(str(named)).url
    ), bypass


def pass_on_target(old: OutgoingRequest, new: Request, answered: bool) -> None:
    """Tell `new`, which a middleware returned in place of `old`, which site it is for."""
    if new.url == old.url:
        return
    new.meta.pop(TARGET, None)
    with suppress(ValueError):
        # A response leads on to another page, unless a scraping API redirects within itself.
        if answered and (old.url == old.site_url or origin_of(new.url) != origin_of(old.url)):
            new.meta.pop(_TARGET_URL, None)
        elif carries(new.url, texts_of(new.body, new.headers), old.site_url):
            new.meta[TARGET] = [new.url, old.site_url, old.bypass]


class _Seen:
    __slots__ = ("__weakref__", "agents")

    def __init__(self, origin: str) -> None:
        self.agents: dict[Agent, list[Agent]] = {}


class AgentsSent:
    """The agents that requests turned out to have, once the middlewares had set a User-Agent."""

    def __init__(self) -> None:
        self._origins = Table(_Seen, lambda seen: 1, _ORIGINS_KEPT)

    def note(self, origin: str, before: Agent, after: Agent) -> None:
        for key in (origin, ""):
            agents = self._origins[key].agents
            if len(agents) > _AGENTS_KEPT:
                agents.clear()
            earlier = agents.get(before, [])
            if earlier[:1] != [after]:
                agents[before] = [after, *(a for a in earlier[:_AGENTS_KEPT] if a != after)]

    def expected(self, origin: str, before: Agent) -> list[Agent] | None:
        """Return the latest first. For an origin that has had no request, go by the others."""
        return self._origins[origin].agents.get(before) or self._origins[""].agents.get(before)
