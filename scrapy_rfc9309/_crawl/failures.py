"""Telling a network error that may pass from one that is not worth waiting for."""

from __future__ import annotations

import socket
import ssl
from collections.abc import Iterator

from OpenSSL import SSL
from twisted.internet import error as twisted

from .._core.status import FetchError
from .._core.text import printable, without_passwords

# Scrapy's own classes are matched by name, because older releases lack them.
_HOPELESS: tuple[tuple[str, tuple[type[BaseException], ...], str], ...] = (
    ("TLS failed", (SSL.Error, ssl.SSLError), "VerificationError"),
    (
        "the name does not resolve",
        (twisted.DNSLookupError, socket.gaierror),
        "CannotResolveHostError",
    ),
    ("the connection was refused", (twisted.ConnectionRefusedError, ConnectionRefusedError), ""),
    ("the URL is unusable", (UnicodeError,), "UnsupportedURLSchemeError"),
)


def failure_from(error: Exception) -> FetchError:
    chain = list(_causes(error, 8))
    for words, classes, name in _HOPELESS:
        if any(isinstance(each, classes) or type(each).__name__ == name for each in chain):
            return FetchError(f"could not be fetched: {words}", permanent=True)
    detail = printable(without_passwords(f"{type(error).__name__}: {error}"), 200).rstrip(": .")
    return FetchError(f"could not be fetched ({detail})", permanent="invalid hostname" in detail)


def _causes(error: BaseException, depth: int) -> Iterator[BaseException]:
    yield error
    wrapped = [getattr(reason, "value", None) for reason in getattr(error, "reasons", ())]
    for cause in (error.__cause__, *wrapped):
        if depth and isinstance(cause, BaseException):
            yield from _causes(cause, depth - 1)
