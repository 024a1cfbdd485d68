"""Nothing that the add-on writes holds a key."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from scrapy_rfc9309._base.masking import masked
from scrapy_rfc9309.exceptions import RobotsDisallowed
from scrapy_rfc9309.testing import Reply

from ..support import PRIVATE, crawl, redirect, scrapy_command

LOG = {"RFC9309_AUDIT_LOG": "audit.jsonl"}


@pytest.mark.parametrize(
    "template",
    [
        *(f"http://h/?{name}={{}}&page=2" for name in ("key", "aPiKeY", "user%5Bpassword%5D")),
        *(f"http://h/?page=2&{name}={{}}" for name in ("sig", "X-Amz-Credential", "PHPSESSID")),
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
    ["http://h/?page=2&q=key&keyword=a&monkey=b&author=c&code=DE", "Disallow: /*?sid=*&token=$"],
)
def test_ordinary_parameters_stay(text):
    assert masked(text) == text


def test_workers_agree_on_a_mask():
    code = "from scrapy_rfc9309._base.masking import masked; print(masked('?key=1'))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == masked(
        "?key=1"
    )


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
