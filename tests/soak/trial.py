"""One plan from start to verdict."""

from functools import cache, partial

from .crawl import crawl
from .judge import judge


def trial(plan, folder, sabotage=None):
    """Return the crawl and its offences. One of timing counts if a second crawl has its kind."""
    stock = cache(partial(crawl, plan, folder / "stock", stock=True))

    def attempt(name):
        ours = crawl(plan, folder / name, sabotage=sabotage)
        return ours, [offence for offence in judge(ours, stock) if not offence.excused]

    ours, offences = attempt("first")
    if any(offence.timing for offence in offences):
        again = {offence.kind for offence in attempt("again")[1]}
        offences = [each for each in offences if not each.timing or each.kind in again]
    return ours, offences
