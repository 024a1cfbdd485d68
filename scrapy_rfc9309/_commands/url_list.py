"""The URLs that `check` is given, as people type them and as spreadsheets save them."""

from __future__ import annotations

import re
from itertools import islice

from scrapy import Request
from scrapy.exceptions import UsageError
from w3lib.encoding import html_to_unicode

from .._base.origins import origin_of
from .._rules.records import without_zero_width

_QUOTED = re.compile(r'"([^"]*)"(\s*[\t,;|#].*)?').fullmatch
_UNQUOTED = re.compile(r"([^\t]*?)(\t.*|(?<!\s)\s+#.*)?").fullmatch
_SEPARATORS = re.compile(r"[,;|]")
_SPACES = re.compile(r"\s")
_AUTHORITY = re.compile(r"[^/]*//[^/?#]*").match
_AFTER_THE_HOST = re.compile(r"[^/]*//[^/?#]*[,;|\s][^/?#@]*(?:[/?#]|\Z)").match
_SECOND_URL = re.compile(r"[^?#]*[,;|]https?://").match
_MOST_CUTS = 20
HOW_TO_QUOTE = "Put the URL alone in double quotes, or a tab before what follows it"

#: Each URL, with what the URL would be if a separator in it began a column or a note.
Urls = list[tuple[str, list[str]]]


def read_arguments(arguments: list[str]) -> Urls:
    # In an ASCII locale, Python leaves the octets of UTF-8 undecoded.
    text = "\n".join(arguments).encode(errors="surrogateescape").decode(errors="replace")
    return _read_lines(text, listed=False)


def read_list(data: bytes) -> Urls:
    return _read_lines(html_to_unicode("charset=utf-8", data)[1], listed=True)


def _read_lines(text: str, *, listed: bool) -> Urls:
    urls = []
    for number, written in enumerate(text.splitlines(), 1):
        line = without_zero_width(written).strip()
        if line.strip(',;" \t') and not line.startswith(("#", '"#')):
            try:
                urls.append(_read_line(line, listed))
            except ValueError as error:
                where = f"line {number}: " if listed else ""
                raise UsageError(f"{where}{line!r} {error}") from None
    return urls


def _read_line(line: str, listed: bool) -> tuple[str, list[str]]:
    if "\ufffd" in line or "\0" in line:
        raise ValueError("is not UTF-8; save the list of URLs as UTF-8")
    quoted = _QUOTED(line)
    found = quoted or _UNQUOTED(line)
    assert found
    url, rest = found[1].strip(), found[2] or ""
    # A tab shows that the list has no other separator.
    unclear = not quoted and not rest.startswith("\t")
    if "//" in url and (
        "://" in rest.partition("#")[0] or (listed and unclear and _SECOND_URL(url))
    ):
        raise ValueError("has more than one URL; give one a line")
    if _AFTER_THE_HOST(url) or (listed and not quoted and "//" in url and _SPACES.search(url)):
        raise ValueError(f"may have a note or a column after the URL. {HOW_TO_QUOTE}")
    try:
        if origin_of(Request(url).url) is None:
            raise ValueError("its scheme has no robots.txt")
    except ValueError as error:
        raise ValueError(f"is not a URL like https://example.com/page: {error}") from None
    authority = _AUTHORITY(url)
    cuts = (_SEPARATORS if listed else _SPACES).finditer(url, authority.end() if authority else 0)
    return url, [url[: cut.start()] for cut in islice(cuts, _MOST_CUTS if unclear else 0)]
