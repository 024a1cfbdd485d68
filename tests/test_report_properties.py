"""Random audit logs: each is reported or refused, and none crashes."""

import json
import random

from scrapy_rfc9309._audit.formats import as_json, as_junit, as_markdown, as_text
from scrapy_rfc9309._audit.page import as_html
from scrapy_rfc9309._audit.summary import Summary
from scrapy_rfc9309._audit.writer import AuditError

from .support import ROOT


def test_a_damaged_audit_log_is_reported_or_refused(tmp_path):
    chance, path = random.Random(5), tmp_path / "log"
    whole = (ROOT / "tests" / "formats" / "audit-1.jsonl").read_text().splitlines()
    odd = [None, -1, 1e999, 10**400, "", "\ud800<", [], {}, True, "close"]
    outcomes = set()
    for _ in range(1500):
        records = [json.loads(line) for line in whole]
        record = chance.choice(records)
        record[chance.choice(list(record))] = chance.choice(odd)
        text = "\n".join(map(json.dumps, records)).encode()
        cut = chance.randrange(len(text))
        path.write_bytes(text if chance.random() < 0.8 else text[:cut] + chance.randbytes(1))
        summary = Summary(["disallowed"])
        try:
            summary.read(path)
        except AuditError:
            outcomes.add("refused")
            continue
        for render in (as_text, as_json, as_junit, as_markdown, as_html):
            assert "".join(render(summary)).encode()
        outcomes.add("reported")
    assert outcomes == {"refused", "reported"}
