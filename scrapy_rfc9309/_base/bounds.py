"""The bounds on memory and sockets. They are passed in, so that a test can shrink them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Bounds:
    #: Bytes for the robots.txt of origins that have no request queued.
    idle_origin_bytes: int = 64 << 20
    #: Scopes with no request waiting whose pace is kept in full. Pauses outlive that.
    idle_scopes: int = 30_000
    #: Requests that wait in the downloader, at which the whole crawl waits.
    waiting: int = 30_000
    #: The same for a scheduler without buckets, all of whose waiting requests come there.
    without_buckets: int = 1000
    #: Queued requests, all of them waiting, at which no more start requests are asked for.
    backlog: int = 10_000
    #: Disk queues of a JOBDIR that are open at once. Each takes a file descriptor or two.
    open_queues: int = 32
    #: Bytes of pages that wait for media, from all origins, at which the whole crawl waits.
    waiting_pages_bytes: int = 128 << 20
    #: Seconds for which what a page loads waits for a pause or for robots.txt.
    subresource_wait: float = 10.0
