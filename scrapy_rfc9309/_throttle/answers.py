"""What a response says about the pace of the requests after it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._base.retry_after import number, retry_after
from .blocks import BLOCK_STATUSES
from .quota_headers import Quota, is_cached, read_quotas

REDIRECTS = frozenset({301, 302, 303, 307, 308})
# Cloudflare answers 520 to 527 and 530 for a site that fails behind it.
SERVER_ERRORS = frozenset({500, 502, 503, 504, *range(520, 528), 530})
_MAY_ASK_TO_WAIT = frozenset({408, *range(500, 600)})
#: With any other status, only the headers of a quota or a challenge can matter.
STATUSES_TO_READ = REDIRECTS | BLOCK_STATUSES | _MAY_ASK_TO_WAIT

_ROUNDING = 2.0  # by which a Retry-After and a reset may differ and still mean the same moment
# An error's Retry-After that only repeats a quota's reset is obeyed up to so many seconds.
_LONGEST_REPEATED_RESET = 10.0


class Answer(NamedTuple):
    status: int
    refusal: bool = False
    #: The seconds that a refusal, a server error or a redirect asks for; 0 if it names none.
    wait: float = 0.0
    quotas: Sequence[Quota] = ()
    #: What the site did, as the words that follow "the origin" in a message.
    cause: str = ""
    #: The part of `wait` that Retry-After asked for.
    asked: float = 0.0
    #: A server error that is no refusal.
    failure: bool = False
    #: The site has turned the crawler away, and it is no refusal.
    block: bool = False
    #: The block is a firewall's test for a browser.
    challenge: bool = False
    #: A cache on the way has answered, so the lack of quotas means nothing.
    cached: bool = False

    @property
    def is_error(self) -> bool:
        """Whether several such answers should slow the crawl. A 401 is only about the login."""
        return self.failure or self.challenge or (self.block and self.status != 401)

    @property
    def quota_used(self) -> Quota | None:
        """A quota that the response says is used, with a reset to wait for."""
        return next((each for each in self.quotas if each.reset and not each.remaining), None)


SERVED = Answer(200)


def read_answer(
    status: int,
    headers: Mapping[str, str],
    now: float,
    quota_headers: bool = True,
    challenge: bool = False,
) -> Answer:
    """`headers` has lower-case names, and `now` is a Unix time."""
    quotas, cached = read_quotas(headers, now, refused=status == 429), is_cached(headers)
    asked = retry_after([headers.get("retry-after", "")], headers.get("date"), now) or 0
    # Some limiters put the end of their window on every response, as a Retry-After.
    on_every_response = bool(quotas) and (cached or all(each.remaining for each in quotas))
    # GitHub's secondary limits send a real Retry-After while the quota remains. So on an error,
    # a Retry-After is ignored only if it repeats the quota's reset.
    repeats_reset = on_every_response and any(
        abs(each.reset - asked) <= _ROUNDING for each in quotas
    )
    if cached or not quota_headers:
        quotas = []
    used = [each.reset for each in quotas if not each.remaining]
    reset = max(used, default=0.0)
    if challenge and not asked:
        refusal = False
    elif status == 403:
        refusal = bool(used) or bool(asked and not repeats_reset)
    elif status in _MAY_ASK_TO_WAIT:
        meant = asked and (not repeats_reset or asked <= _LONGEST_REPEATED_RESET)
        refusal = bool(meant or (status == 503 and reset))
    else:
        refusal = status == 429
    # The RateLimit draft says that Retry-After takes precedence over a reset.
    if asked and used and (not reset or abs(asked - reset) > _ROUNDING):
        quotas = [each if each.remaining else _reset_at(each, asked) for each in quotas]
        reset = asked
    if refusal:
        detail = " with Retry-After" if asked else " with its quota used" if used else ""
        cause = f"answered {status}{detail}"
        # Cloudflare adds a Retry-After to its own error pages, also if only one page is broken.
        if status >= 500 and status != 503:
            return Answer(status, False, asked, quotas, cause, asked, failure=True)
        return Answer(status, True, max(asked, reset), quotas, cause, asked)
    failure = status in SERVER_ERRORS and not challenge
    block = challenge or (status in BLOCK_STATUSES and not failure)
    wait = asked if status in REDIRECTS and not on_every_response else 0
    return Answer(
        status,
        False,
        wait,
        quotas,
        failure=failure,
        block=block,
        challenge=challenge,
        cached=cached,
    )


def _reset_at(quota: Quota, asked: float) -> Quota:
    figure = number(quota.written) or 0
    # A reset of 60 beside a Retry-After of 1 is more likely a minute than 60 ms.
    in_milliseconds = abs(figure / 1000 - asked) < min(1, asked / 2)
    return quota._replace(reset=asked, written="", in_milliseconds=in_milliseconds)
