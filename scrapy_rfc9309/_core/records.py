"""The lines of a robots.txt, in the forms that people save and type."""

from __future__ import annotations

import codecs
import re

OTHER, DISALLOW, ALLOW, AGENT, SITEMAP, CRAWL_DELAY, REQUEST_RATE, VISIT_TIME = range(8)

_SPELLINGS = {
    DISALLOW: "disallow disallowed dissallow dissalow disalow diasllow disallaw dis-allow",
    ALLOW: "allow alow",
    AGENT: "user-agent user-agents",
    SITEMAP: "sitemap sitemaps site-map",
    CRAWL_DELAY: "crawl-delay",
    REQUEST_RATE: "request-rate",
    VISIT_TIME: "visit-time",
}
_KINDS = {
    name.replace("-", joint).encode(): kind
    for kind, names in _SPELLINGS.items()
    for name in names.split()
    for joint in ("-", "_", " ", "")
}
#: The usual spellings of each field name, which need no `read_record`.
USUAL_NAMES = {
    spell(name): kind for name, kind in _KINDS.items() for spell in (bytes.title, bytes.capitalize)
} | _KINDS

_NO_BREAK_SPACE = b"\xc2\xa0"
_WITHOUT_COLON = re.compile(rb"(%s)(?:\s+(\S+))?" % b"|".join(_KINDS), re.IGNORECASE).fullmatch
_WIDE_ENCODINGS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


def to_utf8(body: bytes) -> bytes:
    """Drop a byte order mark and narrow UTF-16 or UTF-32. Other octets stay as they are."""
    if body[:1] == b"\xef":
        return body.removeprefix(b"\xef").removeprefix(b"\xbb").removeprefix(b"\xbf")
    if 0 not in body[:16]:
        return body
    for marks, encoding in _WIDE_ENCODINGS:
        if body.startswith(marks):
            return body.decode(encoding, "replace").encode()
    even, odd = body[0:8:2], body[1:8:2]
    if all(even) and not any(odd):
        return body.decode("utf-16-le", "replace").encode()
    if all(odd) and not any(even):
        return body.decode("utf-16-be", "replace").encode()
    return body


def within_limit(body: bytes, limit: int) -> bytes:
    """Keep the lines that fit whole: half of `Allow: /public` would open too much."""
    if len(body) <= limit:
        return body
    text = to_utf8(body[: limit + 1])
    return text[: max(text.rfind(b"\n"), text.rfind(b"\r")) + 1]


def read_record(line: bytes) -> tuple[int, bytes]:
    """Return the kind and value of any line."""
    line = line.partition(b"#")[0]
    name, colon, value = line.partition(b":")
    kind = _KINDS.get(b" ".join(name.replace(_NO_BREAK_SPACE, b" ").lower().split()))
    if kind and colon:
        return kind, clean_value(value)
    # One word at most, so that a sentence which starts with "User agent" opens no group.
    found = _WITHOUT_COLON(line.replace(_NO_BREAK_SPACE, b" ").strip())
    return (_KINDS[found[1].lower()], found[2] or b"") if found else (OTHER, b"")


def clean_value(value: bytes) -> bytes:
    value = value.partition(b"#")[0].strip()
    if value.isascii():
        return value
    return value.decode(errors="surrogateescape").strip("\xa0 \t").encode(errors="surrogateescape")


def as_text(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("latin-1")
