"""The loopback sites that the spiders crawl when they are given no URL."""

import math
import time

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


def with_quota(body, size=3, seconds=2):
    """Serve `size` requests in `seconds`, and say on each response how many remain."""
    window = {"ends": 0, "remaining": 0}

    def answer(hit):
        if time.monotonic() >= window["ends"]:
            window.update(ends=time.monotonic() + seconds, remaining=size)
        window["remaining"] -= 1
        remaining, reset = window["remaining"], math.ceil(window["ends"] - time.monotonic())
        headers = {"RateLimit": f'"default";r={max(remaining, 0)};t={reset}'}
        return Reply(200 if remaining >= 0 else 429, body, headers)

    return answer


def start_sites():
    """Return the sites by name. They last as long as the process."""
    bucket = Site(Reply(403, "<Error>AccessDenied</Error>"))
    recovering = Site([Reply(503)] * 3 + ["User-agent: *\nDisallow: /admin\n"])
    recovering.routes["/"] = links("/about", "/admin")
    limited = Site()
    limited.routes["/"] = links(*(f"/offers/{number}" for number in range(4)))
    limited.routes["*"] = ["ok", Reply(429, headers={"Retry-After": "2"}), "ok"]
    metered = Site("", {"*": with_quota(links(*(f"/prices/{number}" for number in range(4))))})
    journal = Site("User-agent: *\nContent-Signal: /essays/ ai-train=no\nAllow: /\n")
    journal.routes["/"] = links("/about", "/essays/on-crawling")
    partner = Site("", {"/": links(*(f"/stock/{number}" for number in range(7)))})
    shop = Site(SHOP_RULES)
    stories = [shop.url(path) for path in ("/news/today", "/archive/1999", "/shoes")]
    entries = "".join(f"<url><loc>{url}</loc></url>" for url in stories)
    shop.routes |= {
        "/": links("/shoes", "/shoes?sort=price", "/cart"),
        "/shoes": f'<img src="{bucket.url("/shoes.png")}">',
        "/app": "<img src=/logo.png><img src=/tracker.gif><script>fetch('/cart/count')</script>",
        "/sitemap.xml": f"<urlset>{entries}</urlset>",
    }
    return {
        "shop": shop,
        "bucket": bucket,
        "recovering": recovering,
        "limited": limited,
        "metered": metered,
        "journal": journal,
        "partner": partner,
    }
