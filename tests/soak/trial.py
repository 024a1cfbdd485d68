"""One plan from start to verdict."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from .crawl import Crawl, crawl
from .judge import judge

_TRIES = 3


class Trial(NamedTuple):
    crawl: Crawl
    stock: Crawl
    offences: list
    #: Offences of timing that the load explains, or that did not repeat.
    doubts: list


def trial(plan, folder, sabotage=None):
    """Leave the logs in the folder. An offence of timing counts if every try has its kind."""
    shutil.rmtree(folder, ignore_errors=True)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(crawl, plan, folder / "stock", stock=True)
        doubts, repeated = [], None
        for attempt in range(_TRIES):
            ours = crawl(plan, folder / f"try{attempt}", sabotage=sabotage)
            offences = judge(ours, stock := running.result())
            doubts += [offence for offence in offences if offence.excused]
            offences = [offence for offence in offences if not offence.excused]
            if not all(offence.timing for offence in offences):
                return Trial(ours, stock, offences, doubts)
            promises = {offence.promise for offence in offences}
            repeated = promises if repeated is None else repeated & promises
            if not repeated:
                return Trial(ours, stock, [], doubts + offences)
            doubts += offences
    return Trial(ours, stock, offences, [])
