"""Crawl drawn sites with drawn projects, and judge by the sites' logs and against stock Scrapy."""

import argparse
import resource
import shlex
import shutil
import sys
import tempfile
import time
from ast import literal_eval
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict
from pathlib import Path

from .draw import Project, draw
from .trial import trial

_DEFAULTS = asdict(Project())


def seeds(text):
    ranges = [part.split("-") for part in text.split(",")]
    return sorted({seed for ends in ranges for seed in range(int(ends[0]), int(ends[-1]) + 1)})


def choice(text):
    name, _, value = text.partition("=")
    if name not in _DEFAULTS:
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(_DEFAULTS)}")
    return name, value if isinstance(_DEFAULTS[name], str) else literal_eval(value)


def read_options():
    parser = argparse.ArgumentParser("python -m tests.soak", description=__doc__)
    add = parser.add_argument
    add("--seeds", "--seed", type=seeds, default="1", help="such as 7, or 1-200, or 3,8-9")
    add("--jobs", type=int, default=4, help="seeds at a time, besides one with a browser")
    add("--origins", type=int, help="a broad crawl of so many origins, stopped three times")
    add("--pages", type=int, help="start URLs for each origin")
    add("--set", type=choice, action="append", default=[], help="fix a choice, as in workers=1")
    add("--keep", action="store_true", help="keep the logs of seeds that pass too")
    options = parser.parse_args()
    if not options.seeds:
        parser.error("--seeds names no seed")
    return options


def command(options, seed):
    words = ["python", "-m", "tests.soak", "--seed", seed]
    for name in ("origins", "pages"):
        words += [f"--{name}", getattr(options, name)] if getattr(options, name) else []
    for name, value in options.set:
        words += ["--set", f"{name}={value}"]
    return shlex.join(map(str, words))


def soak(options, seed, plan, folder):
    """Return the lines to print, and the figures to add up."""
    began = time.monotonic()
    result = trial(plan, folder)
    drawn = [f"{k}={v}" for k, v in asdict(plan.project).items() if v != _DEFAULTS[k]]
    verdict, seconds = "FAILED" if result.offences else "ok", time.monotonic() - began
    lines = [f"seed {seed} {verdict} in {seconds:.0f} s: {' '.join(drawn)}"]
    doubts = [offence for offence in result.doubts if not offence.excused]
    lines += [f"  did not repeat: {offence.text}" for offence in doubts[:3]]
    lines += [f"  {offence.promise}: {offence.text}" for offence in result.offences[:10]]
    if result.offences:
        lines.append(f"  repeat with: {command(options, seed)}")
    if result.offences or doubts or options.keep:
        lines.append(f"  logs: {folder}")
    else:
        shutil.rmtree(folder)
    return lines, Counter(
        failed=bool(result.offences),
        requests=len(result.crawl.sites.log),
        refusals=sum(entry.refused for entry in result.crawl.sites.log),
        excused=sum(offence.excused for offence in result.doubts),
        pages=len(result.crawl.arrived),
        stock=len(result.stock.arrived),
    )


def main():
    options, totals, began = read_options(), Counter(), time.monotonic()
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
    folder = Path(tempfile.mkdtemp(prefix="soak-"))
    others, browsers, running = ThreadPoolExecutor(options.jobs), ThreadPoolExecutor(1), []
    try:
        for seed in options.seeds:
            plan = draw(seed, options.origins, options.pages, **dict(options.set))
            pool = browsers if plan.project.handler == "chromium" else others
            running.append(pool.submit(soak, options, seed, plan, folder / str(seed)))
        for done in as_completed(running):
            lines, figures = done.result()
            print("\n".join(lines), flush=True)
            totals += figures
    finally:
        for pool in (others, browsers):
            pool.shutdown(wait=False, cancel_futures=True)
    if not any(folder.iterdir()):
        folder.rmdir()
    print(
        f"{totals['failed']} of {len(running)} seeds failed, in {time.monotonic() - began:.0f} s. "
        f"The sites received {totals['requests']} requests and refused {totals['refusals']}. "
        f"{totals['pages']} pages arrived, and {totals['stock']} on stock Scrapy. "
        f"Waits for a CPU excused {totals['excused']} offences of timing."
    )
    return bool(totals["failed"])


if __name__ == "__main__":
    sys.exit(main())
