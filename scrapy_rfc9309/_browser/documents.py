"""What a page's main frame has been answered, and which of those answers is the response.

scrapy-playwright gives the status and headers of the first document with the body of the last.
A refusal or a challenge may reload itself and get in, and a page may move on to one.
"""

from __future__ import annotations

from typing import NamedTuple

from scrapy import Request
from scrapy.http import Headers, HtmlResponse, Response

from .._admission import Attempt

_MOST_BLOCKS = 3  # after which a page that keeps reloading itself is stopped


class Document(NamedTuple):
    attempt: Attempt
    status: int
    headers: Headers
    challenge: bool
    #: When a reload may follow.
    next_at: float

    @property
    def refused(self) -> bool:
        return self.attempt.handling.retry

    @property
    def blocks(self) -> bool:
        return self.refused or self.challenge

    @property
    def page(self) -> str:
        """The URL without its query, in which a challenge may send its token."""
        return self.attempt.request.url.partition("#")[0].partition("?")[0]


class Documents:
    """The documents that a page receives until its Scrapy request has a response."""

    def __init__(self) -> None:
        self.received: list[Document] = []
        #: A navigation has begun, and its document has not replaced the last one yet.
        self.navigating = False
        #: The number of documents when the frame last changed, and when its body was read.
        self.shown = 0
        self.read: int | None = None
        #: The body of a refusal or challenge whose page had to be closed early.
        self.last_text = ""

    @property
    def block(self) -> Document | None:
        """The latest document, if that is a refusal or a challenge."""
        return self.received[-1] if self.received and self.received[-1].blocks else None

    @property
    def has_blocks(self) -> bool:
        return any(each.blocks for each in self.received)

    @property
    def refusals(self) -> int:
        return sum(each.refused for each in self.received)

    @property
    def may_reload(self) -> bool:
        return sum(each.blocks for each in self.received) < _MOST_BLOCKS

    def on_shown(self) -> None:
        self.shown, self.navigating = len(self.received), False

    def answer(self) -> Document | None:
        """Return the last refusal or challenge that was read, or the real page that followed it."""
        read = self.received[: self.read]
        last = max((index for index, each in enumerate(read) if each.blocks), default=None)
        if last is None:
            return read[0] if read and self.has_blocks else None
        wanted = {each.page for each in read if each.blocks}
        return next((each for each in read[last + 1 :] if each.page in wanted), read[last])

    def with_head_of(self, response: Response, answer: Document) -> Response:
        if answer is self.received[0]:
            return response
        headers = _decoded(answer.headers)
        if cookies := response.headers.getlist("Set-Cookie"):
            headers.setlist("Set-Cookie", cookies + headers.getlist("Set-Cookie"))
        return response.replace(status=answer.status, headers=headers)

    def response_for(self, block: Document, request: Request) -> Response:
        """Stand in for the response that scrapy-playwright could not make."""
        return HtmlResponse(
            block.attempt.request.url,
            status=block.status,
            headers=_decoded(block.headers),
            body=self.last_text.encode(errors="replace"),
            encoding="utf-8",
            request=request,
            flags=["playwright"],
        )


def _decoded(headers: Headers) -> Headers:
    """Drop Content-Encoding, because the browser has already decompressed the body."""
    headers = headers.copy()
    headers.pop("Content-Encoding", None)
    return headers
