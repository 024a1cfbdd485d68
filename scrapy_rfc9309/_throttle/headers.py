"""Scrapy's headers, for the core to read."""

from __future__ import annotations

import time

from scrapy.http import Headers

from .answers import SERVED, TELLING_STATUSES, Answer, read_answer
from .quota_headers import QUOTA_HEADERS

_QUOTA_HEADERS = frozenset(name.title().encode() for name in QUOTA_HEADERS)  # as Scrapy keeps them


def answer_in(status: int, headers: Headers, quota_headers: bool) -> Answer:
    if status not in TELLING_STATUSES and (not quota_headers or _QUOTA_HEADERS.isdisjoint(headers)):
        return SERVED
    # A browser joins the lines of a repeated header with line feeds.
    text = {
        name.decode("latin-1").lower(): b", ".join(values).decode("latin-1").replace("\n", ", ")
        for name, values in dict.items(headers)
    }
    return read_answer(status, text, time.time(), quota_headers)
