"""An upgrade of Scrapy that renames a private part stops the crawl, and the message names it."""

import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from scrapy_rfc9309._base import internals

from ..support import ROOT

NAMES = [
    (module, name) for module, names in internals.PRIVATE_NAMES.items() for name in names.split()
]
SPIDER = """
import scrapy
class One(scrapy.Spider):
    name, start_urls = "one", [%r]
"""


def renamed(module, name):
    return re.sub(rf"\b{name}\b", f"{name}_moved", Path(find_spec(module).origin).read_text())


@pytest.mark.unit
@pytest.mark.parametrize(("module", "name"), NAMES)
def test_each_renamed_name_is_missed(monkeypatch, module, name):
    Path("copy.py").write_text(renamed(module, name))
    spec = find_spec(module)
    copy = type(spec)(module, type(spec.loader)(module, "copy.py"))
    monkeypatch.setattr(
        internals, "find_spec", lambda each: copy if each == module else find_spec(each)
    )
    with pytest.raises(RuntimeError, match=f"needs {name} in {module},"):
        internals.check_scrapy.__wrapped__()


@pytest.mark.parametrize(
    "name", ["_enqueue_request", "download_request_async", "_dont_cache", "_auth_proxy"]
)
def test_a_crawl_on_a_copy_of_scrapy_with_a_name_changed_stops_at_start(site, name):
    """`python -m scrapy` takes the copy in the working directory."""
    for file in shutil.copytree(Path(find_spec("scrapy").origin).parent, Path("scrapy")).rglob(
        "*.py"
    ):
        if name in (source := file.read_text()):
            file.write_text(re.sub(rf"\b{name}\b", f"{name}_moved", source))
    shop = site()
    Path("one.py").write_text(SPIDER % shop.url())
    addons = '-sADDONS={"scrapy_rfc9309.Addon": 100}'
    command = [sys.executable, "-m", "scrapy", "runspider", "one.py", addons]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert f"The crawl cannot start: scrapy_rfc9309 needs {name}" in done.stderr
    assert not shop.hits


@pytest.mark.unit
def test_the_architecture_lists_every_name():
    listed = set(re.findall(r"\w+", (ROOT / "docs" / "architecture.md").read_text()))
    assert not {name for _, name in NAMES} - listed
