"""The settings, read and checked once."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from math import isfinite
from typing import Any

from scrapy.settings import BaseSettings

from ._base.text import did_you_mean
from ._rules.agents import Agent, read_agent
from ._rules.extensions import FOREVER
from ._rules.overrides import Override, read_overrides
from ._rules.usage import read_purposes
from ._stores.project import Folders, project_file

#: Each number's default, least value, and what it must be.
_NUMBERS = {
    "RFC9309_CACHE_TTL": (86400, 0, "seconds, 0 or more"),
    "RFC9309_UNREACHABLE_TTL": (300, 0.001, "seconds, more than 0"),
    "RFC9309_UNREACHABLE_WAIT": (600, 0, "seconds, 0 or more"),
    "RFC9309_MAX_SIZE": (512000, 512000, "a whole number, 512000 or more (RFC 9309 §2.5)"),
    "RFC9309_MAX_PAUSE": (3600, 0, "seconds, 0 or more"),
    "RFC9309_MAX_REFUSALS": (10, 0, "a whole number, 0 or more"),
}
_NAMES = [
    *_NUMBERS,
    "RFC9309_STORE",
    "RFC9309_OVERRIDES",
    "RFC9309_PAGE_DIRECTIVES",
    "RFC9309_AUDIT_LOG",
    "RFC9309_BROWSER_RELAY",
    "RFC9309_FETCH_META",
    "RFC9309_LIMITS",
    "RFC9309_MODE",
    "RFC9309_PURPOSE",
    "RFC9309_QUOTA_HEADERS",
    "RFC9309_SCOPE",
]


@dataclass(frozen=True)
class Config:
    #: False in observe mode.
    enforcing: bool
    obey: bool
    agent: Agent | None
    parser: Any  # the project's ROBOTSTXT_PARSER, not yet imported
    default_headers: dict[str, Any]
    retry_enabled: bool
    retries: int
    retry_statuses: frozenset[int]
    #: Only the HTTP cache answers requests.
    offline: bool
    cache_ttl: float
    unreachable_ttl: float
    unreachable_wait: float
    max_size: int
    max_pause: float
    max_refusals: int
    #: A URL, or else the folders that keep files beside the project's store.
    store: str | Folders
    overrides: list[Override]
    page_directives: frozenset[str]
    audit_log: str | None
    browser_relay: bool
    fetch_meta: dict[str, Any]
    limits: object  # as given; they are read together with the spider's
    purposes: tuple[str, ...]
    quota_headers: bool
    scope: str
    #: Somebody is waiting at `scrapy shell`, `fetch` or `parse`.
    by_hand: bool = False


def read_config(settings: BaseSettings) -> Config:
    """Raise ValueError with the name, the value and what is accepted, if a setting is bad."""
    for name in settings:
        if isinstance(name, str) and name.upper().startswith("RFC9309_") and name not in _NAMES:
            raise ValueError(f"Unknown setting {name}; {did_you_mean(name.upper(), _NAMES)}")
    agent = settings["ROBOTSTXT_USER_AGENT"]
    own_parser = settings.getpriority("ROBOTSTXT_PARSER")
    enforcing = _choice(settings, "RFC9309_MODE", "enforce", "observe") == "enforce"
    retry_enabled = _flag(settings, "RETRY_ENABLED")
    store = _text(settings, "RFC9309_STORE", "a URL") or _folders(settings)
    return Config(
        enforcing=enforcing,
        obey=_flag(settings, "ROBOTSTXT_OBEY") or not enforcing,
        agent=read_agent(agent, "ROBOTSTXT_USER_AGENT", or_header=True) if agent else None,
        parser=settings["ROBOTSTXT_PARSER"] if own_parser else None,
        default_headers=settings.getdict("DEFAULT_REQUEST_HEADERS"),
        retry_enabled=retry_enabled,
        retries=max(settings.getint("RETRY_TIMES"), 0) if retry_enabled and enforcing else 0,
        retry_statuses=frozenset(map(int, settings.getlist("RETRY_HTTP_CODES"))),
        offline=all(map(settings.getbool, ("HTTPCACHE_ENABLED", "HTTPCACHE_IGNORE_MISSING"))),
        cache_ttl=_number(settings, "RFC9309_CACHE_TTL"),
        unreachable_ttl=_number(settings, "RFC9309_UNREACHABLE_TTL"),
        unreachable_wait=_number(settings, "RFC9309_UNREACHABLE_WAIT"),
        max_size=int(_number(settings, "RFC9309_MAX_SIZE", whole=True)),
        max_pause=_number(settings, "RFC9309_MAX_PAUSE"),
        max_refusals=int(_number(settings, "RFC9309_MAX_REFUSALS", whole=True)),
        store=store if enforcing else "memory://",  # a trial must not pause other crawls
        overrides=read_overrides(settings["RFC9309_OVERRIDES"], "RFC9309_OVERRIDES"),
        page_directives=_directives(settings["RFC9309_PAGE_DIRECTIVES"]),
        audit_log=_text(settings, "RFC9309_AUDIT_LOG", "a path"),
        browser_relay=_flag(settings, "RFC9309_BROWSER_RELAY", True),
        fetch_meta=_meta(settings, "RFC9309_FETCH_META"),
        limits=settings["RFC9309_LIMITS"],
        purposes=read_purposes(settings["RFC9309_PURPOSE"], "RFC9309_PURPOSE"),
        quota_headers=_flag(settings, "RFC9309_QUOTA_HEADERS", True),
        scope=_choice(settings, "RFC9309_SCOPE", "origin", "host", "domain"),
    )


def store_url(settings: BaseSettings) -> str:
    """Return the store that the project's crawls share. Raise StoreError if it can have none."""
    return _text(settings, "RFC9309_STORE", "a URL") or f"sqlite:///{project_file()}"


