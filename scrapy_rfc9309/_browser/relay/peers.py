"""Which process opened a connection.

A password would not do: Playwright has none for SOCKS, and Chromium would need it on its command
line, which every user can read.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from itertools import chain

import psutil


class Peer(Enum):
    BROWSER = auto()
    DRIVER = auto()  # Playwright's Node.js process, which sends `page.request`
    OTHER = auto()


class Peers:
    def __init__(self) -> None:
        self._known: dict[psutil.Process, Peer] = {}

    def identify(self, source: tuple[str, int], relay: tuple[str, int]) -> Peer:
        """This reads the system's table of sockets, so call it in a thread."""
        # The table is not a snapshot, and one reading can miss a socket while others change.
        for process in chain(self._candidates(), self._candidates()):
            with suppress(psutil.Error):
                sockets = process.net_connections("tcp4")
                if any((each.laddr, each.raddr) == (source, relay) for each in sockets):
                    peer = Peer.DRIVER if "run-driver" in process.cmdline() else Peer.BROWSER
                    return self._known.setdefault(process, peer)
        return Peer.OTHER

    def _candidates(self) -> Iterator[psutil.Process]:
        yield from list(self._known)
        yield from psutil.Process().children(recursive=True)
        if sys.platform == "darwin":  # there launchd, not the browser, starts WebKit's networking
            for process in psutil.process_iter(["name", "uids"]):
                name, uids = process.info["name"] or "", process.info["uids"]
                if name.startswith("com.apple.WebKit") and uids and uids.real == os.getuid():
                    yield process
