"""A Crawl-delay, as the gate hands it to the throttle."""

from typing import NamedTuple


class Spacing(NamedTuple):
    """The least gap between the requests of one origin that have the same `clock`."""

    gap: float = 0.0
    clock: str = "*"
