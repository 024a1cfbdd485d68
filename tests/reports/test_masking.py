"""Nothing that the add-on writes holds a key."""

import json
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from scrapy import Request
from scrapy.utils.request import fingerprint as scrapy_fingerprint

from scrapy_rfc9309._base import masking
from scrapy_rfc9309._base.masking import masked
from scrapy_rfc9309._reports.fingerprints import fingerprint
from scrapy_rfc9309._requests import OutgoingRequest
from scrapy_rfc9309.exceptions import RobotsDisallowed
from scrapy_rfc9309.testing import Reply

from ..support import PRIVATE, crawl, redirect, scrapy_command

LOG = {"RFC9309_AUDIT_LOG": "audit.jsonl"}


@pytest.mark.parametrize(
    "template",
    [
        *(f"http://h/?{name}={{}}&page=2" for name in ("key", "aPiKeY", "user%5Bpassword%5D")),
        *(f"http://h/?page=2&{name}={{}}" for name in ("sig", "X-Amz-Credential", "PHPSESSID")),
        *(f"http://h/?{name}={{}}" for name in ("$$app_token", "%24%24app_token", "auth:key")),
        *(f"http://h/?{name}={{}}" for name in ("registrationkey", "userpass", "token_v2")),
        "http://h/?url=http%3A%2F%2Fi%2F%3F%2524%2524app_token%3D{}%26page%3D2",
        "http://h/a;jsessionid={}?page=2",
        "http://h/#access_token={}&page=2",
        "http://h/?url=http%3A%2F%2Fi%2F%3Ftoken%3D{}%26page%3D2",
        "http://h/?url=a%253Fpage%253D2%2526api_key%253D{}&q=1",
        "failed ('http://h/?secret={}'), twice",
    ],
)
def test_only_the_value_is_masked(template):
    one, other = (masked(template.format(value)) for value in ("hunter2", "hunter3"))
    before, after = template.split("{}")
    assert one.startswith(before) and one.endswith(after) and "hunter" not in one
    assert one != other and masked(one) == one


@pytest.mark.parametrize(
    "text",
    [
        "http://h/?page=2&q=key&keyword=a&monkey=b&author=c&code=DE",
        "http://h/?$limit=5&ice_hockey=1&bypass=1&design=2",
        "Disallow: /*?sid=*&token=$",
    ],
)
def test_ordinary_parameters_stay(text):
    assert masked(text) == text


def test_workers_agree_on_a_mask():
    code = "from scrapy_rfc9309._base.masking import masked; print(masked('?key=1'))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == masked(
        "?key=1"
    )


class WithLogin:
    def fingerprint(self, request):
        return scrapy_fingerprint(request, include_headers=["Authorization"])


@pytest.mark.parametrize(
    ("parts", "secret"),
    [
        ({"url": "http://h/?registrationkey=1234"}, True),
        ({"url": "http://h/?password=correct-horse-battery-staple"}, True),
        ({"body": "registrationkey=1234"}, True),
        ({"body": '{"apiKey": "1234"}'}, True),
        ({"body": '{"url": "http://me:1234@h/"}'}, True),
        ({"headers": {"Authorization": "Bearer 1234"}}, True),
        ({"body": "page=2"}, False),
        ({"url": "http://h/?key=" + "0123456789abcdef" * 2}, False),
    ],
)
def test_another_machine_cannot_confirm_a_guess_from_a_fingerprint(parts, secret, monkeypatch):
    crawler = SimpleNamespace(request_fingerprinter=WithLogin())
    source = Request(**{"url": "http://h/", "method": "POST"} | parts)
    request = OutgoingRequest(source.url, source.url, "http://h", ("bot",), source)
    here = fingerprint(crawler, request)
    assert fingerprint(crawler, request) == here
    monkeypatch.setattr(masking, "machine_key", lambda: b"another machine")
    assert (fingerprint(crawler, request) != here) == secret


def test_an_error_keeps_the_real_url_out_of_its_message():
    url = "http://h/?token=hunter2"
    error = pickle.loads(pickle.dumps(RobotsDisallowed(url, "http://h", f"led to {url}")))
    assert error.url == url and "hunter2" not in f"{error} {error!r}"


def test_no_file_or_line_holds_a_key_and_a_stored_copy_is_revalidated(site, caplog):
    caplog.set_level("DEBUG", "scrapy_rfc9309")
    cdn = site("", {"*": [Reply(body=PRIVATE, headers={"ETag": '"1"'}), Reply(304)]})
    shop = site(redirect(cdn.url("/file?sig=hunter0")))
    urls = [shop.url(f"/private?key=hunter{number}") for number in (1, 2)]
    overrides = [{"disallow": ["/other?token=hunter3"]}]
    for _ in range(2):
        store = {"RFC9309_STORE": "sqlite:///store.db", "RFC9309_CACHE_TTL": 0.001}
        crawl(urls, RFC9309_OVERRIDES=overrides, **store, **LOG)
    assert cdn.paths == {"/file?sig=hunter0"} and not shop.pages
    assert '"revalidated":true' in Path("audit.jsonl").read_text()
    assert Path("store.db").exists()
    assert not [file for file in Path().glob("*.*") if b"hunter" in file.read_bytes()]
    ours = str([each.getMessage() for each in caplog.records if each.name == "scrapy_rfc9309"])
    assert "key=MASKED" in ours and "hunter" not in ours


def test_a_mask_decides_no_verdict(site):
    rules = "User-agent: *\nDisallow: /a?key=old\nDisallow: /*MASKED\nDisallow: /b?key=\n"
    shop = site(["", rules + "Disallow: /c\nAllow: /c?token=pub\n"])
    paths = ["/a?key=old", "/b?key=hunter2", "/c?token=public", "/d?key=hunter2"]
    crawl(list(map(shop.url, paths)), **LOG)
    done = scrapy_command(".", "robots", "check", "--against", "audit.jsonl", "--format", "json")
    forbidden = {each["url"] for each in json.loads(done.stdout)[0]["forbidden"]}
    assert forbidden == {masked(shop.url(path)) for path in paths[:2]}
    assert f"{masked(shop.url(paths[2]))} is not judged" in done.stderr


def test_a_report_masks_the_keys_of_an_older_log():
    overrides = {"RFC9309_OVERRIDES[0]": {"disallow": ["/a?key=hunter2"]}}
    start = {"type": "start", "format": 1, "overrides": overrides}
    lines = [start, {"type": "close", "reason": "finished"}]
    Path("old.jsonl").write_text(
        "".join(json.dumps(each | {"run": "a", "time": 1}) + "\n" for each in lines)
    )
    shown = scrapy_command(".", "robots", "report", "old.jsonl").stdout
    assert "key=MASKED" in shown and "hunter2" not in shown
