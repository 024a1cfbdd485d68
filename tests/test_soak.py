"""The soak passes a sound crawl, and fails one that breaks any promise."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import pytest

from .soak import sabotage
from .soak.crawl import crawl
from .soak.differences import DIFFERENCES
from .soak.draw import Page, Plan, Project, SitePlan, draw
from .soak.judge import judge
from .support import ROOT

BROKEN = {
    sabotage.SkipTheGate: "forbidden",
    sabotage.ShortenPauses: "early",
    sabotage.DropRetries: "lost",
    sabotage.SleepOnRefusal: "others wait",
    sabotage.HideTheCause: "invisible",
    sabotage.SpoilAPage: "worse",
    sabotage.ExceedConcurrency: "concurrency",
    sabotage.NeverClose: "ends",
}


def small_plan(patience=60):
    shop = SitePlan(0, "www.shop.test", pages={"/p0": Page(["429 2", "ok"]), "/x1": Page()})
    pages = {f"/p{number}": Page() for number in range(4)}
    healthy = SitePlan(1, "www.healthy.test", latency=0.3, pages=pages, healthy=True)
    start = [(site.number, path) for site in (shop, healthy) for path in site.pages]
    return Plan(Project(total=1, per_host=1), [shop, healthy], start, patience=patience)


def test_each_broken_promise_is_noticed(tmp_path):
    with ThreadPoolExecutor(len(BROKEN) + 2) as pool:
        stock = pool.submit(crawl, small_plan(), tmp_path / "stock", stock=True)
        crawls = {
            each: pool.submit(
                crawl,
                small_plan(4 if each is sabotage.NeverClose else 60),
                tmp_path / getattr(each, "__name__", "sound"),
                sabotage=each,
            )
            for each in (None, *BROKEN)
        }
    offences = {each: judge(done.result(), stock.result()) for each, done in crawls.items()}
    assert len(crawls[None].result().arrived) == 5
    assert not [offence for offence in offences[None] if not offence.timing]
    for each, promise in BROKEN.items():
        assert promise in {offence.promise for offence in offences[each]}, each.__name__


def test_each_difference_from_stock_scrapy_is_in_the_manual():
    rows = (ROOT / "docs" / "migrating.md").read_text().splitlines()
    for _, words in DIFFERENCES.values():
        assert any(row.startswith("|") and words in row for row in rows), words


def test_a_seed_always_draws_the_same_plan():
    assert draw(7) == draw(7) != draw(8)


@pytest.mark.parametrize("name", [name for name in asdict(Project()) if name != "quotas"])
def test_the_seeds_vary_every_choice(name):
    assert len({getattr(draw(seed).project, name) for seed in range(1, 21)}) > 1
