"""The proxy that the user gave a browser, wherever they gave it."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from ipaddress import IPv4Network, ip_address, ip_network
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies

from .flags import flag

_LOOPBACK = ["localhost", "*.localhost", "127.0.0.0/8", "[::1]"]
_SCHEMES = ("http", "https")


@dataclass
class Proxies:
    servers: dict[str, SplitResult] = field(default_factory=dict)  # by the scheme that they serve
    bypass: list[str] = field(default_factory=list)
    login: str | None = None

    @classmethod
    def of_context(cls, option: Mapping[str, Any]) -> Proxies:
        """Read Playwright's `proxy` option."""
        user = option.get("username")
        return cls(
            dict.fromkeys(_SCHEMES, _server(option["server"])),
            _entries(option.get("bypass")),
            f"{user}:{option.get('password') or ''}" if user else None,
        )

    @classmethod
    def of_page(cls, context: Mapping[str, Any], launch: Mapping[str, Any]) -> Proxies:
        """Raise ValueError if only the browser can tell which proxy a page goes through."""
        if context.get("user_data_dir"):  # a persistent context is a launch of its own
            launch = context
        elif context.get("proxy"):
            return cls.of_context(context["proxy"])
        args = list(launch.get("args") or ())
        if has_script(args) and "--no-proxy-server" not in args:
            cause = "a proxy script chooses the browser's proxy"
        elif has_proxy_prefs(launch) and not launch.get("proxy"):
            cause = "the browser's proxy is set in firefox_user_prefs"
        else:
            return cls.of_launch(launch)
        raise ValueError(f"{cause}, so name a proxy in RFC9309_FETCH_META")

    @classmethod
    def of_launch(cls, options: Mapping[str, Any]) -> Proxies:
        args = list(options.get("args") or ())
        rules, listed = flag(args, "--proxy-server"), flag(args, "--proxy-bypass-list")
        if options.get("proxy") and rules is None:
            proxies = cls.of_context(options["proxy"])
            proxies.bypass += _entries(listed)
            return proxies
        if "--no-proxy-server" in args:
            return cls()
        if rules is None:
            given = getproxies() | {
                name.lower().removesuffix("_proxy"): str(value)
                for name, value in (options.get("env") or {}).items()
                if name.lower().endswith("_proxy")
            }
            listed = listed or given.get("no")
        elif "=" in rules:
            given = dict(rule.strip().partition("=")[::2] for rule in rules.split(";"))
            if socks := given.get("socks"):
                given["all"] = socks if "://" in socks else f"socks4://{socks}"
        else:
            given = {"all": rules}
        chosen = {scheme: given.get(scheme) or given.get("all") for scheme in _SCHEMES}
        servers = {k: _server(url) for k, url in chosen.items() if url and url != "direct://"}
        loopback = [] if "<-loopback>" in (listed or "") else _LOOPBACK
        return cls(servers, loopback + _entries(listed))

    def server_for(self, scheme: str, host: str, port: int) -> SplitResult | None:
        bypassed = any(_covers(entry, scheme, host, port) for entry in self.bypass)
        return None if bypassed else self.servers.get(scheme)

    def authorization(self, server: SplitResult) -> bytes | None:
        own = server.username and f"{unquote(server.username)}:{unquote(server.password or '')}"
        login = self.login or own
        return b"Basic " + b64encode(login.encode()) if login else None

    def flags(self, relay: str) -> list[str]:
        """Return flags that send only WebSockets to `relay`. Nothing else uses the socks rule."""
        rules = [f"{scheme}={address(self.servers.get(scheme))}" for scheme in _SCHEMES]
        # With a scheme, an entry does not let a WebSocket past the relay.
        entries = [
            f"{scheme}://{pattern}"
            for scheme in self.servers
            for entry in self.bypass
            if "://" not in (bare := entry.removeprefix(f"{scheme}://"))
            for pattern in _without_ranges(bare)
        ]
        return [
            f"--proxy-server={';'.join(rules)};socks={relay}",
            f"--proxy-bypass-list={';'.join(['<-loopback>', *entries])}",
        ]


def has_script(args: list[str]) -> bool:
    return bool(flag(args, "--proxy-pac-url")) or "--proxy-auto-detect" in args


def has_proxy_prefs(launch: Mapping[str, Any]) -> bool:
    """Firefox's types 1, 2 and 4 are a manual proxy, a script, and a script that it looks for."""
    return (launch.get("firefox_user_prefs") or {}).get("network.proxy.type") in (1, 2, 4)


def address(server: SplitResult | None) -> str:
    return f"{server.scheme}://{server.netloc.rpartition('@')[2]}" if server else "direct://"


def _server(url: str) -> SplitResult:
    return urlsplit(url if "://" in url else f"http://{url}")


def _entries(listed: str | None) -> list[str]:
    entries = [entry for entry in re.split(r"[,;\s]+", listed or "") if entry[:1] not in ("", "<")]
    return [f"*{entry}" if entry.startswith(".") else entry for entry in entries]


def _without_ranges(entry: str) -> list[str]:
    """Chromium ignores the scheme of an address range, so spell an IPv4 range with wildcards."""
    if "/" not in entry:
        return [entry]
    try:
        network = IPv4Network(entry, strict=False)
    except ValueError:
        return []
    octets = -(-network.prefixlen // 8)
    starts = (str(part[0]).split(".") for part in network.subnets(new_prefix=8 * octets))
    return [".".join(start[:octets] + ["*"] * (4 - octets)) for start in starts]


def _covers(entry: str, scheme: str, host: str, port: int) -> bool:
    entry = entry.lower().removeprefix(f"{scheme}://")
    with suppress(ValueError):
        return ip_address(host.strip("[]")) in ip_network(entry.strip("[]"))
    return fnmatchcase(host, entry) or fnmatchcase(f"{host}:{port}", entry)
