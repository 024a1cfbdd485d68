"""A site's true quota and, apart from that, the headers by which sites describe one."""

import time
from datetime import datetime, timedelta, timezone
from math import ceil
from typing import NamedTuple

DAY = 86400


class Quota(NamedTuple):
    """So many pages in a fixed window, for "all" together, for each "key", or for one "route"."""

    size: int
    seconds: int
    by: str = "all"
    #: One of STYLES, or none if the site does not announce it.
    style: str = ""
    retry_after: bool = True

    @property
    def named(self):
        return self.by == "route" or self.style in ("draft 10", "draft 12")

    @property
    def plain_to_read(self):
        """A reset in milliseconds looks like one in seconds."""
        return self.style not in ("", "milliseconds")

    def bucket(self, path, login):
        return {"all": "", "route": "search" if path[1] == "s" else "core", "key": login}[self.by]

    def size_of(self, bucket):
        return 5000 if bucket == "core" else self.size

    def headers(self, bucket, left, reset):
        quota = self._replace(size=self.size_of(bucket))
        headers = STYLES[self.style](quota, left, reset) if self.style else {}
        return headers | ({"X-RateLimit-Resource": bucket} if self.by == "route" else {})


def _trio(size, left, reset, prefix="X-RateLimit-"):
    values = {"Limit": size, "Remaining": left, "Reset": reset}
    return {prefix + name: str(value) for name, value in values.items() if value is not None}


def _unix(scale):
    return lambda quota, left, reset: _trio(quota.size, left, ceil((time.time() + reset) * scale))


def _draft(remaining, window):
    return lambda quota, left, reset: {
        "RateLimit": f'"all";{remaining}={left};{window}={ceil(reset)}',
        "RateLimit-Policy": f'"all";q={quota.size};w={quota.seconds}',
    }


def _javascript_date(quota, left, reset):
    moment = datetime.now(timezone(timedelta(hours=1))) + timedelta(seconds=reset + 1)
    return _trio(quota.size, left, moment.strftime("%a %b %d %Y %H:%M:%S GMT%z (CET)"))


def _docker(quota, left, reset):
    return _trio(f"{quota.size};w={quota.seconds}", f"{left};w={quota.seconds}", None, "RateLimit-")


STYLES = {
    "seconds": lambda quota, left, reset: _trio(quota.size, left, ceil(reset), "RateLimit-"),
    "milliseconds": lambda quota, left, reset: _trio(quota.size, left, ceil(reset * 1000) + 100),
    "unix": _unix(1),
    "unix microseconds": _unix(10**6),
    "unix nanoseconds": _unix(10**9),
    "date with a zone": _javascript_date,
    "docker": _docker,
    "draft 10": _draft("r", "t"),
    "draft 12": _draft("a", "w"),
}

#: What a site without a quota sends with its nth page.
FALSE_HEADERS = {
    "zeros": lambda nth: _trio(0, 0, 0),
    "always spent": lambda nth: _trio(10000, 0, 41000),
    "stale": lambda nth: _trio(500, 0 if nth == 1 else 480, 30000),
    "bytes": lambda nth: {
        "RateLimit": '"data";r=1;t=30000',
        "RateLimit-Policy": '"data";q=1000000;qu="content-bytes";w=86400',
    },
}
