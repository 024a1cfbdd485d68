"""What a fetch of robots.txt means (RFC 9309 §2.3.1).

A fetch ends in a `RobotsFile`, which may hold no rules, or in a `FetchError`, which closes the
origin unless there is an earlier copy. `RobotsState` follows that over time.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

MAX_REDIRECTS = 10  # §2.3.1.2 asks for at least five
MIN_LIFETIME = 60.0
_MAX_AGE = re.compile(r'(?:^|[,\s])max-age\s*=\s*"?(\d+)', re.IGNORECASE | re.ASCII)
_IS_MARKUP = re.compile(rb"(?:\xef\xbb\xbf)?\s*<").match


class Meaning(Enum):
    RULES = "§2.3.1.1"
    REDIRECT = "§2.3.1.2"
    NO_RULES = "§2.3.1.3"
    UNREACHABLE = "§2.3.1.4"


def meaning_of(status: int) -> Meaning:
    # 407 is a proxy's answer, 408 a time-out, and 429 means "not now" rather than "no file".
    if status in (407, 408, 429) or not 200 <= status < 500:
        return Meaning.UNREACHABLE
    return {2: Meaning.RULES, 3: Meaning.REDIRECT, 4: Meaning.NO_RULES}[status // 100]


@dataclass(frozen=True, slots=True)
class RobotsFile:
    """A usable answer. The body is empty unless the status is 2xx."""

    url: str  # after redirects
    status: int
    body: bytes = b""
    truncated: bool = False
    etag: str | None = None
    last_modified: str | None = None
    max_age: float | None = None
    revalidated: bool = False  # by a 304, rather than downloaded

    @property
    def is_for_everyone(self) -> bool:
        """False for a 4xx or an HTML page, which may be meant for one User-Agent or login."""
        served = meaning_of(self.status) is Meaning.RULES and self.status != 202
        return served and not _IS_MARKUP(self.body)

    def lifetime(self, ttl: float) -> float:
        return ttl if self.max_age is None else min(ttl, max(self.max_age, MIN_LIFETIME))


class ErrorPage(NamedTuple):
    """What came with a failing status, for a spider that has asked for robots.txt itself."""

    headers: list[tuple[bytes, list[bytes]]]
    body: bytes


@dataclass(frozen=True, slots=True)
class FetchError:
    cause: str  # completes "robots.txt ..."
    status: int | None = None
    retry_after: float | None = None
    #: Requests do not wait for it. The cause may be this worker's set-up, so it is not shared.
    permanent: bool = False
    #: The fault is in our machine, proxy or resolver, so it is tried again soon and not shared.
    local: bool = False
    #: The name does not resolve, the connection is refused or TLS fails. Each try asks again.
    dead: bool = False
    #: This process is out of descriptors, buffers or memory, whichever proxy it uses.
    exhausted: bool = False
    #: A firewall has answered in the site's place.
    challenge: bool = False
    #: What the download raised, if the site gave no response. Requests fail with a copy of it.
    error: Exception | None = field(default=None, compare=False, repr=False)
    response: ErrorPage | None = field(default=None, compare=False, repr=False)

    @property
    def is_for_everyone(self) -> bool:
        return not (self.permanent or self.local or self.challenge)


def max_age_in(cache_control: str) -> float | None:
    found = _MAX_AGE.search(cache_control)
    return float(found[1][:18]) if found else None
