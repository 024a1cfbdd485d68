"""The steps from a response back to the engine, in their order.

received   ResponseMiddleware (the last)  takes in a response that a middleware has made
check      RefusalMiddleware (561)        keeps a refusal from RetryMiddleware; withholds a page
finish     Downloader.fetch               sends a refused request again
"""

from __future__ import annotations

from urllib.parse import urljoin

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response, TextResponse
from twisted.python.failure import Failure

from ..._admission import Handling, Verdict
from ..._base.requests import checked_origin
from ..._base.waiting import Waiter
from ..._queues.requeue import REFUSALS, TARGET, set_delay
from ..._reports.events import Answered, Counted, Delivered, Dropped
from ..._robots.errors import is_timeout
from ..._robots.hop import HOP
from ..._robots.identity import Identity
from ..._robots.policy import is_robots_txt
from ..._robots.status import Meaning, meaning_of
from ..._settings import Config
from ..._throttle.blocks import is_block
from ..targets import carries
from .describing import pass_on_target
from .download import Download, Phase, Shared
from .refusals import LaterMiddlewares
from .steps import Steps, keep_out_of_cache

Result = Request | Response | Failure


class Responses:
    later = LaterMiddlewares(())

    def __init__(
        self, shared: Shared, config: Config, steps: Steps, identity: Identity, retry_priority: int
    ) -> None:
        self._shared, self._admission, self._events = shared, shared.admission, shared.events
        self._config, self._steps, self._identity = config, steps, identity
        self._retry_priority = retry_priority

    async def robots_txt(self, download: Download) -> Request | Response | None:
        """Answer a spider's own request for robots.txt with the file that the gate has fetched."""
        if requeued := await self._steps.first_look(download, admit=False):
            return requeued
        verdict, request = download.verdict, download.request
        if verdict is None or verdict.policy is None or not self._admission.enforcing:
            return None
        copy = verdict.state.robots.copy
        if copy is None or copy.truncated or meaning_of(copy.status) is Meaning.REDIRECT:
            return None
        if request.method != "GET" or request.meta.get("playwright") or download.hop:
            return None
        # A relative Sitemap counts from where the file was found, and SitemapSpider wants the name.
        url = urljoin(copy.url, "robots.txt")
        body, headers = verdict.state.robots.body, {"Content-Type": "text/plain"}
        response = TextResponse(
            url, status=copy.status, headers=headers, body=body, flags=["cached"]
        )
        self.received(download, response)
        return response

    def received(self, download: Download, response: Response) -> None:
        verdict, phase = download.verdict, download.phase
        download.unmark()
        if download.hop and download.unsent:
            download.hop.received(response)
            self._steps.note_agent(download)
        if verdict is None or not (download.unsent or phase is Phase.FAILED):
            return
        if verdict.error and self._admission.enforcing:
            raise verdict.error  # a middleware has answered in place of it, perhaps by fetching
        if phase is not Phase.FAILED and "cached" not in response.flags:
            if not download.hop:
                self._steps.note_fetching_middleware(download)
            download.sent_by_middleware()
            download.observe(response.status, response.headers)
            if download.phase is Phase.REFUSED and self._shared.http_cache:
                keep_out_of_cache(download.request)
        elif not download.hop:
            download.release()
            download.record()
            download.answered(response.status, Handling())
            download.let_others_go()
            blocked = is_block(response.status, response.headers)
            self._events.emit(Answered(verdict.request, response.status, blocked, cached=True))

    def raised(self, download: Download, error: Exception) -> None:
        """A middleware that fails may have sent the request first."""
        if download.phase is Phase.ADMITTED and not isinstance(error, IgnoreRequest):
            download.sent_by_middleware()
            download.failed(is_timeout(error))

    async def check(self, download: Download, response: Response) -> Request | Response:
        verdict, request = download.verdict, download.request
        if verdict is None or download.hop:
            return response
        outgoing = verdict.request
        if (
            response.status != download.status
            and outgoing.url != outgoing.site_url
            and download.permit
        ):
            # A middleware has unpacked the site's answer from that of the API.
            download.observe(response.status, response.headers)
        if download.phase is Phase.REFUSED and response.status == download.status:
            if not download.goes_again or self.later.see_every_refusal:
                return response
            if self.later.see_once_retries_end(response.status, download.refusals):
                request.meta["dont_retry"] = download.kept_from_retry = True
                return response
            return request
        moved = response.url != request.url and outgoing.via != "browser"
        if moved or download.by_middleware or outgoing.purposes:
            return await self._withhold_if_forbidden(download, verdict, response)
        return response

    def finish(self, result: Result, download: Download) -> Result:
        request, verdict, phase = download.request, download.verdict, download.phase
        del self._shared.downloads[request]
        if download.kept_from_retry:
            for each in (request, result):
                if isinstance(each, Request):
                    each.meta.pop("dont_retry", None)
        try:
            if download.hop:
                if isinstance(result, Request):  # a middleware may have made it anew
                    result.meta[HOP] = download.hop
            elif verdict is None or phase is Phase.REQUEUED:
                pass
            elif phase is Phase.REFUSED and download.goes_again and _unhandled(result, download):
                return self._again(download, verdict)
            elif isinstance(result, Response):
                request.meta.pop(TARGET, None)
                if not is_robots_txt(verdict.request.site_url):
                    blocked = is_block(result.status, result.headers)
                    self._events.emit(Delivered(verdict.request, result.status, blocked))
            else:
                self._ended_otherwise(result, download, verdict)
            return result
        finally:
            download.finish()

    def _ended_otherwise(self, result: Result, download: Download, verdict: Verdict) -> None:
        if isinstance(result, Request):
            pass_on_target(verdict.request, result, answered=not download.unsent)
            if download.outcome.wait:
                set_delay(result, download.outcome.wait)
            if download.phase is Phase.REFUSED and result.url == download.request.url:
                result.meta[REFUSALS] = download.refusals + 1
        stopped_by_us = verdict.error and self._admission.enforcing
        if download.recorded and download.unsent and not stopped_by_us:
            self._events.emit(Dropped(verdict.request))

    def _again(self, download: Download, verdict: Verdict) -> Request:
        download.refusals += 1
        if download.refusals > self._config.max_refusals:
            cause = f"it was refused {download.refusals} times, the last with {download.status}"
            raise self._admission.give_up(verdict.request, f"{cause} (RFC9309_MAX_REFUSALS)")
        self._events.emit(Counted("rfc9309/retries"))
        request = download.requeue(download.outcome.wait)
        # Once is bad luck, and the request keeps its place. After that the page itself may be
        # the trouble, so it lets the others go first, as any retry does.
        if download.refusals > 1 or download.outcome.to_back:
            request.priority += self._retry_priority
        return request

    async def _withhold_if_forbidden(
        self, download: Download, verdict: Verdict, response: Response
    ) -> Response:
        """A middleware or a handler may have followed a redirect, or sent as another agent."""
        outgoing, url = verdict.request, response.url
        if url in (outgoing.url, outgoing.site_url) or carries(url, (), outgoing.site_url):
            url = outgoing.site_url
        moved = url != outgoing.site_url and outgoing.via != "browser"
        if (moved or download.by_middleware) and (origin := checked_origin(url)):
            agent = self._identity.agent_of(download.request)
            cached = "cached" in response.flags
            outgoing = outgoing._replace(
                site_url=url, origin=origin, agent=agent, respelt=None, cached=cached
            )
            waiter = Waiter(download.lifecycle)
            waiter.waits_out_outages = False
            verdict = await self._admission.decide(outgoing, waiter)
        if outgoing.purposes and not 300 <= response.status < 400:
            verdict = self._admission.judge_response(verdict, response)
        if verdict.error and not (download.verdict and download.verdict.error):
            self._admission.enforce(verdict, withheld=True)
        return response


def _unhandled(result: Result, download: Download) -> bool:
    """Whether no middleware has made another request or another answer of a refusal."""
    if isinstance(result, Response):
        return result.status == download.status
    return result is download.request or isinstance(result, Failure)
