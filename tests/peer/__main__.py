"""Run Scrapy's tests of its engine, scheduler, downloader and crawls with the add-on enabled.

They are taken from the sdist of the installed Scrapy. A test counts against the add-on if it passes
without it, under the same ROBOTSTXT_OBEY. expected.txt lists those, each with its reason.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import scrapy

HERE = Path(__file__).parent
FILES = (
    "test_closespider.py",
    "test_core_downloader.py",
    "test_crawl.py",
    "test_downloadermiddleware.py",
    "test_downloaderslotssettings.py",
    "test_engine*.py",
    "test_pipeline_crawl.py",
    "test_pqueues.py",
    "test_request_left.py",
    "test_scheduler*.py",
    "test_spider_start.py",
)


def unpack(folder):
    wanted = ["--no-deps", "--no-binary", "Scrapy", f"Scrapy=={scrapy.__version__}"]
    subprocess.run([sys.executable, "-m", "pip", "download", "-q", *wanted], cwd=folder, check=True)
    shutil.unpack_archive(next(folder.glob("*.tar.gz")), folder)
    (root,) = (path for path in folder.iterdir() if path.is_dir())
    shutil.rmtree(root / "scrapy")  # the installed one is tested
    return root


def run(root, settings, tests):
    """Return the ids of the tests that passed, and the message of each that failed."""
    environment = os.environ | {
        "PEER_SETTINGS": json.dumps(settings),
        "PYTHONPATH": os.pathsep.join([str(HERE), str(HERE.parent.parent)]),
        "TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": "",
    }
    options = ["-p", "rfc9309_peer", "-n", "3", "--timeout", "60", "-m", "not requires_internet"]
    # Scrapy's suite fails on any warning, such as one from a w3lib that is newer than the sdist.
    options += ["-W", "ignore::DeprecationWarning"]
    output = ["-q", "--junitxml", "results.xml", "-o", "junit_family=xunit1"]
    command = [sys.executable, "-m", "pytest", *options, *output, *tests]
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    if done.returncode not in (0, 1):
        sys.exit(done.stdout + done.stderr)
    passed, failed = set(), {}
    for case in ElementTree.parse(root / "results.xml").iter("testcase"):
        _, module, *classes = case.get("classname").split(".")
        name = "::".join([f"tests/{module}.py", *classes, case.get("name")])
        if faults := [*case.iter("failure"), *case.iter("error")]:
            failed[name] = faults[0].get("message", "").partition("\n")[0][:200]
        elif case.find("skipped") is None:
            passed.add(name)
    return passed, failed


def main():
    lines = (HERE / "expected.txt").read_text().splitlines()
    expected = {line.strip() for line in lines if line.startswith(" ")}
    unexplained, seen = {}, set()
    with tempfile.TemporaryDirectory() as folder:
        root = unpack(Path(folder))
        tests = [f"tests/{path.name}" for name in FILES for path in root.glob(f"tests/{name}")]
        for obey in (False, True):
            stock = {"ROBOTSTXT_OBEY": obey}
            addons = {"scrapy_rfc9309.Addon": 100} | (
                {} if obey else {"rfc9309_peer.NotObeying": 200}
            )
            passed, failed = run(root, stock | {"ADDONS": addons}, tests)
            ours = run(root, stock, sorted(failed))[0] if failed else set()
            print(
                f"ROBOTSTXT_OBEY = {obey}: {len(passed)} passed, {len(failed) - len(ours)} fail "
                f"without the add-on too, and {len(ours)} only with it"
            )
            seen |= ours
            unexplained |= {f"{name} (obey: {obey})": failed[name] for name in ours - expected}
    for name in sorted(expected - seen):
        print(f"listed, but did not fail: {name}")
    for name, message in sorted(unexplained.items()):
        print(f"UNEXPLAINED {name}: {message}")
    return bool(unexplained)


if __name__ == "__main__":
    sys.exit(main())
