"""Scraping APIs that a middleware swaps in, in the ways that they take a page's URL."""

import json
from base64 import b64encode
from urllib.parse import quote, urlencode

import pytest
from scrapy import Request

from scrapy_rfc9309._base.targets import carries

from ..support import crawl, free_port

API = "https://api.example/v1"
WAYS = {
    "query": lambda url: (f"{API}?{urlencode({'key': 'k', 'url': url})}", b""),
    "query, twice": lambda url: (f"{API}?url={quote(quote(url, safe=''), safe='')}", b""),
    "path": lambda url: (f"{API}/{url.partition('://')[2]}", b""),
    "form": lambda url: (API, urlencode({"url": url}).encode()),
    "JSON": lambda url: (API, json.dumps({"url": url}).replace("/", "\\/").encode()),
    "JSON in UTF-8": lambda url: (API, json.dumps({"url": url}, ensure_ascii=False).encode()),
    "base64": lambda url: (API, b64encode(Request(url).url.encode())),
}
URLS = [
    "https://shop.example/a?b=1&c=2",
    "https://Shop.Example/café/日本/😀",
    'https://shop.example/a b?q="c d"+e',
    "https://shop.example/50%25?next=%2Fa%252Fb",
    "https://bücher.example/a",
]


@pytest.mark.parametrize("way", WAYS)
def test_the_page_is_found_as_the_spider_spelt_it_and_as_scrapy_does(way):
    for url in URLS:
        page = Request(url).url
        for spelling in (url, page):
            api_url, body = WAYS[way](spelling)
            sent = Request(api_url).url, [body.decode("latin-1")]
            assert carries(*sent, page), spelling
            assert not carries(*sent, "https://shop.example/other")


def test_an_api_that_is_down_is_not_taken_for_the_site(site, caplog):
    shop, api = site(), f"http://127.0.0.1:{free_port()}/?url="

    class ThroughApi:
        def process_request(self, request):
            if not request.url.startswith(api):
                return request.replace(url=api + quote(request.url, safe=""))

    outcome = crawl([shop.url()], DOWNLOADER_MIDDLEWARES={ThroughApi: 350}, RETRY_TIMES=0)
    assert "at the scraping API, the connection was refused" in caplog.text
    assert "refused" in str(outcome.errors[shop.url()])
