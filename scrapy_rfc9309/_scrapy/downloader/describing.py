"""From a Scrapy request to what the admission judges: which site it is for, and as which agent."""

from __future__ import annotations

from contextlib import suppress

from scrapy import Request

from ..._base.masking import masked
from ..._base.origins import origin_of
from ..._base.targets import carries, texts_of
from ..._queues.requeue import OWN_DELAY, TARGET, site_url_of
from ..._requests import Kind, OutgoingRequest, checked_origin
from ..._robots.identity import Identity
from .handlers import Handlers

_TARGET_URL = "robots_target_url"


class Describer:
    #: Whether scrapy-playwright has started.
    rendering = False

    def __init__(self, identity: Identity, handlers: Handlers, foreign: bool) -> None:
        self._identity, self._handlers = identity, handlers
        #: Whether a middleware may add a key, and then leave the sending to the download handler.
        self.keys_come_late = foreign

    def describe(
        self,
        request: Request,
        before_middlewares: bool,
        refusals: int = 0,
        not_before: float = 0,
    ) -> OutgoingRequest | None:
        """Return None for a scheme that has no robots.txt."""
        url, meta = request.url, request.meta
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
            refusals,
            not_before,
            self._handlers.respelt(request) if "%" in url and site_url is url else None,
            False,
            before_middlewares,
            not before_middlewares,
            before_middlewares and self.keys_come_late,
            OWN_DELAY in meta and not refusals,
        )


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


def differs(one: OutgoingRequest, other: OutgoingRequest) -> bool:
    """Whether a verdict on one does not hold for the other."""
    judged = ("url", "site_url", "agent", "via", "bypass", "purposes", "not_before")
    return any(getattr(one, name) != getattr(other, name) for name in judged)
