"""The lines of a robots.txt, in the forms that people save and type."""

from __future__ import annotations

import codecs
import html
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

#: Whitespace and control characters, such as the Ctrl-Z that ends a DOS file.
BLANKS = bytes([*range(33), 127])
# Lines are decoded with surrogateescape, so U+DCA0 is the no-break space of Latin-1.
_SPACES = "\xa0\udca0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_ZERO_WIDTH = "\xad\u200b\u200e\u200f\u202a\u202c\u2060\ufeff"
_INVISIBLE = BLANKS.decode() + _SPACES + _ZERO_WIDTH
_REPLACE_SPACES = re.compile(f"[{_SPACES}]").sub
_REPLACE_ZERO_WIDTH = re.compile(f"[{_ZERO_WIDTH}]").sub

_RENDERED = re.compile(
    rb"\s*(?:<!doctype[^<>]*>\s*)?(?:<html[^<>]*>\s*)?"
    rb"(?:<head[^<>]*>.{0,4096}?</head>\s*)?(?:<body[^<>]*>(?:\s*<pre[^<>]*>)?|<pre[^<>]*>)"
    rb"([^<]*)",
    re.IGNORECASE | re.DOTALL,
).match
_REPLACE_MARKUP = re.compile(rb"<(?:script|style)[^<>]*>[^<]*|<[^<>]*>", re.IGNORECASE).sub
_REPLACE_ENTITIES = re.compile(rb"&(?:amp|lt|gt|nbsp|quot|apos|#\d{1,7}|#x[0-9A-Fa-f]{1,6});").sub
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


def unwrap_rendered(body: bytes) -> bytes:
    """Return the text file that a browser wrapped in an HTML page, or else `body` itself."""
    found = _RENDERED(body)
    if not found or not found[1].strip() or _REPLACE_MARKUP(b"", body[found.end() :]).strip():
        return body
    return _REPLACE_ENTITIES(lambda entity: html.unescape(entity[0].decode()).encode(), found[1])


def split_record(line: bytes) -> tuple[bytes, bytes]:
    """Return a line's field name in lower case, and its value."""
    name, _, value = line.partition(b"#")[0].partition(b":")
    return b" ".join(visible(name).lower().split()), clean_value(value)


def read_record(line: bytes) -> tuple[int, bytes]:
    """Return the kind and value of any line."""
    line = line.partition(b"#")[0]
    name, colon, value = line.partition(b":")
    kind = _KINDS.get(b" ".join(visible(name).lower().split()))
    if kind in (ALLOW, DISALLOW) and line.startswith(codecs.BOM_UTF8):
        # The mark starts an appended file, in which this rule is outside any group.
        return OTHER, b""
    if kind and colon:
        return kind, clean_value(value)
    # One word at most, so that a sentence which starts with "User agent" opens no group.
    found = _WITHOUT_COLON(visible(line))
    return (_KINDS[found[1].lower()], found[2] or b"") if found else (OTHER, b"")


def clean_value(value: bytes) -> bytes:
    """Drop the comment, and what cannot be seen at either end."""
    value = value.partition(b"#")[0].strip(BLANKS)
    if value.isascii():
        return value
    return value.decode(errors="surrogateescape").strip(_INVISIBLE).encode(errors="surrogateescape")


def without_zero_width(text: str) -> str:
    return _REPLACE_ZERO_WIDTH("", text)


def visible(octets: bytes) -> bytes:
    """Return what an editor shows: every space plain, and nothing that has no width."""
    if not octets.isascii():
        text = _REPLACE_SPACES(" ", without_zero_width(octets.decode(errors="surrogateescape")))
        octets = text.encode(errors="surrogateescape")
    return octets.strip(BLANKS)


def as_text(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("latin-1")
