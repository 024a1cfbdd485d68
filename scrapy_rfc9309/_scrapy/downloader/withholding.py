"""Judging a response that may not be for the request which the gate has judged."""

from __future__ import annotations

from scrapy.http import Response

from ..._admission import Admission, Attempt
from ..._base.targets import carries
from ..._requests import checked_origin
from ..._rules.agents import Agent


async def withhold_if_forbidden(
    admission: Admission, attempt: Attempt, response: Response, sent_as: Agent | None
) -> None:
    """A middleware or a handler may have followed a redirect. `sent_as` is a middleware's agent."""
    outgoing, url = attempt.request, response.url
    if url in (outgoing.url, outgoing.site_url) or carries(url, (), outgoing.site_url):
        url = outgoing.site_url
    moved = url != outgoing.site_url and outgoing.via != "browser"
    if (moved or sent_as is not None) and (origin := checked_origin(url)):
        fetched = outgoing._replace(
            site_url=url,
            origin=origin,
            agent=outgoing.agent if sent_as is None else sent_as,
            respelt=None,
            cached="cached" in response.flags,
        )
        attempt = admission.attempt(fetched, recorded=True)
        await attempt.ask(outages=False)
    if outgoing.purposes and not 300 <= response.status < 400:
        attempt.judge_response(response)
    attempt.enforce(withheld=True)
