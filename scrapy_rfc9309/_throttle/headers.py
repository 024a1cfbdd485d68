"""Turns Scrapy's headers into the plain text that `answers.py` reads."""

from __future__ import annotations

import time

from scrapy.http import Headers

from .answers import SERVED, STATUSES_TO_READ, Answer, read_answer
from .blocks import CHALLENGE_HEADERS, is_challenge
from .quota_headers import QUOTA_HEADERS

# Scrapy keeps the names of headers in title case.
_HEADERS_TO_READ = CHALLENGE_HEADERS | {name.title().encode() for name in QUOTA_HEADERS}


def answer_in(status: int, headers: Headers, quota_headers: bool) -> Answer:
    if status not in STATUSES_TO_READ and _HEADERS_TO_READ.isdisjoint(headers):
        return SERVED
    # A browser joins the lines of a repeated header with line feeds.
    text = {
        name.decode("latin-1").lower(): b", ".join(values).decode("latin-1").replace("\n", ", ")
        for name, values in dict.items(headers)
    }
    return read_answer(status, text, time.time(), quota_headers, is_challenge(headers))
