"""Every example in the docs runs, in the sample project, with loopback for the outside world."""

import doctest
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import indent

import pytest

from scrapy_rfc9309.testing import Reply

from .browsing import ARGS
from .support import ROOT, need, scrapy_command

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
RULES = "User-agent: *\nDisallow: /cart\nSitemap: /sitemap.xml\n"
CALLBACK = "(^|\n)yield "
SETTINGS = "^(?!(.*\n)?(class [^\n]*Spider|def |yield ))"
PARSE = '    def parse(self, response):\n        yield {"url": response.url}\n'


def examples(language, holding=""):
    return [
        pytest.param(source, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, source in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
        )
        if re.search(holding, source, re.DOTALL)
    ]


@pytest.fixture
def shop(site):
    return site(RULES, {"/": "<a href=/shoes></a><a href=/cart></a>"})


def shell(script):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONPATH": os.getcwd()}
    command = ["sh", "-ec", script]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=90)


def run_script(script):
    """Yield the result of each step. Plain `scrapy` commands are forked, which costs less."""
    if not re.fullmatch(r'(scrapy [-\w ./:=,%"]+(> [\w.]+)?\n)+', script):
        yield shell(script)
        return
    for line in script.splitlines():
        command, _, target = line.partition(" > ")
        done = scrapy_command(".", *shlex.split(command)[1:])
        if target:
            Path(target).write_text(done.stdout)
            done.stdout = ""
        yield done


@pytest.fixture
def run(shop, tmp_path):
    """Run a shell script, or `scrapy` with a list of arguments."""
    shutil.copytree(ROOT / "sample_project", tmp_path, dirs_exist_ok=True)

    def run(command, **files):
        for name, source in files.items():
            Path(f"{name}.py").write_text(source.replace("https://example.com", shop.url("")))
        if isinstance(command, str):
            steps = run_script(command.replace("https://example.com", shop.url("")))
        else:
            steps = [scrapy_command(".", *command)]
        output = ""
        for done in steps:
            assert done.returncode == 0 and "ERROR:" not in done.stderr, done.stdout + done.stderr
            output += done.stdout
        assert "/cart" not in shop.paths
        return output

    return run


@pytest.mark.parametrize("source", examples("pycon"))
def test_sessions(source):
    session = doctest.DocTestParser().get_doctest(source, {}, "example", None, 0)
    assert doctest.DocTestRunner().run(session).failed == 0


@pytest.mark.parametrize("source", examples("python", "\nclass [^\n]*Spider"))
def test_spiders(run, source):
    assert '{"url": ' in run(["runspider", "example.py", "-o", "-:jsonl"], example=source)


@pytest.mark.parametrize("source", examples("python", CALLBACK))
def test_lines_of_a_callback(run, source):
    spider = f"""import scrapy
class Example(scrapy.Spider):
    name = "example"
    async def start(self):\n{indent(source, " " * 8)}{PARSE}"""
    assert '{"url": ' in run(["runspider", "example.py", "-o", "-:jsonl"], example=spider)


@pytest.mark.parametrize("source", examples("python", "^class "))
def test_spider_attributes(run, source):
    spider = f'import scrapy\n{source}    start_urls = ["https://example.com/"]\n{PARSE}'
    assert '{"url": ' in run(["runspider", "example.py", "-o", "-:jsonl"], example=spider)


@pytest.mark.parametrize("source", examples("python", "\ndef test_"))
def test_tests(run, source):
    assert "1 passed" in run("pytest test_example.py", test_example=source)


@pytest.mark.parametrize("source", examples("python", SETTINGS))
def test_settings(run, shop, source, tmp_path, request):
    source = source.replace("/var/lib/crawls", str(tmp_path))
    if "redis://" in source:
        source = re.sub(r'redis://[^"]+', request.getfixturevalue("redis_server").url, source)
    spider = ["site"]
    if "PLAYWRIGHT" in source:
        need("chromium")
        spider = ["rendered", "-s", f"PLAYWRIGHT_LAUNCH_OPTIONS={launch_json(source)}"]
    Path("scrapy.cfg").write_text("[settings]\ndefault = example\n")
    crawl = ["crawl", *spider, "-a", f"url={shop.url()}"]
    run(crawl, example=f"from sample.settings import *\n{source}")
    assert "/" in shop.paths


def test_the_recipe_crawls_again_what_failed(run, shop):
    shop.routes["/shoes"] = [Reply(403), "ok"]
    (recipe,) = (each for each in examples("sh", "urls=failed") if each.id.startswith("recipes"))
    assert run(*recipe.values).startswith("PASSED\n")
    assert [hit.path for hit in shop.pages] == ["/", "/shoes", "/shoes"]


def launch_json(source):
    """Return the example's launch options, kept to loopback."""
    exec(source, settings := {})
    return json.dumps(settings["PLAYWRIGHT_LAUNCH_OPTIONS"] | {"args": ARGS})


@pytest.mark.parametrize("script", examples("sh", "^scrapy "))
def test_commands(run, script):
    run(script)


def test_the_make_targets_and_tests_that_are_named_exist():
    text = "".join(page.read_text() for page in PAGES)
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert set(re.findall(r"`(test_\w+)`", text)) <= set(re.findall(r"def (test_\w+)", tests))
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"[`\n]make ([a-z-]+)", text)) == set(targets)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (path or page.name)).read_text(), re.M)
        slugs = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
        assert not anchor or anchor in slugs
