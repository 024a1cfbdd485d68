"""A TCP relay in front of a local Redis, which counts answers and can go silent."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, target):
        self.target = target
        #: Counts the times that the server answered after the client had sent something.
        self.answers = 0
        #: The same, without subscriptions.
        self.round_trips = 0
        self.open = threading.Event()
        self.open.set()
        self._connections = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        threading.Thread(target=self._accept, daemon=True).start()

    def silence_subscriptions(self):
        """Drop all that passes on the present subscriptions, and leave their sockets open."""
        for connection in self._connections:
            connection["silent"] = connection["subscribed"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.open.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", self.target))
                connection = {"subscribed": False, "silent": False, "asked": False}
                self._connections.append(connection)
                for ends in ((near, far, True), (far, near, False)):
                    arguments = (*ends, connection)
                    threading.Thread(target=self._pump, args=arguments, daemon=True).start()

    def _pump(self, source, target, from_client, connection):
        with suppress(OSError), source:
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                self.open.wait()
                connection["subscribed"] |= b"SUBSCRIBE" in data
                answered = connection["asked"] and not from_client
                connection["asked"] = from_client
                self.round_trips += answered and not connection["subscribed"]
                if not connection["silent"]:
                    target.sendall(data)
                    self.answers += answered
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
