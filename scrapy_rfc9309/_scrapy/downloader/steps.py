"""The steps from `Downloader.fetch` to the download handler, in their order.

    begin         Downloader.fetch             counts the request
    first_look    RobotsMiddleware (100)       decides and waits, before any middleware can send it
    enqueue       Downloader._enqueue_request  does so again if the middlewares have changed it
    send          the download handlers        the last check

`Responses` has the steps on the way back.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Protocol

from scrapy import Request
from scrapy.core.downloader import Downloader
from scrapy.http import Response, TextResponse

from ..._admission import Verdict
from ..._base.lifecycle import Halted
from ..._base.requests import OutgoingRequest
from ..._base.waiting import NotYet, Refused, Requeue
from ..._queues.requeue import restore
from ..._robots.errors import is_timeout
from ..._robots.hop import Hop, Progress
from ..._robots.identity import Identity
from ..._robots.policy import is_robots_txt
from ..._robots.rules.parser import ROBOTS_PATH
from .. import internals
from ..http_cache import HttpCache
from .describing import AgentsSent, Describer, pass_on_target
from .download import Download, Phase, Shared
from .files import FileDownloader

Send = Callable[[Request], Awaitable[Response]]
_DATA_LOSS = "download_fail_on_dataloss"


class Renderer(Protocol):
    async def render(self, download: Download, handler: Send, /) -> Response: ...

    def copy_proxy(self, source: Request, target: Request) -> None: ...


class Steps:
    renderer: Renderer | None = None

    def __init__(
        self,
        shared: Shared,
        downloader: Downloader,
        identity: Identity,
        files: FileDownloader,
        http_cache: HttpCache,
        foreign_middlewares: bool,
    ) -> None:
        self._shared, self._admission, self._downloader = shared, shared.admission, downloader
        self._identity, self._files, self._http_cache = identity, files, http_cache
        # Scrapy's own middlewares neither send a request nor change what is judged.
        self._foreign = foreign_middlewares
        self._describer = Describer(identity, downloader.settings)
        self._agents = AgentsSent()
        self._handler: Callable[..., Awaitable[Response]] = (
            downloader.handlers.download_request_async
        )
        self._fail_on_data_loss = downloader.settings.getbool("DOWNLOAD_FAIL_ON_DATALOSS")
        self._middleware_has_fetched = False
        self._downloads = shared.downloads

    def use_renderer(self, renderer: Renderer) -> None:
        self.renderer, self._describer.rendering = renderer, True
        self._files.copy_proxy, self._files.own_slot = renderer.copy_proxy, True

    def describe(self, request: Request) -> OutgoingRequest | None:
        """Describe a request that is only asked about."""
        return self._describer.describe(Download(self._shared, request, None), True)

    def begin(self, request: Request) -> Download:
        buckets, bucket = self._shared.buckets, None
        if request is buckets.dequeued:
            bucket, buckets.dequeued = buckets.enter(request), None
        if request in self._downloads:  # the same object, downloaded twice at once
            request = request.copy()
        restore(request)
        download = self._downloads[request] = Download(self._shared, request, bucket)
        if download.refusals and self._foreign:
            download.mark_as_retry()
        return download

    async def first_look(self, download: Download, admit: bool = True) -> Request | None:
        request, admission = download.request, self._admission
        outgoing = self._describer.describe(download, True)
        if outgoing is None or (download.hop and download.hop.probe):
            download.let_others_go()
            return None
        download.origin, caching = outgoing.origin, self._shared.http_cache
        if caching and not admission.is_known(outgoing.origin) and self._cache_answers(request):
            outgoing = outgoing._replace(cached=True)
        try:
            verdict = await admission.decide(outgoing, download)
            if self._foreign and verdict.policy and self._identity.named_agent(request) is None:
                verdict = await self._for_the_agent_to_be_sent(verdict, download)
            if not admission.enforcing and outgoing.bypass and is_robots_txt(outgoing.url):
                return None  # the fetch of Scrapy's own middleware
            download.accept(verdict)
            if not admit or (caching and not (self._foreign and self._must_wait_now(verdict))):
                await download.resume()
            else:
                await download.admit()
        except Requeue:
            return download.requeue()
        return None

    async def enqueue(
        self, request: Request, enqueue: Callable[[], Awaitable[Response]]
    ) -> Response | Request:
        download = self._downloads.get(request)
        if download is None:
            return await enqueue()
        if download.hop and download.hop.probe:
            self.note_agent(download)
            return TextResponse(request.url, body=b"User-agent: *\n", flags=["cached"])
        if self._foreign:
            download.unmark()
        concurrency = self._shared.concurrency
        while True:
            key = None
            try:
                if self._foreign or download.phase is not Phase.ADMITTED:
                    await self._look_again(download)
                key = internals.slot_key(self._downloader, request)
                if download.bucket and download.bucket.slot not in (key, None):
                    download.bucket.slot = None
                    self._shared.buckets.read_limit(download.bucket)
                if self._admission.enforcing and not concurrency.slot_has_room(key):
                    await concurrency.wait_for_slot(key, request)
                return await enqueue()
            except NotYet as not_yet:
                download.release()
                download.not_before = max(download.not_before, not_yet.not_before)
                download.phase = Phase.NEW
            except Refused:
                return request
            except Requeue:
                return download.requeue()
            except Halted:
                if download.scheduled:
                    return download.requeue()
                raise
            finally:
                if key is not None:
                    concurrency.leave_slot(key)

    async def send(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        def handler(request: Request) -> Awaitable[Response]:
            return self._handler(request, *args, **kwargs)

        download = self._downloads.get(request)
        if download is None or not download.unsent:
            return await self._send_unannounced(request, handler)
        verdict = download.verdict
        if verdict is None:
            return await handler(request)
        if verdict.request.url != request.url or download.phase is Phase.NEW:
            raise NotYet
        if self.renderer and request.meta.get("playwright") and not download.hop:
            self._identity.check_user_agent(verdict.request.agent, request)
            response = await self.renderer.render(download, handler)
        else:
            await download.confirm()
            response = await self._call_handler(download, handler)
        if download.phase is Phase.REFUSED and self._shared.http_cache:
            keep_out_of_cache(request)
        return response

    def note_agent(self, download: Download) -> None:
        """Learn which agent the middlewares have given a request."""
        first = download.hop.page if download.hop else download.verdict and download.verdict.request
        if first and self._identity.named_agent(first.source) is None:
            before = download.first_agent if download.first_agent is not None else first.agent
            self._agents.note(first.origin, before, self._identity.agent_of(download.request))

    def note_fetching_middleware(self, download: Download) -> None:
        self._middleware_has_fetched = True
        self.note_agent(download)

    def _cache_answers(self, request: Request) -> bool:
        return not self._middleware_has_fetched and self._http_cache.answers(request)

    def _must_wait_now(self, verdict: Verdict) -> bool:
        """Pages in the HTTP cache owe no wait, but a middleware may send any other."""
        if verdict.request.cached:
            return False
        return self._admission.is_free(verdict) or not self._cache_answers(verdict.request.source)

    async def _for_the_agent_to_be_sent(self, verdict: Verdict, download: Download) -> Verdict:
        """A later middleware may set the User-Agent. Forbid only what every one seen would."""
        outgoing = verdict.request
        download.first_agent = outgoing.agent
        agents = self._agents.expected(outgoing.origin, outgoing.agent)
        if agents is None and self._admission.enforcing and not download.hop:
            await self._probe(verdict, download)
            agents = self._agents.expected(outgoing.origin, outgoing.agent)
        verdicts = []
        for agent in agents or [outgoing.agent]:
            if agent != outgoing.agent:
                verdicts.append(
                    await self._admission.decide(outgoing._replace(agent=agent), download)
                )
            else:
                verdicts.append(verdict)
            if verdicts[-1].error is None:
                return verdicts[-1]
        return verdicts[0]

    async def _probe(self, verdict: Verdict, download: Download) -> None:
        """robots.txt came from the store. Pass a request for it through the middlewares anyway."""
        page, admission = verdict.request, self._admission
        if not self._cache_answers(page.source):  # a middleware may send it, so a pause holds
            admission.cancel(await admission.acquire(verdict._replace(spacing=None), download))
        with suppress(Exception):
            hop = Hop(page.origin + ROBOTS_PATH, page, ROBOTS_PATH, Progress(), probe=True)
            await self._files.download(hop)
        if self._agents.expected(page.origin, page.agent) is None:
            self._agents.note(page.origin, page.agent, page.agent)

    async def _look_again(self, download: Download) -> None:
        request, earlier = download.request, download.verdict
        if earlier is None and not self._admission.enforcing:
            return
        if earlier and not download.hop and earlier.request.url != request.url:
            pass_on_target(earlier.request, request, answered=False)  # changed in place
        outgoing = self._describer.describe(download, False)
        if outgoing is None:
            download.release()
            download.verdict = None
            return download.let_others_go()
        if self._foreign:
            self.note_agent(download)
        if earlier is None or earlier.provisional or _differs(earlier.request, outgoing):
            download.release()
            download.origin = outgoing.origin
            outgoing = outgoing._replace(passed_middlewares=True)
            download.accept(await self._admission.decide(outgoing, download))
        if download.phase is Phase.NEW:
            await download.admit()

    async def _call_handler(self, download: Download, handler: Send) -> Response:
        request, hop, concurrency = download.request, download.hop, self._shared.concurrency
        assert download.verdict
        meta, own = request.meta, request.meta.get(_DATA_LOSS)
        # A refusal whose body is cut short must still show its status and headers.
        meta[_DATA_LOSS] = False
        concurrency.in_handlers += 1
        try:
            if hop:
                self._files.share_delay(hop, request)
                sending = handler(hop.before_sending(request))
                response = await download.lifecycle.abortable(sending)
                hop.received(response)
            else:
                self._identity.check_user_agent(download.verdict.request.agent, request)
                response = await handler(request)
        except Exception as error:
            if hop:
                hop.error = error
            download.failed(is_timeout(error))
            raise
        finally:
            concurrency.in_handlers -= 1
            if own is None:
                meta.pop(_DATA_LOSS, None)
            else:
                meta[_DATA_LOSS] = own
        download.observe(response.status, response.headers)
        if hop:
            hop.redirect_wait = download.outcome.wait
        cut = not hop and "dataloss" in response.flags and download.phase is not Phase.REFUSED
        if cut and (self._fail_on_data_loss if own is None else own):
            raise internals.data_loss_error()
        return response

    async def _send_unannounced(self, request: Request, handler: Send) -> Response:
        """Admit a request that has reached the handlers without passing `Downloader.fetch`."""
        download = Download(self._shared, request, None)
        outgoing = self._describer.describe(download, False)
        if outgoing is None:
            return await handler(request)
        try:
            download.accept(await self._admission.decide(outgoing, download))
            while download.phase is not Phase.SENT:
                await download.admit()
                with suppress(NotYet):
                    await download.confirm()
            return await self._call_handler(download, handler)
        finally:
            download.finish()


def keep_out_of_cache(request: Request) -> None:
    if not request.meta.get("dont_cache"):
        internals.keep_out_of_cache(request)


def _differs(one: OutgoingRequest, other: OutgoingRequest) -> bool:
    judged = ("url", "site_url", "agent", "via", "bypass", "purposes", "not_before")
    return any(getattr(one, name) != getattr(other, name) for name in judged)
