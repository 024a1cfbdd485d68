"""A project's own exceptions to what sites say, and the checks that they must pass."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from .._base.masking import masked
from .._base.origins import host_and_port, normal_host, without_www
from .._base.text import did_you_mean
from .agents import Agent, is_token, key_of, keys_of
from .escapes import targets_of
from .extensions import FOREVER
from .parser import Decision
from .patterns import Patterns
from .usage import read_purposes

_T = TypeVar("_T")
_KEYS = [
    *("agent", "host", "allow", "disallow", "crawl_delay", "min_delay", "on_status", "scope"),
    *("purposes", "reason"),
]
# Any non-ASCII character may be part of a name: IDNA decides.
_LABEL = r"(?:[A-Za-z0-9_-]|[^\x00-\x7f])+"
_HOST = re.compile(
    rf"(?:\*|(\*\.)?({_LABEL}(?:\.{_LABEL})*\.?)|(\[[0-9A-Fa-f:.]+\]))(?::([0-9]{{1,5}}))?"
).fullmatch
_STATUS = re.compile(r"[2-5](?:\d\d|xx)", re.ASCII).fullmatch


@dataclass(frozen=True)
class Override:
    name: str
    entry: Mapping[str, Any]  # as the user wrote it
    agent: str | None
    host: str
    port: int | None
    patterns: Patterns | None
    crawl_delay: float | None
    min_delay: float | None
    on_status: Mapping[str, bool]
    reason: str | None
    #: The name under which the selected origins share one rate limit.
    scope: str | None = None
    #: The purposes whose reservations the entry lifts.
    purposes: tuple[str, ...] = ()
    #: Its `allow` patterns only make exceptions to its own `disallow`.
    only_restricts: bool = False

    def selects(self, agent: Agent, origin: str) -> bool:
        if self.agent and self.agent not in keys_of(agent):
            return False
        host, port = host_and_port(origin)
        if self.port not in (None, port):
            return False
        host = host.removesuffix(".")
        return host.endswith(self.host[1:]) if self.host.startswith("*") else host == self.host

    def restricts(self, agent: Agent, origin: str) -> bool:
        """Like `selects`, but a host and its `www.` form count as one host."""
        bare = without_www(self.host)
        if self.host.startswith("*") or bare not in origin:
            return self.selects(agent, origin)
        forms = (replace(self, host=host) for host in (bare, f"www.{bare}"))
        return any(form.selects(agent, origin) for form in forms)

    def decide(self, target: str) -> Decision | None:
        number = self.patterns.match(target) if self.patterns else -1
        if self.patterns is None or number < 0:
            return None
        allowed, rule, _ = self.patterns.describe(number)
        if allowed and self.only_restricts:
            return None
        return Decision(allowed=allowed, rule=rule, override=self.name, reason=self.reason)

    def lift(self, purpose: str, target: str) -> Decision | None:
        """Return the entry's leave to use a target. Without `allow`, it covers the whole host."""
        if purpose not in self.purposes:
            return None
        decision = self.decide(target)
        if decision is None and not self.entry.get("allow"):
            return Decision(allowed=True, override=self.name, reason=self.reason)
        return decision or None

    def decide_status(self, status: int) -> Decision | None:
        allowed = self.on_status.get(str(status), self.on_status.get(f"{status // 100}xx"))
        if allowed is None:
            return None
        rule = f"on_status {status}: {'allow' if allowed else 'disallow'}"
        return Decision(allowed=allowed, rule=rule, override=self.name, reason=self.reason)


def overrides_at(overrides: list[Override], agent: Agent, origin: str) -> list[Override]:
    """Return the entries that select an origin, and what restricts its other `www.` form."""
    found: list[Override] = []
    for entry in overrides:
        if entry.selects(agent, origin):
            found.append(entry)
        elif entry.restricts(agent, origin):
            # The last `min_delay` counts, and this one must not lower an earlier one.
            earlier = [each.min_delay for each in found if each.min_delay is not None][-1:]
            restriction = replace(
                entry,
                only_restricts=True,
                crawl_delay=None,
                min_delay=max([entry.min_delay, *earlier]) if entry.min_delay else None,
                on_status={status: False for status, ok in entry.on_status.items() if not ok},
                scope=None,
                purposes=(),
            )
            found.append(restriction)
    return found


def override_decisions(overrides: list[Override], url: str) -> list[tuple[str, Decision | None]]:
    """Pair each form of `url` with the verdict of the last entry that has a pattern for it."""
    pairs = []
    for target in targets_of(url):
        found = (override.decide(target) for override in reversed(overrides))
        pairs.append((target, next((each for each in found if each is not None), None)))
    return pairs


