"""Sums of the votes that a classifier's leaves cast. docs/algorithm.md defines them."""

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.arrays import starts_of
from gpu_rf.core.votes import Voting, cast_votes
from gpu_rf.forest import Forest

# A table of nodes by classes is used while it has at most this many cells for each vote in it.
_DENSE_CELLS_PER_VOTE = 8
# The most votes to gather at once, unless one tree casts more.
_GATHERED_VOTES = 2**19


class LeafVotes:
    """What each leaf gives each class, under one way of voting."""

    def __init__(self, forest: Forest, voting: Voting) -> None:
        counts, classes, votes = cast_votes(forest, voting)
        leaves = np.flatnonzero(~forest.is_split)
        self._table = None
        if forest.n_nodes * forest.n_classes <= _DENSE_CELLS_PER_VOTE * len(votes):
            self._table = np.zeros((forest.n_nodes, forest.n_classes), np.uint32)
            self._table[np.repeat(leaves, counts), classes] = votes
            self._widest = forest.n_classes
        else:
            self._classes, self._votes, self._widest = classes, votes, int(counts.max())
            # Per node: its first entry in those two, above the count of its further entries.
            self._entries = np.zeros(forest.n_nodes, np.int64)
            self._entries[leaves] = starts_of(counts) << 16 | counts - 1

    def add_votes(self, totals: NDArray[np.int64], leaves: NDArray[np.int64]) -> None:
        """Add the votes of `leaves`, (trees, rows), to C-contiguous `totals`, (rows, classes)."""
        n_trees = max(1, _GATHERED_VOTES // (len(totals) * self._widest))
        for start in range(0, len(leaves), n_trees):
            part = leaves[start : start + n_trees]
            if self._table is None:
                self._add_entries(totals, part)
            else:
                totals += self._table.take(part, 0, mode="wrap").sum(axis=0, dtype=np.int64)

    def _add_entries(self, totals: NDArray[np.int64], leaves: NDArray[np.int64]) -> None:
        packed = self._entries.take(leaves.ravel(), mode="wrap")
        entries, n_further = packed >> 16, packed & 0xFFFF
        row_starts = np.tile(np.arange(0, totals.size, totals.shape[1]), len(leaves))
        if len(mixed := np.flatnonzero(n_further > 0)):
            counts = n_further[mixed]
            further = np.repeat(entries[mixed] + counts - np.cumsum(counts), counts)
            entries = np.concatenate([entries, further + np.arange(1, len(further) + 1)])
            row_starts = np.concatenate([row_starts, np.repeat(row_starts[mixed], counts)])
        cells = row_starts + self._classes.take(entries, mode="wrap")
        np.add.at(totals.ravel(), cells, self._votes.take(entries, mode="wrap").astype(np.int64))
