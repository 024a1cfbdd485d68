"""Loopback stand-ins for Zyte API, Splash and a proxy. Each really fetches from the test's site."""

import json
from base64 import b64encode
from html import escape
from http.client import HTTPConnection
from urllib.parse import urldefrag, urljoin, urlsplit

from w3lib.url import safe_url_string

from scrapy_rfc9309.testing import Reply

from .support import crawl

_JSON = {"Content-Type": "application/json"}
_PASSED_ON = ("content-type", "etag", "location", "retry-after")
_NEED_A_BROWSER = {"actions", "browserHtml", "javascript", "screenshot"}


def get(url, headers=(), follow=True):
    """Return the final URL and the site's reply."""
    parts = urlsplit(safe_url_string(urldefrag(url).url))
    assert parts.hostname == "127.0.0.1"
    connection = HTTPConnection(parts.netloc, timeout=10)
    try:
        connection.request(
            "GET", parts._replace(scheme="", netloc="").geturl(), None, dict(headers)
        )
        answer = connection.getresponse()
        kept = {name: value for name, value in answer.getheaders() if name.lower() in _PASSED_ON}
        reply = Reply(answer.status, answer.read(), kept)
    finally:
        connection.close()
    if follow and "Location" in kept:
        return get(urljoin(url, kept["Location"]), headers)
    return url, reply


def rendered(reply):
    text = reply.body.decode()
    if "html" in reply.headers["Content-Type"]:
        return text
    return f"<html><head></head><body><pre>{escape(text)}</pre></body></html>"


def problem(status, kind):
    body = json.dumps({"status": status, "type": kind, "title": kind, "detail": kind})
    return Reply(status, body, {"Content-Type": "application/problem+json"})


def zyte_api(hit):
    query = json.loads(hit.body)
    if query.get("httpResponseBody") and _NEED_A_BROWSER & set(query):
        return problem(422, "/request/unprocessable")
    headers = [(each["name"], each["value"]) for each in query.get("customHttpRequestHeaders", ())]
    try:
        url, reply = get(query["url"], headers)
    except OSError:
        return problem(521, "/download/internal-error")
    answer = {"url": url, "statusCode": reply.status}
    if query.get("browserHtml"):
        answer["browserHtml"] = rendered(reply)
    if query.get("httpResponseBody"):
        answer["httpResponseBody"] = b64encode(reply.body).decode()
    if query.get("httpResponseHeaders"):
        answer["httpResponseHeaders"] = [{"name": k, "value": v} for k, v in reply.headers.items()]
    if "session" in query:
        answer["session"] = query["session"]
    return Reply(body=json.dumps(answer), headers=_JSON)


def splash(hit):
    """/execute stands for the script in scrapy-splash's README, which passes the status on."""
    arguments = json.loads(hit.body)
    url, reply = get(arguments["url"], arguments.get("headers", {}))
    if hit.path == "/render.html":
        return Reply(body=rendered(reply), headers={"Content-Type": "text/html; charset=utf-8"})
    headers = [{"name": name, "value": value} for name, value in reply.headers.items()]
    answer = {"url": url, "http_status": reply.status, "headers": headers, "html": rendered(reply)}
    return Reply(body=json.dumps(answer), headers=_JSON)


def proxy(hit):
    headers = {name: hit.headers[name] for name in ["if-none-match"] if name in hit.headers}
    return get(hit.path, headers, follow=False)[1]


def queries(service):
    return [json.loads(hit.body) for hit in service.hits if hit.body]


def beside_stock(requests, *servers, **settings):
    """Crawl without the add-on and then with it. The servers keep the second crawl's hits."""
    addons = settings.get("ADDONS", {})
    others = {name: order for name, order in addons.items() if name != "scrapy_rfc9309.Addon"}
    # One at a time, because Scrapy 2.14.0 lets out requests that wait together for robots.txt.
    plain = {"ADDONS": others, "CONCURRENT_REQUESTS": 1, "ROBOTSTXT_OBEY": True}
    stock = crawl(requests(), **settings | plain)
    for server in servers:
        server.hits.clear()
    ours = crawl(requests(), **settings)
    assert stock.fetched and sorted(ours.fetched) == sorted(stock.fetched)
    return ours
