"""Audit logs written by hand, from the format in docs/audit-log.md, and `scrapy robots` on them."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import pytest
from scrapy.cmdline import execute
from scrapy.settings import Settings

from scrapy_rfc9309._base.origins import origin_of

SHOP = "https://shop.example"
FORMATS = ("text", "json", "junit", "markdown", "html")


class Log:
    """One run. Runs with the same path append to one file."""

    def __init__(self, run="a", time=1000, path="audit.jsonl", **start):
        self.run, self.time, self.path = run, time, Path(path)
        usual = {"format": 1, "spider": "shop", "responses": True, "fingerprints": True}
        self.write("start", **usual | start)

    def write(self, kind, url=None, **fields):
        if url:
            url = SHOP + url if url.startswith("/") else url
            fields = {"origin": origin_of(url), "url": url, "via": "http", **fields}
        record = {"type": kind, "run": self.run, "time": self.time, **fields}
        with self.path.open("a") as file:
            print(json.dumps(record), file=file)
        return self

    def wait(self, seconds):
        self.time += seconds
        return self

    def decide(self, url, verdict="allowed", **fields):
        return self.write("decision", url, verdict=verdict, agent=["ExampleBot"], **fields)

    def get(self, url, status=200, **fields):
        """An allowed request and its response. A `status` of None is no response."""
        self.decide(url, **fields).write("send", url).wait(0.1)
        if status:
            blocked = {"blocked": True} if status in (403, 429, 503) else {}
            self.write("response", url, status=status, **blocked, **fields)
        return self

    def close(self, reason="finished", **fields):
        return self.wait(0.1).write("close", reason=reason, **fields)


def robots(*arguments):
    """Run an action that needs no reactor in this process, which is quicker."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with redirect_stdout(stdout), redirect_stderr(stderr), pytest.raises(SystemExit) as ended:
        execute(["scrapy", "robots", *map(str, arguments)], Settings())
    return SimpleNamespace(
        returncode=ended.value.code, stdout=stdout.getvalue(), stderr=stderr.getvalue()
    )


def report(*options, log="audit.jsonl"):
    return robots("report", log, *options)


def as_json(*options, **log):
    return json.loads(report("--format", "json", *options, **log).stdout)
