"""Undoing a Content-Encoding without ever holding much more than a limit."""

from __future__ import annotations

import sys
import zlib

_GZIP_MAGIC = b"\x1f\x8b"


def inflate(body: bytes, content_encoding: str, limit: int) -> bytes:
    """Return the decoded body, or at least `limit` bytes of it. Raise ValueError if it is bad."""
    names = [name.strip() for name in content_encoding.lower().split(",")]
    # Like Scrapy, ignore what misconfigured servers put here, such as "utf-8" or "aws-chunked".
    names = [name for name in names if name in _DECODERS]
    if not names and body.startswith(_GZIP_MAGIC):
        names = ["gzip"]
    for name in reversed(names):
        try:
            body, finished = _DECODERS[name](body, limit) if body else (body, True)
        except Exception as error:  # each library has its own
            raise ValueError(f"bad {name} data ({error})") from None
        if not finished and len(body) < limit:
            raise ValueError(f"the {name} data is cut short")
    return body


def _gzip(data: bytes, limit: int) -> tuple[bytes, bool]:
    output = bytearray()
    while True:
        member = zlib.decompressobj(zlib.MAX_WBITS | 16)
        output += member.decompress(data, limit - len(output))
        data = member.unused_data
        if len(output) >= limit or not data.startswith(_GZIP_MAGIC):
            return bytes(output), member.eof


def _deflate(data: bytes, limit: int) -> tuple[bytes, bool]:
    wrapped = data[0] & 0x0F == 8 and int.from_bytes(data[:2], "big") % 31 == 0
    stream = zlib.decompressobj(zlib.MAX_WBITS if wrapped else -zlib.MAX_WBITS)
    return stream.decompress(data, limit), stream.eof


# We ask for neither of these two, so a missing library only makes the body undecodable.
def _brotli(data: bytes, limit: int) -> tuple[bytes, bool]:
    import brotli

    stream = brotli.Decompressor()
    return stream.process(data, output_buffer_limit=limit), stream.is_finished()


def _zstd(data: bytes, limit: int) -> tuple[bytes, bool]:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    stream = zstd.ZstdDecompressor()
    return stream.decompress(data, limit), stream.eof and not stream.unused_data


_DECODERS = {"gzip": _gzip, "x-gzip": _gzip, "deflate": _deflate, "br": _brotli, "zstd": _zstd}
