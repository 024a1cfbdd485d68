"""A port that refuses connections at first, as that of a restarting site does."""

import socket
import time
from contextlib import AbstractContextManager, suppress
from math import inf
from threading import Thread, Timer


class ClosedPort(AbstractContextManager):
    """Once it is open, it leads to the site's own port."""

    def __init__(self, site_port):
        self._socket, self._site_port, self._timer = socket.socket(), site_port, None
        self._socket.bind(("127.0.0.1", 0))
        self.port, self.opened = self._socket.getsockname()[1], inf

    def __exit__(self, *_):
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # wakes `accept`
        self._socket.close()

    def open_soon(self):
        if self._timer is None:
            self._timer = Timer(1.5, self._accept)
            self._timer.start()

    def _accept(self):
        with suppress(OSError):
            self._socket.listen()
            self.opened = time.monotonic()
            while True:
                near = self._socket.accept()[0]
                far = socket.create_connection(("127.0.0.1", self._site_port))
                for ends in ((near, far), (far, near)):
                    Thread(target=_copy, args=ends, daemon=True).start()


def _copy(source, target):
    with suppress(OSError), source:
        while data := source.recv(65536):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)
