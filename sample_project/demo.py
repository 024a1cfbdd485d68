"""Run spiders on the bundled sites, show each outcome, and end with the report."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from sample.sites import start_sites

HERE = Path(__file__).parent
SCRAPY = [sys.executable, "-m", "scrapy"]


def crawl(name, spider, *options):
    print(f"\n$ scrapy crawl {' '.join([spider, *options])}", flush=True)
    items = HERE / "out" / f"{name}-items.jsonl"
    # Ask a site that is down again after 2 s, not after the usual 300 s.
    settings = "-sRFC9309_UNREACHABLE_TTL=2", f"-sRFC9309_AUDIT_LOG=out/{name}.jsonl"
    command = [*SCRAPY, "crawl", spider, *options, "-O", items, *settings]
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
    runs = {spider: [spider] for spider in spiders or ["site", "news", "partner"]}
    if not spiders:
        sites = start_sites()
        runs["quota"] = ["site", "-a", f"url={sites['metered'].url()}"]
        journal = f"url={sites['journal'].url()}"
        runs["purpose"] = ["site", "-a", journal, "-s", "RFC9309_PURPOSE=ai-train"]
    for name, arguments in runs.items():
        crawl(name, *arguments)
    logs = [f"out/{name}.jsonl" for name in runs]
    print(f"\n$ scrapy robots report {' '.join(logs)}", flush=True)
    return subprocess.run([*SCRAPY, "robots", "report", *logs], cwd=HERE).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
