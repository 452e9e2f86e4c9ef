"""Size a fit's parts by the clock, so that a checkpoint gets one every few seconds."""

from collections import deque
from math import ceil
from time import monotonic

# Sizes are rounded up to whole trees, so a part takes under twice this, or else is one tree.
PART_SECONDS = 5
FIRST_SIZE = 1
# A few quick trees may be luck, so a part is at most this many times the largest so far.
MOST_GROWTH = 8


def now() -> float:
    return monotonic()


class Pace:
    """Says how many trees one thread should grow next. `n_sharing` threads report to it."""

    def __init__(self, n_sharing: int = 1) -> None:
        self.n_trees, self._largest = FIRST_SIZE, 0
        # GPUs may differ in speed, and the next part may go to the slowest.
        self._seconds_per_tree: deque[float] = deque(maxlen=2 * n_sharing)

    def record(self, n_trees: int, seconds: float) -> None:
        """Note how long one thread took for some trees."""
        self._seconds_per_tree.append(seconds / n_trees)
        self._largest = max(self._largest, n_trees)
        most, slowest = MOST_GROWTH * self._largest, max(self._seconds_per_tree)
        self.n_trees = most if most * slowest <= PART_SECONDS else ceil(PART_SECONDS / slowest)
