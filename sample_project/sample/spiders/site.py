from pathlib import Path
from urllib.parse import urlsplit

import scrapy
from scrapy.http import HtmlResponse

from ..sites import start_sites


class SiteSpider(scrapy.Spider):
    """Crawls from `-a url=`, or from the URLs in the file `-a urls=`, or else the bundled sites."""

    name = "site"
    url = urls = None

    async def start(self):
        if self.url:
            urls = [self.url]
        elif self.urls:
            urls = Path(self.urls).read_text().split()
        else:
            sites = start_sites()
            urls = [sites[name].url() for name in ("shop", "recovering", "limited")]
        for url in urls:
            yield scrapy.Request(url, errback=self.refused)

    def parse(self, response):
        yield {"outcome": "fetched", "url": response.url, "why": ""}
        if not isinstance(response, HtmlResponse):
            return
        host = urlsplit(response.url).netloc
        links = map(response.urljoin, response.css("a::attr(href)").getall())
        images = map(response.urljoin, response.css("img::attr(src)").getall())
        for url in [*(link for link in links if urlsplit(link).netloc == host), *images]:
            if url.startswith(("http:", "https:")):
                yield scrapy.Request(url, errback=self.refused)

    def refused(self, failure):
        # The add-on's exceptions name the file, group and line, or the outage or pause.
        cause = getattr(failure.value, "cause", None)
        outcome = "refused" if cause else "failed"
        yield {"outcome": outcome, "url": failure.request.url, "why": cause or str(failure.value)}
