"""A scope is the origins that share one pause, learned rate and quota."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

from .._base.origins import host_and_port

if TYPE_CHECKING:
    from tldextract import TLDExtract

    from .._rules.overrides import Override

# `shop.example.` is the same server as `shop.example`.
_FINAL_DOT = re.compile(r"\.(?=(?::\d+)?\Z)")


def scope_of(origin: str, kind: str, overrides: Iterable[Override]) -> str:
    """Return the name under which an origin's pace is kept, in a crawl and in a store.

    `overrides` are those that select the origin.
    """
    names = [each.scope for each in overrides if each.scope]
    if names:
        return f"scope {names[-1]}"
    if kind == "origin":
        return _FINAL_DOT.sub("", origin)
    host = host_and_port(origin)[0].removesuffix(".")
    if kind == "domain":
        parts = _suffixes()(host)
        if parts.suffix and parts.domain:
            host = f"{parts.domain}.{parts.suffix}"
        elif parts.subdomain:  # the list's default rule: an unknown last label is a suffix
            host = ".".join(host.split(".")[-2:])
    return f"{kind} {host}"


@cache
def _suffixes() -> TLDExtract:
    from tldextract import TLDExtract

    # The private part of the list keeps a.github.io apart from b.github.io.
    return TLDExtract(suffix_list_urls=(), cache_dir=None, include_psl_private_domains=True)
