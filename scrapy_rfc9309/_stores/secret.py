"""Showing the name of a counter without showing the key or password that it counts.

A store's keys hold a plain hash of such a value, with which a reader could confirm a guess. What
we show is hashed again with a random secret, which the workers of one store share.
"""

from __future__ import annotations

import re
import secrets
from hashlib import blake2s

from .base import Command, Store, Verb

_KEY = "secret"
_LASTS = 3650 * 86400.0
# A hash ends a counter's name, except that 8 digits for a quota's policy may follow it.
_HASH = re.compile(r"(?<![^ :])[0-9a-f]{16}(?=(?:[0-9a-f]{8})?\Z)")


def secret_of(store: Store) -> bytes:
    """Return the store's secret, and create it if there is none."""
    new = secrets.token_hex(16).encode()
    (found,) = store.run([Command.read(_KEY)])
    found = found or store.run([Command(Verb.CLAIM, _KEY, new, _LASTS)])[0]
    return found[0] if found else new


def concealed(name: str, secret: bytes) -> str:
    """Replace the plain hash in a counter's name, if it has one."""
    return _HASH.sub(
        lambda found: blake2s(found[0].encode(), digest_size=8, key=secret[:32]).hexdigest(), name
    )
