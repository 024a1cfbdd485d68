"""How long a busy machine kept a crawl's processes from running.

On an idle machine this is next to nothing, and without Linux's /proc it is nothing.
"""

import time
from bisect import bisect_left, bisect_right
from contextlib import suppress
from pathlib import Path


class Load:
    def __init__(self):
        self._times, self._totals, self._threads = [0.0], [0.0], {}

    def sleep(self, seconds, pids):
        """Take a sample. The sites' threads are in this process, so they are as late as it is."""
        began = time.monotonic()
        time.sleep(seconds)
        waited = max(time.monotonic() - began - seconds, 0)
        for pid in pids:
            with suppress(OSError):
                for path in Path(f"/proc/{pid}/task").iterdir():
                    so_far = int((path / "schedstat").read_text().split()[1]) / 1e9
                    waited += so_far - self._threads.get(path, 0)
                    self._threads[path] = so_far
        self._times.append(time.monotonic())
        self._totals.append(self._totals[-1] + waited)

    def between(self, start, end):
        first = bisect_right(self._times, start) - 1
        last = min(bisect_left(self._times, end) + 1, len(self._times) - 1)
        return self._totals[last] - self._totals[first]
