"""What a response says about the pace of the requests after it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .quota_headers import Quota, read_quotas
from .retry_after import retry_after

REDIRECTS = frozenset({301, 302, 303, 307, 308})
SERVER_ERRORS = frozenset({500, 502, 503, 504})
#: With any other status, only quota headers can matter.
TELLING_STATUSES = REDIRECTS | SERVER_ERRORS | {403, 429}
_ROUNDING = 2.0  # by which a Retry-After and a reset may differ and still mean the same moment
_CHEAP_TO_HONOUR = 10.0  # seconds of a 503's Retry-After, if it may be only an echo


class Answer(NamedTuple):
    status: int
    refusal: bool = False
    #: The seconds that a refusal or a redirect asks for; 0 if it names no time to come.
    wait: float = 0.0
    quotas: Sequence[Quota] = ()
    #: What the site did, to follow "the origin".
    cause: str = ""

    @property
    def quota_used(self) -> Quota | None:
        """A quota that the response says is used, with a reset to wait for."""
        return next((each for each in self.quotas if each.reset and not each.remaining), None)


SERVED = Answer(200)


def read_answer(
    status: int, headers: Mapping[str, str], now: float, quota_headers: bool = True
) -> Answer:
    """`headers` has lower-case names, and `now` is a Unix time."""
    quotas = read_quotas(headers, now)
    used = [quota.reset for quota in quotas if not quota.remaining]
    asked = retry_after([headers.get("retry-after", "")], headers.get("date"), now)
    # Some limiters put the end of their window on every response, as a Retry-After.
    routine = bool(quotas) and not used
    # GitHub's secondary limits leave the quota alone, so on an error only an echo of it is routine.
    echo = routine and any(abs(each.reset - (asked or 0)) <= _ROUNDING for each in quotas)
    if not quota_headers:
        quotas, used = [], []
    reset = max(used, default=0.0)
    if status == 403:
        refusal = bool(used) or bool(asked and not echo)
    else:
        meant = asked and (not echo or asked <= _CHEAP_TO_HONOUR)
        refusal = status == 429 or (status == 503 and bool(reset or meant))
    # The draft lets Retry-After win.
    if asked and used and (not reset or abs(asked - reset) > _ROUNDING):
        quotas = [each if each.remaining else each._replace(reset=asked) for each in quotas]
        reset = asked
    if not refusal:
        waits = status in REDIRECTS and not routine
        return Answer(status, False, (asked or 0) if waits else 0, quotas)
    detail = " with Retry-After" if asked else " with its quota used" if used else ""
    return Answer(status, True, max(asked or 0, reset), quotas, f"answered {status}{detail}")
