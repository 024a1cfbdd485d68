"""One spelling for URLs and patterns, so that they compare as plain strings (RFC 9309 §2.2.2)."""

from __future__ import annotations

import re
import string

_UNRESERVED = frozenset((string.ascii_letters + string.digits + "-._~").encode())
# Every reserved character equals its escape, except "/" in a path. These are spelt bare, and the
# others as escapes.
_BARE = _UNRESERVED | frozenset(b"?:@!&()+,;=")
VERBATIM = r"A-Za-z0-9\-._~/?:@!&()+,;="
# The escape of a non-ASCII octet is left alone if it is in upper case already.
_RESPELL = re.compile(
    rf"[^{VERBATIM}](?:(?<=%)(?![89A-F][0-9A-F])(?:[0-9A-Fa-f]{{2}})?|(?<!%))".encode()
).sub
_IS_VERBATIM = re.compile(rf"[{VERBATIM}]*").fullmatch
_RESERVED_ESCAPES = re.compile("%(2[1689BC]|3[ABDF]|40)").sub
_OPEN_ESCAPE = re.compile(rb"%[0-9A-Fa-f]?\Z").search
_PATH_AND_QUERY = re.compile(r"(?:[A-Za-z][A-Za-z0-9+.-]*://[^/?#]*)?([^#]*)").match

# What aiohttp leaves unescaped, and also unescapes. It leaves the delimiters as it finds them.
_BARE_IN_PATH = _UNRESERVED | frozenset(b"!$'()*,:@&=;")
_BARE_IN_QUERY = _UNRESERVED | frozenset(b"!$'()*,:@/?")
_REQUOTE = re.compile(rb"%[0-9A-Fa-f]{2}|[^A-Za-z0-9\-._~!$'()*,:@&=;/?+]").sub


class Decoded(str):
    """A target in which the escape of a reserved character was decoded."""

    __slots__ = ("escaped",)
    #: The target with those escapes, for a pattern such as `/*%` that asks for any escape.
    escaped: str


def _spell(found: re.Match[bytes], bare: frozenset[int] = _BARE) -> bytes:
    written = found[0]
    octet = int(written[1:], 16) if len(written) == 3 else written[0]
    return bytes([octet]) if octet in bare else b"%%%02X" % octet


def _keeping_reserved(found: re.Match[bytes]) -> bytes:
    return _spell(found, _UNRESERVED)


def as_in_path(octets: bytes) -> str:
    return _RESPELL(_spell, octets).decode()


def as_in_query(spelt: str) -> str:
    """In a query, "/" equals its escape too (Figure 4)."""
    return spelt.replace("%2F", "/")


def respell_query(spelt: str) -> str:
    path, mark, query = spelt.partition("?")
    return path + mark + as_in_query(query)


def pattern_piece(octets: bytes) -> str:
    """Spell a stretch between wildcards. A last, unfinished escape matches any that starts so."""
    unfinished = _OPEN_ESCAPE(octets)
    if unfinished:
        return as_in_path(octets[: unfinished.start()]) + unfinished[0].decode().upper()
    return as_in_path(octets)


def targets_of(url: str) -> list[str]:
    """Return the path and query as written and, if that differs, with dot segments resolved."""
    found = _PATH_AND_QUERY(url.strip())
    assert found
    target = found[1] if found[1].startswith("/") else "/" + found[1]
    if not _IS_VERBATIM(target):
        target = _RESPELL(_keeping_reserved, target.encode(errors="surrogatepass")).decode()
    targets = [target]
    if "/." in target:
        path, mark, query = target.partition("?")
        if (resolved := _resolve_dots(path)) != path:
            targets.append(resolved + mark + query)
    return [*map(_decoded, targets)] if "%" in target else targets


def _decoded(escaped: str) -> str:
    target = _RESERVED_ESCAPES(_character, escaped)
    if target == escaped:
        return respell_query(target)
    decoded = Decoded(respell_query(target))
    decoded.escaped = respell_query(escaped)
    return decoded


def _character(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16))


def requoted(url: str) -> str:
    """Return `url` as aiohttp sends it, with needless escapes and dot segments resolved."""
    found = _PATH_AND_QUERY(url)
    assert found
    path, _, query = found[1].partition("?")
    path = _requote(path, _BARE_IN_PATH)
    if path.startswith("/") and "/." in path:
        path = _resolve_dots(path)
    target = f"{path}?{_requote(query.replace(' ', '+'), _BARE_IN_QUERY)}" if query else path
    return url if target == found[1] else url[: found.start(1)] + target + url[found.end(1) :]


def _requote(text: str, bare: frozenset[int]) -> str:
    return _REQUOTE(lambda found: _spell(found, bare), text.encode(errors="ignore")).decode()


def _resolve_dots(path: str) -> str:
    segments = path.split("/")[1:]
    kept: list[str] = []
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments[-1] in (".", ".."):
        kept.append("")
    return "/" + "/".join(kept)
