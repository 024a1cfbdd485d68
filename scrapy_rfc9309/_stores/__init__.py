"""Where robots.txt copies, pauses and turns are kept, for one crawl or for a fleet."""

from __future__ import annotations

from .base import Store, StoreError, shown
from .migration import migrate
from .sqlite import SQLiteStore

_ACCEPTED = "memory://, sqlite:///relative/path, sqlite:////absolute/path or redis://host:port/db"


def open_store(url: str) -> Store | None:
    """Connect to a store outside this process, or return None for `memory://`."""
    if url == "memory://":
        return None
    migrate(store := _connect(url))
    return store


def _connect(url: str) -> Store:
    scheme, _, rest = url.partition("://")
    if scheme == "sqlite" and rest.startswith("/") and rest[1:]:
        return SQLiteStore(rest[1:])
    if scheme in ("redis", "rediss", "unix") and rest:
        try:
            from .redis import RedisStore
        except ImportError:
            raise StoreError(
                f"RFC9309_STORE is {shown(url)}, which needs redis-py: install the 'redis' extra"
            ) from None
        return RedisStore(url)
    raise ValueError(f"RFC9309_STORE is {shown(url)!r}; expected {_ACCEPTED}")
