"""Forward proxies that reach only loopback, and record what they were asked for."""

import select
import socket
import threading
import time
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

from scrapy_rfc9309._base.tls import HANDSHAKE_DELAY

LOGIN = {"username": "joe", "password": "secret"}
_AUTHORIZATION = b"proxy-authorization: basic am9lonnly3jlda=="


class Proxy(ThreadingTCPServer):
    """An HTTP proxy that asks for a password."""

    daemon_threads = True
    request_queue_size = 128  # a browser opens many connections at once

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.targets = f"http://127.0.0.1:{self.server_address[1]}", []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        with suppress(OSError, ValueError):
            first, *headers = iter(lambda: self.rfile.readline().strip(), b"")
            method, target, _ = first.decode().split()
            if _AUTHORIZATION not in map(bytes.lower, headers):
                challenge = b'Proxy-Authenticate: Basic realm="test"\r\nContent-Length: 0'
                return self.wfile.write(
                    b"HTTP/1.1 407 Who\r\nConnection: close\r\n%s\r\n\r\n" % challenge
                )
            parts = urlsplit(target if "://" in target else f"//{target}")
            if parts.hostname == "127.0.0.1":
                self.server.targets.append(target)
                with socket.create_connection((parts.hostname, parts.port)) as site:
                    self.relay(
                        site, method, first.replace(f"http://{parts.netloc}".encode(), b""), headers
                    )

    def relay(self, site, method, first, headers):
        if method == "CONNECT":
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            kept = [
                line for line in headers if not line.lower().startswith((b"proxy-", b"connection"))
            ]
            site.sendall(b"\r\n".join([first, *kept, b"Via: test", b"Connection: close", b"", b""]))
            self.wfile.write(site.recv(65536).replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
        self.copy(site)

    def copy(self, site):
        while True:
            for source in select.select([site, self.connection], [], [])[0]:
                if not (data := source.recv(65536)):
                    return
                if source is site and data.startswith(b"\x16"):
                    time.sleep(HANDSHAKE_DELAY)
                (self.connection if source is site else site).sendall(data)


class SocksProxy(Proxy):
    """SOCKS5 without a password (RFC 1928)."""

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass, self.url = _SocksHandler, self.url.replace("http", "socks5")


class _SocksHandler(_Handler):
    def handle(self):
        with suppress(OSError, IndexError):
            self.read(self.read(2)[1])
            self.wfile.write(b"\x05\x00")
            if self.read(4)[3] == 3:
                host = self.read(self.read(1)[0]).decode()
            else:
                host = socket.inet_ntoa(self.read(4))
            port = int.from_bytes(self.read(2), "big")
            if host in ("127.0.0.1", "localhost", "shop.invalid"):
                self.server.targets.append(f"{host}:{port}")
                with socket.create_connection(("127.0.0.1", port)) as site:
                    self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
                    self.copy(site)

    def read(self, size):
        return self.connection.recv(size, socket.MSG_WAITALL)
