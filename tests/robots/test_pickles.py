"""Public objects in a JOBDIR. Each release wrote its own sample, so never edit one."""

import pickle
import pickletools
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from scrapy_rfc9309 import Decision, Preference, RobotsDisallowed, Rules
from scrapy_rfc9309.testing import CrawlResult, Hit, Reply

from ..support import ROOT, Probe, crawl

RELEASES = ["0.1.0", "0.2.0", "0.3.0", "0.4.0"]
#: The samples hold these as `few` and `many`, and an empty file as `none`.
FEW = (
    b"User-agent: *\nCrawl-delay: 2\nDisallow: /private\nAllow: /private/open\n"
    b"Disallow: /*.pdf$\nDisallow: /caf\xe9\nDisallow: /Special:\nSitemap: /map.xml\n"
)
MANY = FEW + b"".join(b"Disallow: /*/tag%d/\n" % number for number in range(200))
RESERVED = Preference("ai-train", False, "robots.txt", "Content-Signal: ai-train=no", 2)


def unpack(release):
    shutil.unpack_archive(ROOT / "tests" / "formats" / f"jobdir-1-{release}-objects.zip", "job")
    Path("job/requests.seen").unlink()  # Scrapy's own, and its format differs between versions


def assert_whole(rules):
    lines = {"/private": 3, "/a.pdf": 5, "/caf%E9": 6, "/caf%C3%A9": 6, "/Special%3AX": 7}
    for path, line in lines.items():
        decision = rules.decide(path)
        assert (decision.allowed, decision.line, decision.group) == (False, line, "*")
    assert rules.decide("/private/open").rule == "Allow: /private/open" and rules.decide("/a.pdfx")
    assert (rules.crawl_delay, rules.sitemaps) == (2, ["/map.xml"])


@pytest.mark.parametrize("release", RELEASES)
def test_a_job_that_holds_rules_and_preferences_resumes(site, release):
    proxy = site()

    class Proxied:
        def process_request(self, request):
            request.meta["proxy"] = proxy.url("")

    class Resumed(Probe):
        def parse(self, response, kept):
            self.responses.append(response)

    unpack(release)
    outcome = crawl(spider=Resumed, JOBDIR="job", DOWNLOADER_MIDDLEWARES={Proxied: 50})
    assert sorted(outcome.fetched) == [f"http://shop.example/page/{number}" for number in (0, 1)]
    for kept in (outcome.spider.state["kept"], outcome.responses[0].cb_kwargs["kept"]):
        assert_whole(kept["few"])
        assert_whole(kept["many"])
        assert kept["many"].decide("/a/tag199/").line == 208 and kept["none"].decide("/private")
        assert release == "0.1.0" or kept["usage"] == {"ai-train": RESERVED}


def test_an_old_pickle_opens_in_a_program_that_has_not_imported_the_package():
    unpack("0.2.0")
    program = "import pickle; pickle.load(open('job/spider.state', 'rb'))"
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 0


@pytest.mark.unit
def test_public_objects_pickle_under_their_public_names():
    rules, decision = Rules.parse(MANY, "ExampleBot"), Decision(allowed=False)
    equal = [decision, RESERVED, Reply(), Hit(0, "GET", "/", {}), CrawlResult([], {}, "")]
    pickled = pickle.dumps([rules, RobotsDisallowed("http://h/", "", "", decision), *equal])
    texts = {text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)}
    assert {text for text in texts if "scrapy" in text} == {
        "scrapy_rfc9309",
        "scrapy_rfc9309.exceptions",
        "scrapy_rfc9309.testing",
    }
    rules, error, *rest = pickle.loads(pickled)
    assert_whole(rules)
    assert error.decision == decision and rest == equal
