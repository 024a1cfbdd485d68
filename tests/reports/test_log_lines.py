"""The log says what holds a crawl, and what the user can do about it."""

import logging
import re

import pytest

from scrapy_rfc9309._base.text import duration
from scrapy_rfc9309.testing import Reply

from ..support import crawl, refusal


@pytest.mark.parametrize(
    ("seconds", "words"),
    [
        (0.25, "0.25 s"),
        (90.2, "90 s"),
        (300, "5 min"),
        (3599.9, "1 h"),
        (7500, "2 h 5 min"),
        (86396, "24 h"),
        (7 * 86400, "7 days"),
    ],
)
def test_a_duration_has_a_unit_that_suits_it(seconds, words):
    assert duration(seconds) == words


def test_a_pause_from_an_earlier_run_names_the_way_out(site, caplog):
    shop, store = site("", {"*": refusal(86400)}), {"RFC9309_STORE": "sqlite:///store.db"}
    crawl([shop.url()], **store)
    assert "for 24 h, until 20" in caplog.text and "Raise RFC9309_MAX_PAUSE" in caplog.text
    assert "--forget" not in caplog.text
    crawl([shop.url()], **store)
    assert "An earlier run" in caplog.text
    assert f"`scrapy robots resume {shop.url('')} --forget`" in caplog.text


@pytest.mark.parametrize(("status", "advised"), [(429, True), (502, False)])
def test_a_lower_rate_is_advised_only_after_a_limiters_answer(site, caplog, status, advised):
    crawl([site("", {"/": [Reply(status, headers={"Retry-After": "1"}), "ok"]}).url()])
    assert "pausing its requests" in caplog.text and ("A lower rate" in caplog.text) == advised


def test_a_projects_own_rule_is_not_blamed_on_robots_txt(site):
    url = site().url("/logout")
    error = crawl([url], RFC9309_OVERRIDES=[{"disallow": ["/logout"]}]).errors[url]
    assert str(error).startswith("Forbidden by the project's own rule")


def test_an_entry_whose_requests_were_given_up_is_not_called_unused(site, caplog):
    urls = [site().url(), site(Reply(500)).url("/items/1")]
    limits = [{"path": path, "rate": "9/second"} for path in ("/items/", "/items/{id}")]
    crawl(urls, RFC9309_LIMITS=limits, RFC9309_UNREACHABLE_WAIT=0, RETRY_TIMES=0)
    assert re.findall(r"(\S+) selected no request", caplog.text) == ["RFC9309_LIMITS[1]"]


def test_only_an_unused_entry_that_looks_mistyped_gets_a_warning(site, caplog):
    proxy = site()

    class Proxied:
        def process_request(self, request):
            request.meta["proxy"] = proxy.url("")

    host = {"host": "api.shop.example"}
    selections = [
        host | {"path": "/items/"},
        host | {"path": "/items/{id}"},
        {"path": "/items/.*"},
        {"host": "shop.example"},
        {"host": "*.api.shop.example"},
        {"host": "another.example"},
        host | {"agent": "AnotherBot"},
    ]
    crawl(
        ["http://api.shop.example/items/1"],
        RFC9309_LIMITS=[each | {"rate": "9/second"} for each in selections],
        RFC9309_OVERRIDES=[
            each | {"disallow": ["/logout"]}
            for each in (host, {"host": "shop.example"}, {"host": "another.example"})
        ],
        DOWNLOADER_MIDDLEWARES={Proxied: 50},
    )
    warnings = [each.getMessage() for each in caplog.records if each.levelno == logging.WARNING]
    named = [line.split()[0] for line in warnings if "selected no request" in line]
    assert named == [*(f"RFC9309_LIMITS[{n}]" for n in (1, 2, 3, 4)), "RFC9309_OVERRIDES[1]"]