def is_observing(settings: BaseSettings) -> bool:
    return str(settings["RFC9309_MODE"]).strip().lower() == "observe"


def _choice(settings: BaseSettings, name: str, *choices: str) -> str:
    given = settings.get(name, choices[0])
    if (chosen := str(given).strip().lower()) not in choices:
        raise ValueError(f"{name} is {given!r}; {did_you_mean(given, list(choices))}")
    return chosen


def _meta(settings: BaseSettings, name: str) -> dict[str, Any]:
    try:
        meta = settings.getdict(name)
    except (TypeError, ValueError):
        meta = None
    if meta is None or not all(isinstance(key, str) for key in meta):
        # It is not shown, because it may hold a password.
        raise ValueError(f"{name} is not a dict of meta keys, or its JSON")
    return meta


def _flag(settings: BaseSettings, name: str, default: bool = False) -> bool:
    try:
        return settings.getbool(name, default)
    except (TypeError, ValueError):
        raise ValueError(f"{name} is {settings[name]!r}; expected True or False") from None


def _number(settings: BaseSettings, name: str, *, whole: bool = False) -> float:
    default, least, accepted = _NUMBERS[name]
    given = settings.get(name, default)
    try:
        number = float(given)
    except (TypeError, ValueError, OverflowError):
        number = -1
    if isinstance(given, bool) or not isfinite(number) or number < least or (whole and number % 1):
        raise ValueError(f"{name} is {given!r}; expected {accepted}")
    return min(number, FOREVER)


def _text(settings: BaseSettings, name: str, accepted: str) -> str | None:
    given = settings[name]
    if given is not None and not isinstance(given, (str, os.PathLike)):
        # A dict or bytes may hold a password.
        shown = repr(given) if isinstance(given, (int, float)) else f"a {type(given).__name__}"
        raise ValueError(f"{name} is {shown}; expected {accepted}")
    return str(given) if given else None


def _folders(settings: BaseSettings) -> Folders:
    job = str(settings["JOBDIR"]) if settings["JOBDIR"] else None
    cached = settings.getbool("HTTPCACHE_ENABLED")
    return Folders(job, str(settings["HTTPCACHE_DIR"] or ".") if cached else None)


def _directives(given: object) -> frozenset[str]:
    names = [] if given is None else given
    if isinstance(given, str):
        try:
            names = json.loads(given) if given.startswith("[") else given.replace(",", " ").split()
        except ValueError:
            names = None
    if isinstance(names, (list, tuple, set, frozenset)):
        chosen = frozenset(str(name).lower() for name in names)
        if chosen <= {"nofollow", "noindex"}:
            return chosen
    raise ValueError(
        f"RFC9309_PAGE_DIRECTIVES is {given!r}; expected a list of 'nofollow' and 'noindex'"
    )
