"""Random audit logs: each is reported or refused, and its text stays text."""

import json
from collections import Counter
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scrapy.selector import Selector

from scrapy_rfc9309._reports.audit.conditions import KINDS, read_condition
from scrapy_rfc9309._reports.audit.database import Database
from scrapy_rfc9309._reports.audit.formats import render
from scrapy_rfc9309._reports.audit.report import make_report
from scrapy_rfc9309._reports.audit.selection import Selection
from scrapy_rfc9309._reports.audit.urls import failed_urls
from scrapy_rfc9309._reports.audit.writer import AuditError

from ..logs import FORMATS, SHOP, Log, as_json

pytestmark = pytest.mark.unit

EVERYTHING = [read_condition(kind + share) for kind in KINDS for share in ("", ":5%")]
ODD = [
    None,
    -1,
    1e999,
    10**400,
    9e10,
    "",
    "\ud800<",
    "http://[",
    [],
    [1],
    {},
    {"a": 1},
    True,
    "close",
]
PIECES = ["<img src=x>", "[a](b)", "]]>", "&amp;", "</details>", *"|`*\"'\n\r\x00\x1b\ud800\u202eé"]
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)


def every_record(text="text"):
    Path("audit.jsonl").unlink(missing_ok=True)
    overrides = {text: {"host": "shop.example", "reason": text}}
    log = Log(spider=text, mode="observe", purposes=[text], overrides=overrides, user_agent=text)
    log.write("fetch", origin=SHOP, result="unreachable", cause=text).get("/", 403).get("/2")
    log.write("decision", origin=text, url=text, verdict="unreachable", agent=[text])
    log.decide("/a", "disallowed", rule=text, line=1, override=text, reason=text)
    log.decide("/b", "reserved", purpose=text, source=text, rule=text, line=2, withheld=True)
    log.write("send", "/c", gap=1, clock=text).write("give_up", "/c", cause=text)
    log.write("tdmrep", origin=SHOP, status=200).write("quota", origin=SHOP, seconds=1, limit=9)
    log.write("pause", origin=SHOP, seconds=1, cause=text, scope=text)
    log.write("queued", origin=SHOP, requests=1, cause=text, seconds=1)
    log.write("waiting", origin=SHOP, requests=2, cause=text, outcome="given-up")
    log.write("send", "/d", rate=2).write("response", "/d", status=500, latency=2, fingerprint=text)
    log.write("limit", number=0, name=text, entry={"rate": "1/s", "concurrency": 1})
    log.write("send", "/e", limits={"0": text}, cost=2).write("give_up", "/e", method=text)
    log.write("control", origin=SHOP, action="pause", seconds=1, reason=text)
    return log.close(text, pages=0, lockout=text, queued=3, unused={text: {text: text}}).path


def outputs(path, partial=False, selection=None):
    with closing(Database()) as db:
        db.load([path], selection)
        if selection and selection.missing():
            return []
        assert all(text for text, _ in failed_urls(db, ()))
        report = make_report(db, EVERYTHING, partial, selection)
        return ["".join(render(report, form, db)).encode().decode() for form in FORMATS]


@seeded
@given(st.data(), st.booleans(), st.booleans())
def test_a_damaged_log_is_reported_or_refused(data, partial, selected):
    path = every_record()
    records = [json.loads(line) for line in path.read_text().splitlines()]
    record = data.draw(st.sampled_from(records))
    record[data.draw(st.sampled_from(list(record)))] = data.draw(st.sampled_from(ODD))
    content = "\n".join(map(json.dumps, records)).encode()
    path.write_bytes(content[: data.draw(st.none() | st.integers(0, len(content)))])
    try:
        shown = outputs(path, partial, Selection([SHOP]) if selected else None)
    except AuditError as error:
        assert str(path) in str(error)
    else:
        assert all(shown)


@seeded
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join))
def test_a_logs_text_stays_text(text):
    def shape(path):
        plain, value, junit, markdown, page = outputs(path)
        assert json.loads(value) and plain.replace("\n", "").isprintable()
        return (
            plain.count("\n"),
            [each.tag for each in ElementTree.fromstring(junit).iter()],
            [markdown.count(special) for special in "\n|<>[]`*"],
            [each.root.tag for each in Selector(text=page).css("*")],
        )

    assert shape(every_record(text)) == shape(every_record())


STEPS = {200: "served", 403: "blocked", 429: "refused", 500: "server-error", None: "lost"}
STEPS |= {each: each for each in ("given-up", "disallowed", "unreachable")}


@settings(seeded, max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 4), st.sampled_from(list(STEPS))), min_size=1))
def test_a_request_counts_once_by_its_last_record(steps):
    Path("audit.jsonl").unlink(missing_ok=True)
    log = Log()
    for number, step in steps:
        if step == "given-up":
            log.write("give_up", f"/{number}")
        elif isinstance(step, str):
            log.decide(f"/{number}", step)
        else:
            log.get(f"/{number}", step)
    log.close()
    last = Counter(STEPS[step] for step in dict(steps).values())
    totals = as_json()["totals"]
    assert totals["ends"] == last and totals["requests"] == last.total()
    assert totals["failed"] == last.total() - last["served"] - last["disallowed"]
    assert totals["given_up"] == last["given-up"]
