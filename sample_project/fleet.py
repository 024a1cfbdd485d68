"""Run three workers on a local Redis, against one site that asks for a Crawl-delay."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from sample.sites import links

from scrapy_rfc9309.testing import Site

HERE = Path(__file__).parent
SCRAPY = [sys.executable, "-m", "scrapy"]


def run_workers(redis_url):
    rules = "User-agent: *\nDisallow: /cart\nCrawl-delay: 0.3\n"
    env = os.environ | {"SCRAPY_SETTINGS_MODULE": "sample.settings_fleet", "REDIS_URL": redis_url}
    with Site(rules, {"*": links("/cart", *(f"/page/{n}" for n in range(30)))}) as site:
        crawl = [*SCRAPY, "crawl", "site", "-L", "ERROR", "-a"]
        workers = [
            subprocess.Popen([*crawl, f"url={site.url(f'/start/{n}')}"], cwd=HERE, env=env)
            for n in range(3)
        ]
        failed = any([worker.wait() for worker in workers])  # noqa: C419 (wait for all)
    print(
        f"The site got {len(site.robots_hits)} request for robots.txt and {len(site.pages)} for "
        f"pages, at least {min(site.gaps, default=0):.2f} s apart (Crawl-delay: 0.3).\n",
        flush=True,
    )
    return (
        failed
        or subprocess.run([*SCRAPY, "robots", "report", "out/fleet.jsonl"], cwd=HERE).returncode
    )


def main():
    if not shutil.which("redis-server"):
        return "This needs redis-server on PATH (on Debian: apt-get install redis-server)."
    (HERE / "out" / "fleet.jsonl").unlink(missing_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as redis:
        try:
            if not any("Ready to accept" in line for line in redis.stdout):
                return "redis-server did not start."
            return run_workers(f"redis://127.0.0.1:{port}/0")
        finally:
            redis.terminate()


if __name__ == "__main__":
    sys.exit(main())
