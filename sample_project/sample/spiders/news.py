import scrapy

from scrapy_rfc9309 import robots_sitemaps

from ..sites import start_sites
from .site import SiteSpider


class NewsSpider(SiteSpider):
    """Another bot in the same project, with its own group, and a permission in writing."""

    name = "news"
    custom_settings = {"USER_AGENT": "NewsBot/1.0 (+https://example.com/bot)"}
    robots_agent = "NewsBot"
    robots_overrides = [
        {"host": "127.0.0.1", "allow": ["/archive/", "/sitemap.xml"], "reason": "contract 114"},
    ]

    async def start(self):
        for url in await robots_sitemaps(self, self.url or start_sites()["shop"].url()):
            yield scrapy.Request(url, self.parse_sitemap, errback=self.refused)

    def parse_sitemap(self, response):
        for url in response.xpath("//*[local-name()='loc']/text()").getall():
            yield scrapy.Request(url, errback=self.refused)
