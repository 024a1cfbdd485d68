"""The loopback sites that the spiders crawl when they are given no URL."""

from scrapy_rfc9309.testing import Reply, Site

SHOP_RULES = """\
User-agent: *
Disallow: /cart
Disallow: /*?sort=
Disallow: /tracker
Crawl-delay: 0.2

User-agent: NewsBot
Disallow: /
Allow: /news/

Sitemap: /sitemap.xml
"""


def links(*urls):
    return "".join(f'<a href="{url}">{url}</a>' for url in urls)


def start_sites():
    """Return the sites by name. They last as long as the process."""
    bucket = Site(Reply(403, "<Error>AccessDenied</Error>"))
    recovering = Site([Reply(503)] * 3 + ["User-agent: *\nDisallow: /admin\n"])
    recovering.routes["/"] = links("/about", "/admin")
    limited = Site()
    limited.routes["/"] = links(*(f"/offers/{number}" for number in range(4)))
    limited.routes["*"] = ["ok", Reply(429, headers={"Retry-After": "2"}), "ok"]
    shop = Site(SHOP_RULES)
    stories = [shop.url(path) for path in ("/news/today", "/archive/1999", "/shoes")]
    entries = "".join(f"<url><loc>{url}</loc></url>" for url in stories)
    shop.routes |= {
        "/": links("/shoes", "/shoes?sort=price", "/cart"),
        "/shoes": f'<img src="{bucket.url("/shoes.png")}">',
        "/app": "<img src=/logo.png><img src=/tracker.gif><script>fetch('/cart/count')</script>",
        "/sitemap.xml": f"<urlset>{entries}</urlset>",
    }
    return {"shop": shop, "bucket": bucket, "recovering": recovering, "limited": limited}
