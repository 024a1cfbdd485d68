"""Real rate limiters on loopback, with a record of what each answered."""

from __future__ import annotations

import json
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from flask import Flask, Response, redirect, request
from flask_limiter import Limiter
from werkzeug.serving import WSGIRequestHandler, make_server

from scrapy_rfc9309.testing import Site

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
# A stick table counts every request of the last `seconds`, also those that it has denied.
_HAPROXY = """
global
  log stdout format raw local0
frontend site
  mode http
  bind 127.0.0.1:{port}
  timeout client 30s
  log global
  log-format "%Ts.%ms %ST"
  option dontlognull
  stick-table type ip size 1k expire 1m store http_req_rate({seconds}s)
  http-request set-log-level silent if {{ path /robots.txt }}
  http-request return status 404 if {{ path /robots.txt }}
  http-request track-sc0 src
  http-request deny deny_status {status} if {{ sc_http_req_rate(0) gt {size} }}
  http-request return status 200 content-type text/plain string ok
"""
_TRAEFIK = """
global: {{checkNewVersion: false, sendAnonymousUsage: false}}
entryPoints: {{web: {{address: "127.0.0.1:{port}"}}}}
providers: {{file: {{filename: routes.yml}}}}
log: {{filePath: traefik.log}}
accessLog: {{format: json}}
"""
_TRAEFIK_ROUTES = """
http:
  routers:
    pages: {{rule: "PathPrefix(`/page`)", service: site, middlewares: [limit]}}
    others: {{rule: "PathPrefix(`/`)", service: site}}
  middlewares: {{limit: {{rateLimit: {{average: {rate}, burst: {burst}}}}}}}
  services: {{site: {{loadBalancer: {{servers: [{{url: "{backend}"}}]}}}}}}
"""


@dataclass
class Limited:
    port: int = 0
    #: The time and status of each request for a page. A program's are there once it has stopped.
    hits: list[tuple[float, int]] = field(default_factory=list)

    def urls(self, count: int, folder: str = "page") -> list[str]:
        return [f"http://127.0.0.1:{self.port}/{folder}/{number}" for number in range(count)]

    @property
    def served(self) -> list[float]:
        return sorted(at for at, status in self.hits if status == 200)

    @property
    def refused(self) -> int:
        return sum(status in (403, 429, 503) for _, status in self.hits)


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

    with _serving(app, site):
        yield site


@contextmanager
def django_rest_framework(limit: str) -> Iterator[Limited]:
    """Serve /page/N behind an `AnonRateThrottle`."""
    import django
    from django.conf import settings

    if not settings.configured:
        settings.configure(REST_FRAMEWORK={"UNAUTHENTICATED_USER": None}, LOGGING_CONFIG=None)
        django.setup()
    from django.core.handlers.wsgi import WSGIRequest
    from rest_framework import renderers, response, throttling, views

    class Throttle(throttling.AnonRateThrottle):
        rate = limit

    class Page(views.APIView):
        authentication_classes = ()
        renderer_classes = (renderers.JSONRenderer,)
        throttle_classes = (Throttle,)

        def get(self, request: Any) -> Any:
            return response.Response("ok")

    def app(environ: Any, start_response: Any) -> list[bytes]:
        if environ["PATH_INFO"] == "/robots.txt":
            start_response("404 Not Found", [])
            return []
        with lock:  # the throttle reads and writes its cache without one
            answer = Page.as_view()(WSGIRequest(environ)).render()
            site.hits.append((time.time(), answer.status_code))
        start_response(f"{answer.status_code} {answer.reason_phrase}", list(answer.items()))
        return [answer.content]

    site, lock = Limited(), threading.Lock()
    Throttle.cache.clear()
    with _serving(app, site):
        yield site


@contextmanager
def nginx(program: str, rate: int, burst: int, status: int) -> Iterator[Limited]:
    site = Limited(_free_port())
    files = {"nginx.conf": _NGINX.format(rate=rate, burst=burst, status=status, port=site.port)}
    with _running([program, "-p", ".", "-c", "nginx.conf", "-e", "stderr"], files, site) as lines:
        yield site
    site.hits = [(float(at), int(code)) for at, code in map(str.split, lines)]


@contextmanager
def haproxy(program: str, size: int, seconds: int, status: int) -> Iterator[Limited]:
    site = Limited(_free_port())
    config = _HAPROXY.format(size=size, seconds=seconds, status=status, port=site.port)
    with _running([program, "-f", "haproxy.cfg"], {"haproxy.cfg": config}, site) as lines:
        yield site
    site.hits = [(float(at), int(code)) for at, code in map(str.split, lines)]


@contextmanager
def traefik(program: str, rate: int, burst: int) -> Iterator[Limited]:
    site = Limited(_free_port())
    with Site("") as backend:
        files = {
            "traefik.yml": _TRAEFIK.format(port=site.port),
            "routes.yml": _TRAEFIK_ROUTES.format(rate=rate, burst=burst, backend=backend.url("")),
        }
        with _running([program, "--configFile=traefik.yml"], files, site) as lines:
            while not backend.hits:  # Traefik listens before it has read its routes
                _ask_for_robots_txt(site)
            yield site
    site.hits = [
        (datetime.fromisoformat(each["StartUTC"][:23]).timestamp(), each["DownstreamStatus"])
        for each in map(json.loads, lines)
        if each["RequestPath"] != "/robots.txt"
    ]


@contextmanager
def _serving(app: Any, site: Limited) -> Iterator[None]:
    server = make_server("127.0.0.1", 0, app, threaded=True, request_handler=_Quiet)
    site.port = server.port
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()


@contextmanager
def _running(command: list[str], files: dict[str, str], site: Limited) -> Iterator[list[str]]:
    """Yield a list that has the lines of the program's access log once it has stopped."""
    lines: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        log = Path(folder, "access.log")
        with (
            log.open("a") as output,
            subprocess.Popen(command, cwd=folder, stdout=output) as server,
        ):
            try:
                while not _ask_for_robots_txt(site):
                    if server.poll() is not None:
                        raise RuntimeError(f"{command[0]} did not start")
                yield lines
            finally:
                server.terminate()
        lines += log.read_text().splitlines()


def _ask_for_robots_txt(site: Limited) -> bool:
    """Return whether the server has answered."""
    with suppress(ConnectionError), closing(HTTPConnection("127.0.0.1", site.port)) as connection:
        connection.request("GET", "/robots.txt")
        return connection.getresponse().status > 0
    time.sleep(0.02)
    return False


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
