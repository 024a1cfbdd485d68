"""A scriptable web site on the loopback interface, which records what it receives."""

from __future__ import annotations

import hashlib
import socket
import struct
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler
from itertools import pairwise
from socketserver import ThreadingTCPServer
from typing import Any, Literal

from .._base.tls import throwaway_certificate

_WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455 §1.3
_ENDLESS_MEBIBYTES = 1024


@dataclass
class Reply:
    status: int = 200
    body: bytes | str = ""
    #: A list repeats the header.
    headers: Mapping[str, str | list[str]] = field(default_factory=dict)
    #: Seconds to stay silent first.
    delay: float = 0
    #: "reset" the connection, "cut" the body short, or follow it with "endless" comment lines.
    fault: Literal["reset", "cut", "endless"] | None = None


@dataclass
class Hit:
    """A request as the site received it. Times are from `time.monotonic`."""

    time: float
    method: str
    path: str
    headers: dict[str, str]  # with lower-case names
    body: bytes = b""
    status: int = 0
    answered: float = 0


Answer = Reply | str | bytes
#: One answer for every request; answers in turn, of which the last repeats; or a function.
Route = Answer | Sequence[Answer] | Callable[[Hit], Answer]


class Site:
    """One origin. `routes` maps a path, with or without its query, to a route; "*" is the rest."""

    def __init__(
        self,
        robots: Route = "",
        routes: Mapping[str, Route] | None = None,
        *,
        host: str = "127.0.0.1",
        tls: bool = False,
    ) -> None:
        self.routes: dict[str, Route] = {"/robots.txt": robots, "*": "ok", **(routes or {})}
        #: Every request so far, in the order of arrival.
        self.hits: list[Hit] = []
        self._lock = threading.Lock()
        self._turns: dict[str, tuple[object, int]] = {}
        self._closed = threading.Event()
        self._server = Server(host, partial(Handler, self), tls)
        authority = f"[{host}]" if ":" in host else host
        scheme = "https" if tls else "http"
        self._origin = f"{scheme}://{authority}:{self._server.server_address[1]}"

    def url(self, path: str = "/") -> str:
        return self._origin + path

    @property
    def pages(self) -> list[Hit]:
        """The hits, without those for robots.txt and a browser's favicon."""
        return [hit for hit in self.hits if hit.path not in ("/robots.txt", "/favicon.ico")]

    @property
    def paths(self) -> set[str]:
        return {hit.path for hit in self.pages}

    @property
    def robots_hits(self) -> list[Hit]:
        return [hit for hit in self.hits if hit.path == "/robots.txt"]

    @property
    def gaps(self) -> list[float]:
        """The seconds between one page's arrival and the next."""
        return [later.time - earlier.time for earlier, later in pairwise(self.pages)]

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            self._server.stop()

    def __enter__(self) -> Site:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _receive(self, hit: Hit) -> Reply:
        with self._lock:
            self.hits.append(hit)
            key = next(k for k in (hit.path, hit.path.partition("?")[0], "*") if k in self.routes)
            route = self.routes[key]
            if callable(route):
                answer = route(hit)
            elif isinstance(route, (Reply, str, bytes)):
                answer = route
            else:
                earlier, turn = self._turns.get(key, (route, 0))
                turn = turn if earlier is route else 0
                answer, self._turns[key] = route[min(turn, len(route) - 1)], (route, turn + 1)
        reply = answer if isinstance(answer, Reply) else Reply(body=answer)
        hit.status = reply.status
        self._closed.wait(reply.delay)
        hit.answered = time.monotonic()
        return reply


class Server(ThreadingTCPServer):
    """Serves from when it is made until `stop`."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, host: str, handler: Callable[..., Handler], tls: bool = False) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, 0), handler)
        self.tls = tls
        threading.Thread(target=self._accept_until_closed, daemon=True).start()

    def _accept_until_closed(self) -> None:
        with suppress(OSError):
            while True:
                self.process_request(*self.socket.accept())

    def stop(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # wakes `accept`
        self.socket.close()

    def finish_request(self, request: Any, client_address: Any) -> None:
        with suppress(OSError):  # clients hang up on purpose
            if self.tls:
                request = with_tls(request)
            with request:
                super().finish_request(request, client_address)


def with_tls(connection: socket.socket) -> socket.socket:
    context = throwaway_certificate("scrapy-rfc9309 test site")[0]
    return context.wrap_socket(connection, server_side=True)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, site: Site, *connection: Any) -> None:
        self.site = site
        super().__init__(*connection)

    def do_GET(self) -> None:
        site, arrived = self.site, time.monotonic()
        if site._closed.is_set():
            self.close_connection = True
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length") or 0))
        reply = site._receive(Hit(arrived, self.command, self.path, headers, body))
        content = reply.body.encode() if isinstance(reply.body, str) else reply.body
        self.close_connection = self.close_connection or bool(reply.fault)
        if reply.fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        elif "sec-websocket-key" in headers and reply.status == 200:
            self._send_on_socket(headers["sec-websocket-key"], content)
        else:
            self._send(reply, content)

    do_DELETE = do_HEAD = do_OPTIONS = do_PATCH = do_POST = do_PUT = do_GET

    def _send(self, reply: Reply, content: bytes) -> None:
        is_html = content.lstrip()[:1] == b"<"
        headers: dict[str, str | list[str]] = {
            "Content-Type": "text/html" if is_html else "text/plain",
            "Date": self.date_time_string(),
        }
        if reply.fault != "endless":
            headers["Content-Length"] = str(len(content) + (100 if reply.fault == "cut" else 0))
        self._send_head(reply.status, {**headers, **reply.headers})
        if self.command != "HEAD":
            self.wfile.write(content)
        for _ in range(16 * _ENDLESS_MEBIBYTES if reply.fault == "endless" else 0):
            self.wfile.write(b"# and on and on\n" * 4096)

    def _send_on_socket(self, key: str, content: bytes) -> None:
        """Accept a WebSocket, send the start of the body as one message, and close."""
        accept = b64encode(hashlib.sha1((key + _WEBSOCKET_GUID).encode()).digest()).decode()
        self._send_head(
            101, {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Accept": accept}
        )
        self.wfile.write(b"\x81%c%s\x88\x00" % (len(content[:125]), content[:125]))
        self.rfile.read(1)
        self.close_connection = True

    def _send_head(self, status: int, headers: Mapping[str, str | list[str]]) -> None:
        self.send_response_only(status)
        for name, values in headers.items():
            for value in [values] if isinstance(values, str) else values:
                self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        """The hits are the log."""
