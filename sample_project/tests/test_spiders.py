"""Tests as a crawl project writes them. Run `pytest` in this project's folder."""

from sample.sites import SHOP_RULES, links

from scrapy_rfc9309.testing import Reply, run_spider


def test_the_cart_is_never_requested(robots_site):
    shop = robots_site(SHOP_RULES, {"/": links("/shoes", "/cart")})
    result = run_spider("site", url="https://shop.test/", sites={"https://shop.test": shop})
    assert shop.paths == {"/", "/shoes"}
    assert "https://shop.test/shoes" in [item["url"] for item in result.items]


def test_a_site_that_is_down_is_left_alone(robots_site):
    shop = robots_site(Reply(500))
    result = run_spider("site", url=shop.url(), settings={"RFC9309_UNREACHABLE_WAIT": 0})
    assert not shop.pages
    assert result.finish_reason == "robots_unreachable"


def test_a_refused_page_is_fetched_after_the_pause(robots_site):
    shop = robots_site("", {"/": [Reply(429, headers={"Retry-After": "1"}), "ok"]})
    result = run_spider("site", url=shop.url())
    assert [item["outcome"] for item in result.items] == ["fetched"]
    assert shop.gaps[0] >= 1


def test_the_news_bot_keeps_to_its_group_and_contract(robots_site):
    shop = robots_site(SHOP_RULES)
    urls = [shop.url(path) for path in ("/news/1", "/archive/2", "/shoes")]
    shop.routes["/sitemap.xml"] = "".join(f"<loc>{url}</loc>" for url in urls)
    run_spider("news", url=shop.url())
    assert shop.paths == {"/sitemap.xml", "/news/1", "/archive/2"}
