"""`report --origin`: the chosen origins, and keeping every other host's name out of the report."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ..._base.origins import host_and_port, normal_host, origin_of
from ..._rules.overrides import read_overrides

_NAME = re.compile(r"(\[[\da-fA-F.]*:[\da-fA-F:.]+\]|[\w-]+(?:\.[\w-]+)*)(?::(\d{1,5})\b)?")
_LOOKS_LIKE_A_HOST = re.compile(r"\[.*|\d+(\.\d+){3}|.*\.(xn--[\w-]+|[^\W\d_]{2,})").fullmatch
_FILES = ("robots.txt", "tdmrep.json")
_HIDDEN = "(another host)"


class Selection:
    def __init__(self, wanted: Iterable[str]) -> None:
        """Each is a URL, which stands for its origin, or a host. Raise ValueError if not."""
        self._wanted = {text: _read(text) for text in wanted}
        self._seen: dict[str, bool] = {}
        self._matched: set[str] = set()
        self._ours: dict[str, tuple[str, int]] = {}
        self._other_hosts: set[str] = set()

    def has(self, origin: str) -> bool:
        if origin not in self._seen:
            self._seen[origin] = False
            with suppress(ValueError, KeyError):
                host, port = host_and_port(origin)
                names = origin, host, f"{host}:{port}"
                if matched := {text for text, name in self._wanted.items() if name in names}:
                    self._seen[origin], self._ours[origin] = True, (host, port)
                    self._matched |= matched
                else:
                    self._other_hosts.add(host)
        return self._seen[origin]

    def missing(self) -> list[str]:
        return [text for text in self._wanted if text not in self._matched]

    def own_overrides(self, overrides: Any) -> dict[str, Any]:
        """Return the entries that can apply here, without the keys that name hosts."""
        kept = {}
        for name, entry in overrides.items() if isinstance(overrides, dict) else ():
            with suppress(ValueError, AttributeError):
                (override,) = read_overrides([{"host": entry.get("host", "*")}], name)
                self._other_hosts.add(override.host.removeprefix("*."))
                if any(override.restricts((), origin) for origin in self._ours):
                    kept[name] = {k: v for k, v in entry.items() if k not in ("host", "scope")}
        return kept

    def redact(self, value: Any) -> Any:
        """Replace other hosts' names in all the text of a JSON value."""
        if isinstance(value, dict):
            return {key: self.redact(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.redact(each) for each in value]
        return _NAME.sub(self._replace, value) if isinstance(value, str) else value

    def _replace(self, found: re.Match[str]) -> str:
        host, before = found[1].lower(), found.string[max(found.start() - 3, 0) : found.start()]
        with suppress(ValueError):
            host = normal_host(host)
        if ports := [port for own, port in self._ours.values() if own == host]:
            return found[0] if not found[2] or int(found[2]) in ports else _HIDDEN
        is_file = before.endswith(("/", "*", "/*.")) or host in _FILES
        named = before == "://" or (_LOOKS_LIKE_A_HOST(host) and not is_file)
        return _HIDDEN if named or host in self._other_hosts else found[0]


def _read(text: str) -> str:
    with suppress(ValueError):
        if origin := origin_of(text.strip()):
            return origin
        if "://" not in text and (origin := origin_of(f"http://{text.strip()}")):
            host, port = host_and_port(origin)
            return f"{host}:{port}" if text.strip("/ ").endswith(f":{port}") else host
    raise ValueError(f"--origin is {text!r}; expected one like https://example.com, or a host")
