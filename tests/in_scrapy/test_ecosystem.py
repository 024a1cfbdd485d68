"""Living with the rest of Scrapy, and the sample project."""

import io
import logging
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

from scrapy_rfc9309.testing import Reply, run_spider

from ..proxy import Proxy
from ..support import PRIVATE, ROOT, SETTINGS, Probe, crawl, pages, refusal, served


@pytest.mark.parametrize("policy", ["DummyPolicy", "RFC2616Policy"])
def test_the_http_cache_stores_no_refusal(site, policy):
    good = Reply(body="good", headers={"Cache-Control": "max-age=600"})
    shop = site("", {"*": [Reply(429, headers={"Retry-After": "0", **good.headers}), good]})
    settings = {
        "HTTPCACHE_ENABLED": True,
        "HTTPCACHE_POLICY": f"scrapy.extensions.httpcache.{policy}",
    }
    for _ in range(2):
        assert [response.text for response in crawl([shop.url()], **settings).responses] == ["good"]
    assert len(shop.pages) == 2


def test_a_cached_crawl_replays_offline_on_the_last_copy_and_owes_no_delay(site):
    shop = site(PRIVATE + "Crawl-delay: 600")
    hurry = [{"crawl_delay": 0, "reason": "filling the cache"}]
    crawl(pages(shop, 5), HTTPCACHE_ENABLED=True, RFC9309_OVERRIDES=hurry)
    shop.close()
    urls = [*pages(shop, 5), shop.url("/private")]
    outcome = crawl(urls, HTTPCACHE_ENABLED=True, RFC9309_CACHE_TTL=0, RETRY_TIMES=0)
    assert len(outcome.fetched) == 5 and outcome.errors[urls[-1]].decision.line == 2


def test_https_through_an_authenticated_proxy(site):
    shop = site(PRIVATE, {"/": [refusal(0), "ok"]}, tls=True)
    with Proxy() as proxy:
        meta = {"proxy": proxy.url.replace("//", "//joe:secret@")}
        outcome = crawl([shop.url(), shop.url("/private")], meta=meta)
    assert outcome.fetched == [shop.url()] and proxy.targets
    assert not any("proxy-authorization" in hit.headers for hit in shop.hits)


def test_images_pipeline(site, monkeypatch):
    # Scrapy 2.14 logs a traceback here for every media request that fails, whatever the cause.
    monkeypatch.setattr(logging.getLogger("scrapy.pipelines.media"), "disabled", True)
    image = io.BytesIO()
    Image.new("RGB", (2, 2)).save(image, "PNG")
    bucket = site(PRIVATE, {"*": [refusal(0.2), image.getvalue()]})

    class Pictures(Probe):
        def parse(self, response):
            yield {"image_urls": [bucket.url("/a.png"), bucket.url("/private.png")]}

    pipeline = {"scrapy.pipelines.images.ImagesPipeline": 1}
    crawl([site().url()], spider=Pictures, ITEM_PIPELINES=pipeline, IMAGES_STORE="images")
    assert served(bucket) == ["/a.png"] and len(list(Path("images/full").iterdir())) == 1


class Links(CrawlSpider):
    name = "links"
    rules = [Rule(LinkExtractor(), "parse_page", follow=True)]

    def parse_page(self, response):
        yield {"url": response.url}


def test_crawl_spider_through_the_plugins_runner(site):
    routes = {
        "/": "<a href=/a></a><a href=/private></a>",
        "/a": "<meta name=robots content=nofollow><a href=/b></a>",
    }
    shop = site(PRIVATE, routes)
    settings = SETTINGS | {"RFC9309_PAGE_DIRECTIVES": ["nofollow"]}
    result = run_spider(Links, settings=settings, start_urls=[shop.url()])
    assert shop.paths == {"/", "/a"} and result.items == [{"url": shop.url("/a")}]
    assert result.finish_reason == "finished" and "Warning" not in result.log


def test_the_runner_explains_its_failures():
    with pytest.raises(TypeError, match="top level of a module"):
        run_spider(type("Local", (Links,), {}))
    with pytest.raises(AssertionError, match="RFC9309_MAX_SIZE is 1"):
        run_spider(Links, settings=SETTINGS | {"RFC9309_MAX_SIZE": 1})


def test_the_samples_own_tests_pass():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    done = subprocess.run(command, cwd=ROOT / "sample_project", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_demo_shows_outcomes_and_ends_with_the_report():
    shutil.copytree(ROOT / "sample_project", "sample")
    done = subprocess.run([sys.executable, "sample/demo.py"], capture_output=True, text=True)
    for words in ("/shoes.png", "'Disallow: /cart', line 2", "robots.txt is back", "pausing"):
        assert words in done.stdout
    assert done.stdout.endswith("PASSED\n")
