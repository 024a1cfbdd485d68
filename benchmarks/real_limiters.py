"""Flask-Limiter and nginx on loopback, with a record of what each answered."""

from __future__ import annotations

import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flask import Flask, Response, redirect, request
from flask_limiter import Limiter
from werkzeug.serving import WSGIRequestHandler, make_server

_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log error.log;
events {{}}
http {{
  log_format plain '$msec $status';
  access_log off;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
  uwsgi_temp_path tmp; scgi_temp_path tmp;
  limit_req_zone $binary_remote_addr zone=all:1m rate={rate}r/s;
  server {{
    listen 127.0.0.1:{port};
    location = /robots.txt {{ return 404; }}
    location / {{
      limit_req zone=all burst={burst} nodelay; limit_req_status {status};
      access_log access.log plain; empty_gif;
    }}
  }}
}}
"""


@dataclass
class Limited:
    port: int = 0
    #: The time and status of each request for a page. nginx's are there once it has stopped.
    hits: list[tuple[float, int]] = field(default_factory=list)

    def urls(self, count: int, folder: str = "page") -> list[str]:
        return [f"http://127.0.0.1:{self.port}/{folder}/{number}" for number in range(count)]

    @property
    def served(self) -> list[float]:
        return sorted(at for at, status in self.hits if status == 200)

    @property
    def refused(self) -> int:
        return sum(status in (429, 503) for _, status in self.hits)


class _Quiet(WSGIRequestHandler):
    def log(self, *args: Any) -> None:
        pass


@contextmanager
def flask_limiter(limit: str, **options: Any) -> Iterator[Limited]:
    """Serve /page/N, and /moved/N as a redirect to it. `options` go to `Limiter`."""
    app, site = Flask(__name__), Limited()
    limiter = Limiter(lambda: "all", application_limits=[limit], storage_uri="memory://", **options)
    limiter.init_app(app)
    app.add_url_rule("/page/<number>", "page", lambda number: "ok")
    app.add_url_rule("/moved/<number>", "moved", lambda number: redirect(f"/page/{number}"))

    @app.after_request
    def record(response: Response) -> Response:
        if request.endpoint:
            site.hits.append((time.time(), response.status_code))
        return response

    server = make_server("127.0.0.1", 0, app, threaded=True, request_handler=_Quiet)
    site.port = server.port
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield site
    finally:
        server.shutdown()
        server.server_close()


@contextmanager
def nginx(program: str, rate: int, burst: int, status: int) -> Iterator[Limited]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        site = Limited(probe.getsockname()[1])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config = _NGINX.format(rate=rate, burst=burst, status=status, port=site.port)
        (folder / "nginx.conf").write_text(config)
        with subprocess.Popen([program, "-p", name, "-c", "nginx.conf", "-e", "stderr"]) as process:
            try:
                while not (folder / "nginx.pid").exists():  # written once it listens
                    if process.poll() is not None:
                        raise RuntimeError("nginx did not start")
                    time.sleep(0.01)
                yield site
            finally:
                process.terminate()
        lines = map(str.split, (folder / "access.log").read_text().splitlines())
        site.hits = [(float(at), int(code)) for at, code in lines]
