"""`run_spider` under a spider's own host names.

Every name here is reserved (RFC 2606) and is only ever sent to a proxy on loopback.
"""

import sys

import pytest
import scrapy

from scrapy_rfc9309.testing import Reply, run_spider

from ..browsing import HANDLER, launch_options
from ..support import PRIVATE, SETTINGS, redirect

SHOP = "https://shop.test"


class Shop(scrapy.Spider):
    name, start_urls, meta, sites = "shop", [f"{SHOP}/"], {}, None

    async def start(self):
        for url in self.start_urls:
            yield scrapy.Request(url, meta=self.meta)

    def parse(self, response):
        yield {"url": response.url, "sites": self.sites}
        if isinstance(response, scrapy.http.HtmlResponse):
            yield from response.follow_all(css="a")


class OwnClient(scrapy.Spider):
    name = "own_client"

    async def start(self):
        try:
            # The event that Python raises before it looks a name up, without the look-up.
            sys.audit("socket.getaddrinfo", "api.test", 443, 0, 0, 0)
        except OSError:
            return
        yield {"went on": True}


def urls(result):
    return {item["url"] for item in result.items}


@pytest.mark.parametrize("reactor", [True, False])
def test_the_gate_and_the_items_see_the_real_urls(site, reactor):
    if not reactor and scrapy.version_info < (2, 19):
        pytest.skip("needs a Scrapy that runs without a reactor")
    home = Reply(body="<a href=/private></a><a href=/old></a>", headers={"Set-Cookie": "a=b"})
    shop = site(PRIVATE, {"/": home, "/old": redirect("http://cdn.test:8080/new?a=//b")})
    cdn = site()
    result = run_spider(
        Shop,
        sites={"HTTPS://Shop.test:443/": shop, "http://cdn.test:8080": cdn},
        settings=SETTINGS | {"TWISTED_REACTOR_ENABLED": reactor},
    )
    assert urls(result) == {f"{SHOP}/", "http://cdn.test:8080/new?a=//b"}
    assert [hit.path for hit in shop.hits] == ["/robots.txt", "/", "/old"]
    assert [hit.path for hit in cdn.hits] == ["/robots.txt", "/new?a=//b"]
    assert shop.hits[-1].headers.items() >= {"host": "shop.test", "cookie": "a=b"}.items()
    assert f"{SHOP}/private" in result.log and "certificate is not" not in result.log


def test_any_other_origin_is_named_and_neither_it_nor_a_proxy_is_reached(site, monkeypatch):
    other, proxy = site(), site()
    monkeypatch.setenv("http_proxy", proxy.url(""))
    shop = site("", {"/": f"<a href={other.url()}></a><a href=http://shop.test/></a>"})
    with pytest.raises(AssertionError, match=f"asked for {other.url('')}, http://shop.test,"):
        run_spider(Shop, sites={SHOP: shop}, settings=SETTINGS, meta={"proxy": proxy.url("")})
    assert shop.paths == {"/"} and not other.hits and not proxy.hits


def test_a_client_of_the_spiders_own_is_stopped():
    with pytest.raises(AssertionError, match=r"api\.test"):
        run_spider(OwnClient, sites={})


def test_without_sites_leaving_loopback_is_a_warning(site):
    proxy = site()
    with pytest.warns(UserWarning, match=r"left loopback, for shop\.test"):
        run_spider(Shop, start_urls=["http://shop.test/"], meta={"proxy": proxy.url("")})
    assert proxy.paths == {"http://shop.test/"}


def test_sites_in_the_wrong_shape(site):
    with pytest.raises(ValueError, match="expected an origin"):
        run_spider(Shop, sites={"shop.test": site()})
    with pytest.raises(TypeError, match="must map origins"):
        run_spider(Shop, sites=[site()])
    with pytest.raises(TypeError, match="must map origins"):
        run_spider(Shop, sites="de,fr")


@pytest.mark.parametrize("context", ["plain", "persistent", "stray"])
def test_a_browser_keeps_to_the_sites(site, tmp_path, context):
    proxy, cdn, other = site(), site(PRIVATE), site()
    page = "<img src=https://cdn.test/logo><img src=https://cdn.test/private>"
    shop = site("", {"/": page + f"<img src={other.url()}>" * (context == "stray")})
    options = {"proxy": {"server": proxy.url("")}}
    if context == "persistent":
        options |= launch_options(user_data_dir=str(tmp_path / "profile"))
    settings = SETTINGS | {
        "DOWNLOAD_HANDLERS": {"http": HANDLER, "https": HANDLER},
        "PLAYWRIGHT_LAUNCH_OPTIONS": launch_options(proxy={"server": proxy.url("")}),
        "ROBOTSTXT_OBEY": context != "stray",
    }
    meta = {"playwright": True, "playwright_context_kwargs": options}
    sites = {SHOP: shop, "https://cdn.test": cdn}
    if context == "stray":
        with pytest.raises(AssertionError, match=f"asked for {other.url('')},"):
            run_spider(Shop, sites=sites, settings=settings, meta=meta)
    else:
        assert urls(run_spider(Shop, sites=sites, settings=settings, meta=meta)) == {f"{SHOP}/"}
        assert cdn.paths == {"/logo"}
    assert not proxy.hits and not other.hits
