"""What the checks yield, and what they all need."""

from collections import defaultdict
from typing import NamedTuple

#: Seconds that may lie between the crawler's last check and the site's time stamp.
SLACK = 0.3


class Offence(NamedTuple):
    #: The promise that was broken and, after a colon, in what circumstances.
    kind: str
    text: str
    #: A busy machine could have caused it, so it counts only if it repeats.
    timing: bool = False
    #: The processes waited for a CPU for long enough to have caused it.
    excused: bool = False


def grouped(entries, key):
    groups = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.time):
        groups[key(entry)].append(entry)
    return groups.values()


def memory(project, entry):
    """Processes with the same value know what any of them was told."""
    return entry.sender if project.store == "memory" else "all"
