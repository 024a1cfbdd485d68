"""Scrapy's headers, for `answers.py` to read."""

from __future__ import annotations

import time

from scrapy.http import Headers

from .answers import SERVED, TELLING_STATUSES, Answer, read_answer
from .blocks import CHALLENGE_HEADERS, is_challenge
from .quota_headers import QUOTA_HEADERS

# As Scrapy spells them.
_TELLING_HEADERS = CHALLENGE_HEADERS | {name.title().encode() for name in QUOTA_HEADERS}


def answer_in(status: int, headers: Headers, quota_headers: bool) -> Answer:
    if status not in TELLING_STATUSES and _TELLING_HEADERS.isdisjoint(headers):
        return SERVED
    # A browser joins the lines of a repeated header with line feeds.
    text = {
        name.decode("latin-1").lower(): b", ".join(values).decode("latin-1").replace("\n", ", ")
        for name, values in dict.items(headers)
    }
    return read_answer(status, text, time.time(), quota_headers, is_challenge(headers))
