"""The soak passes a sound crawl, and fails one that breaks any promise."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import cache

import pytest

from . import sabotage
from .crawl import crawl
from .draw import Page, Plan, Project, draw
from .judge import judge

BROKEN = {
    sabotage.SkipTheGate: "forbidden",
    sabotage.ShortenPauses: "early",
    sabotage.DropRetries: "lost",
    sabotage.SleepOnRefusal: "others wait",
    sabotage.HideTheCause: "invisible",
    sabotage.SpoilAPage: "lost",
    sabotage.ExceedConcurrency: "concurrency",
    sabotage.LogTheKey: "written",
    sabotage.ShareTheKey: "leak",
    sabotage.SendTwice: "repeated",
    sabotage.NeverClose: "ends",
}
# A busy machine would make up for a pause that is cut by only a second.
PLANS = {sabotage.NeverClose: {"patience": 4}, sabotage.ShortenPauses: {"pause": 25}}


def small_plan(patience=30, pause=2):
    plan = Plan(Project(total=1, per_host=1, secrets=("query",)), patience=patience)
    plan.add("cdn.stranger.test", stranger=True)
    shop, healthy = plan.add("www.shop.test"), plan.add("www.healthy.test", healthy=True)
    healthy.latency = 0.3
    plan.start += shop.add("p", Page([f"429 {pause}", "ok"])), shop.add("x")
    plan.start += [healthy.add("p") for _ in range(4)]
    plan.start.append(shop.add("p", Page(["404"], method="POST")))
    return plan


def test_each_broken_promise_is_noticed(tmp_path):
    def run(each):
        plan = small_plan(**PLANS.get(each, {}))
        return crawl(plan, tmp_path / getattr(each, "__name__", "sound"), sabotage=each)

    stock = cache(lambda: crawl(small_plan(), tmp_path / "stock", stock=True))
    with ThreadPoolExecutor(len(BROKEN) + 1) as pool:
        sound, *broken = pool.map(run, [None, *BROKEN])
    assert len(sound.arrived) == 5
    assert not [offence for offence in judge(sound, stock) if not offence.timing]
    for (each, promise), result in zip(BROKEN.items(), broken, strict=True):
        promises = {offence.kind.partition(":")[0] for offence in judge(result, stock)}
        assert promise in promises, each.__name__


def test_a_seed_always_draws_the_same_plan():
    assert draw(7) == draw(7) != draw(8)


@pytest.mark.parametrize("name", asdict(Project()))
def test_the_seeds_vary_every_choice(name):
    assert len({getattr(draw(seed).project, name) for seed in range(1, 41)}) > 1
