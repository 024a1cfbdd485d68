"""Crawl drawn sites with drawn projects, and judge by the sites' logs and against stock Scrapy."""

import argparse
import os
import resource
import shlex
import shutil
import sys
import tempfile
import time
from ast import literal_eval
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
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


def checkout(text):
    if not Path(text, "scrapy_rfc9309").is_dir():
        raise argparse.ArgumentTypeError(f"{text} has no folder scrapy_rfc9309")
    return str(Path(text).resolve())


def read_options():
    parser = argparse.ArgumentParser("python -m tests.soak", description=__doc__)
    add = parser.add_argument
    add("--seeds", "--seed", type=seeds, default="1", help="such as 7, or 1-200, or 3,8-9")
    add("--jobs", type=int, default=4, help="seeds at a time")
    add("--product", type=checkout, help="a checkout of another release, to crawl with")
    add("--set", type=choice, action="append", default=[], help="fix a choice, as in broad=1000")
    add("--keep", action="store_true", help="keep the logs of seeds that pass too")
    options = parser.parse_args()
    if not options.seeds:
        parser.error("--seeds names no seed")
    for program in ("chromium", "redis-server"):
        if not shutil.which(program):
            parser.error(f"{program} is not on PATH (on Debian: apt-get install {program})")
    return options


def command(options, seed):
    words = ["python", "-m", "tests.soak", "--seed", str(seed)]
    words += ["--product", options.product] if options.product else []
    return shlex.join(words + [f"--set={name}={value}" for name, value in options.set])


def soak(options, seed, folder):
    """Print the seed's verdict, and return the kinds of its offences."""
    began, plan = time.monotonic(), draw(seed, **dict(options.set))
    crawl, offences = trial(plan, folder)
    firsts = {offence.kind: offence.text for offence in reversed(offences)}
    drawn = [f"{k}={v}" for k, v in asdict(plan.project).items() if v != _DEFAULTS[k]]
    lines = [
        f"seed {seed} {'FAILED' if offences else 'ok'} in {time.monotonic() - began:.0f} s, "
        f"{len(crawl.arrived)} of {len(crawl.requested)} pages: {' '.join(drawn)}",
        *(f"  [{kind}] {text}" for kind, text in sorted(firsts.items())),
        *[f"  repeat with: {command(options, seed)}"] * bool(offences),
    ]
    if offences or options.keep:
        lines.append(f"  logs: {folder}")
    else:
        shutil.rmtree(folder)
    print("\n".join(lines), flush=True)
    return set(firsts)


def main():
    options, began = read_options(), time.monotonic()
    os.environ["SOAK_PRODUCT"] = options.product or ""
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
    folder, pool = Path(tempfile.mkdtemp(prefix="soak-")), ThreadPoolExecutor(options.jobs)
    try:
        found = list(pool.map(lambda seed: soak(options, seed, folder / str(seed)), options.seeds))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    if not any(folder.iterdir()):
        folder.rmdir()
    by_kind = defaultdict(list)
    for seed, kinds in zip(options.seeds, found, strict=True):
        for kind in kinds:
            by_kind[kind].append(str(seed))
    failed = sum(map(bool, found))
    print(f"{failed} of {len(found)} seeds failed, in {time.monotonic() - began:.0f} s.")
    for kind, failing in sorted(by_kind.items()):
        print(f"{len(failing):5} {kind} ({','.join(failing[:5])})")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