def own_disallow(overrides: list[Override], url: str) -> Decision | None:
    """Return the project's own disallow that forbids `url`, whatever robots.txt says."""
    found = (decision for _, decision in override_decisions(overrides, url)) if overrides else ()
    return next((each for each in found if each is not None and not each.allowed), None)


def read_overrides(value: object, source: str) -> list[Override]:
    return read_entries(value, source, _KEYS, read_override)


def read_entries(
    value: object, source: str, keys: list[str], read: Callable[[str, Mapping[str, Any]], _T]
) -> list[_T]:
    """Read a list of entries, or its JSON. Raise ValueError, naming the entry, if one is bad."""
    if isinstance(value, str):
        try:
            value = json.loads(value.strip() or "[]")
        except (ValueError, RecursionError) as error:
            problem = f"{source} is {value!r}; expected a JSON list ({error})"
            raise ValueError(masked(problem)) from None
    if value is None:
        return []
    if not isinstance(value, (list, tuple)):
        raise ValueError(masked(f"{source} is {value!r}; expected a list of dicts"))
    entries = []
    for index, entry in enumerate(value):
        name = f"{source}[{index}]"
        try:
            if not isinstance(entry, Mapping):
                raise ValueError("expected a dict")
            for key in entry:
                if key not in keys:
                    raise ValueError(f"unknown key {key!r}; {did_you_mean(key, keys)}")
            entries.append(read(name, entry))
        except ValueError as error:
            raise ValueError(masked(f"{name}, {entry!r}: {error}")) from None
    return entries


def read_override(name: str, entry: Mapping[str, Any]) -> Override:
    agent, reason = entry.get("agent"), entry.get("reason")
    if agent is not None and not is_token(agent):
        raise ValueError("'agent' must be a product token, such as 'ExampleBot'")
    if reason is not None and not isinstance(reason, str):
        raise ValueError("'reason' must be a string")
    scope = entry.get("scope")
    if scope is not None and not (isinstance(scope, str) and scope.split() == [scope]):
        raise ValueError("'scope' must be a name without whitespace, such as 'example-api'")
    host, port = _read_host(entry.get("host", "*"))
    allow, disallow = _read_patterns(entry, "allow"), _read_patterns(entry, "disallow")
    crawl_delay, on_status = _read_seconds(entry, "crawl_delay"), _read_statuses(entry)
    purposes = read_purposes(entry.get("purposes"), "'purposes'")
    loosens = {
        "purposes": bool(purposes),
        "allow": bool(allow),
        "crawl_delay": crawl_delay is not None,
        "on_status": any(on_status.values()),
    }
    for key, looser in loosens.items():
        if looser and not (reason and reason.strip()):
            raise ValueError(f"{key!r} can loosen what a site asks, so the entry needs a 'reason'")
    rules = [(each, True, 0) for each in allow] + [(each, False, 0) for each in disallow]
    return Override(
        name=name,
        entry=dict(entry),
        agent=key_of(agent) if agent else None,
        host=host,
        port=port,
        patterns=Patterns(rules) if rules else None,
        crawl_delay=crawl_delay,
        min_delay=_read_seconds(entry, "min_delay"),
        on_status=on_status,
        reason=reason,
        scope=scope,
        purposes=purposes,
    )


def _read_host(value: object) -> tuple[str, int | None]:
    found = _HOST(value) if isinstance(value, str) else None
    if not found:
        raise ValueError("'host' must look like 'example.com', '*.example.com' or 'example.com:81'")
    subdomains, name, address, port = found.groups("")
    host = subdomains + normal_host(name or address or "*").removesuffix(".")
    return host, int(port) if port else None


def _read_patterns(entry: Mapping[str, Any], key: str) -> list[bytes]:
    patterns = entry.get(key, [])
    if not isinstance(patterns, (list, tuple)) or not all(
        isinstance(each, str) and each.startswith(("/", "*")) for each in patterns
    ):
        raise ValueError(f"{key!r} must be a list of patterns that start with '/' or '*'")
    return [each.encode() for each in patterns]


def _read_seconds(entry: Mapping[str, Any], key: str) -> float | None:
    value = entry.get(key)
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 <= value <= FOREVER:
        raise ValueError(f"{key!r} must be a number of seconds, 0 or more")
    return float(value)


def _read_statuses(entry: Mapping[str, Any]) -> dict[str, bool]:
    verdicts = entry.get("on_status", {})
    if not isinstance(verdicts, Mapping) or not all(
        _STATUS(str(status)) and verdict in ("allow", "disallow")
        for status, verdict in verdicts.items()
    ):
        raise ValueError("'on_status' must map statuses (403, '4xx') to 'allow' or 'disallow'")
    return {str(status): verdict == "allow" for status, verdict in verdicts.items()}
