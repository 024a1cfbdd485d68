from ..sites import start_sites
from .site import SiteSpider


class PartnerSpider(SiteSpider):
    """Crawls a partner's site within what the contract allows."""

    name = "partner"
    robots_limits = [{"path": "/stock/", "rate": "3/second; 10,000/day", "concurrency": 2}]

    async def start(self):
        self.url = self.url or start_sites()["partner"].url()
        async for request in super().start():
            yield request
