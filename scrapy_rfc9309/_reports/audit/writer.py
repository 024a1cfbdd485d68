"""Writing the audit log."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import re
import secrets
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from ..._base.masking import masked_data, may_hold_secret
from . import FORMAT

_PLACEHOLDER = re.compile(r"%\((\w*)\)(s?)")
_BODIES_REMEMBERED = 100_000
_encode = json.JSONEncoder(separators=(",", ":"), default=str).encode


class AuditError(Exception):
    """The audit log cannot be written or read."""


def audit_path(template: str, spider: object, now: float) -> Path:
    """Fill in `%(time)s` and the spider's attributes, as Scrapy does for feeds."""
    moment = datetime.fromtimestamp(now, timezone.utc).replace(microsecond=0)

    def fill(found: re.Match[str]) -> str:
        if found[0] == "%(time)s":
            return moment.isoformat().replace(":", "-")
        if not found[2] or not hasattr(spider, found[1]):
            raise ValueError(
                f"RFC9309_AUDIT_LOG is {template!r}; expected %(time)s, %(name)s or another "
                f"attribute of the spider in place of {found[0]}"
            )
        return str(getattr(spider, found[1]))

    if "://" in template:
        raise ValueError("RFC9309_AUDIT_LOG is a URL; expected the path of a local file")
    return Path(_PLACEHOLDER.sub(fill, template))


class AuditLog:
    """Appends each record in one write, so a kill loses none and workers can share a file."""

    def __init__(self, path: Path, now: float, **start: Any) -> None:
        self.path = path
        self._run = secrets.token_hex(4)
        self._bodies: set[str] = set()
        try:
            self._file = path.open("a+b", buffering=0)
            if path.is_file() and path.stat().st_size:
                self._file.seek(-1, os.SEEK_END)
                if self._file.read(1) != b"\n":  # an earlier run was cut short
                    self._file.write(b"\n")
        except OSError as error:
            raise self._error(error) from None
        self.write("start", now, format=FORMAT, **start)

    def write(self, kind: str, now: float, **fields: Any) -> None:
        record = {"type": kind, "run": self._run, "time": round(now, 4)}
        record.update((name, value) for name, value in fields.items() if value is not None)
        text = _encode(record)
        if kind != "body" and may_hold_secret(text):  # a body is public, and must match its hash
            text = _encode(masked_data(record))
        line = text.encode() + b"\n"
        try:
            while line:
                line = line[self._file.write(line) :]
        except OSError as error:
            self._file.close()
            raise self._error(error) from None

    def write_body(self, body: bytes, now: float) -> str:
        """Record a robots.txt unless this run already has, and return its hash."""
        digest = hashlib.sha256(body).hexdigest()
        if digest not in self._bodies:
            try:
                self.write("body", now, sha256=digest, text=body.decode())
            except UnicodeDecodeError:
                self.write("body", now, sha256=digest, base64=base64.b64encode(body).decode())
        if len(self._bodies) >= _BODIES_REMEMBERED:
            self._bodies.clear()
        self._bodies.add(digest)
        return digest

    def close(self) -> None:
        self._file.close()

    def _error(self, error: OSError) -> AuditError:
        return AuditError(
            f"The audit log {self.path} (RFC9309_AUDIT_LOG) cannot be written: "
            f"{error.strerror or error}"
        )
