"""An override restricts a host with and without `www.`, and permits only the one that it names."""

import pytest

from scrapy_rfc9309.testing import Reply

from ..support import crawl
from ..test_formats import through

BARE, WWW = "shop.test", "www.shop.test"
ROBOTS = Reply(body="User-agent: *\nDisallow: /private\n")


@pytest.fixture
def proxy(site):
    return site("", {"*": lambda hit: ROBOTS if hit.path.endswith("/robots.txt") else Reply()})


@pytest.mark.parametrize(("named", "other"), [(BARE, WWW), (WWW, BARE)])
def test_disallow_covers_both_forms_and_allow_only_one(proxy, named, other):
    entry = {"host": named, "disallow": ["/"], "allow": ["/private", "/open"], "reason": "ours"}
    urls = [f"http://{h}/{path}" for h in (named, other) for path in ("logout", "private", "open")]
    fetched = crawl(urls, RFC9309_OVERRIDES=[entry], **through(proxy)).fetched
    assert set(fetched) == {
        f"http://{named}/private",
        f"http://{named}/open",
        f"http://{other}/open",
    }


@pytest.mark.parametrize(
    "entries",
    [
        [{"host": BARE, "min_delay": 0.3}],
        [{"host": WWW, "min_delay": 0.3}, {"host": BARE, "min_delay": 0.01}],
    ],
)
def test_min_delay_covers_the_other_form_and_never_lowers_its_own(proxy, entries):
    crawl([f"http://{WWW}/{n}" for n in range(3)], RFC9309_OVERRIDES=entries, **through(proxy))
    times = [hit.time for hit in proxy.hits if not hit.path.endswith("/robots.txt")]
    assert times[2] - times[0] > 0.4
