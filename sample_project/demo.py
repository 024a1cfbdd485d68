"""Run spiders on the bundled sites, show each outcome, and end with the report."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
SCRAPY = [sys.executable, "-m", "scrapy"]


def crawl(spider):
    print(f"\n$ scrapy crawl {spider}", flush=True)
    items = HERE / "out" / f"{spider}-items.jsonl"
    # Ask a site that is down again after 2 s, not after the usual 300 s.
    command = [*SCRAPY, "crawl", spider, "-O", items, "-s", "RFC9309_UNREACHABLE_TTL=2"]
    with subprocess.Popen(command, cwd=HERE, stderr=subprocess.PIPE, text=True) as process:
        log = []
        for line in process.stderr:
            log.append(line)
            if "[scrapy_rfc9309]" in line and not line.endswith(":\n"):
                print("  log     ", line.partition("] ")[2], end="", flush=True)
    if process.returncode:
        sys.exit("".join(log))
    for item in map(json.loads, items.read_text().splitlines()):
        print(f"  {item['outcome']:<8} {item['url']}  {item['why']}".rstrip())


def main(spiders):
    shutil.rmtree(HERE / "out", ignore_errors=True)
    for spider in spiders:
        crawl(spider)
    logs = [f"out/{spider}.jsonl" for spider in spiders]
    print(f"\n$ scrapy robots report {' '.join(logs)}", flush=True)
    return subprocess.run([*SCRAPY, "robots", "report", *logs], cwd=HERE).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["site", "news"]))
