"""A tree's thresholds on the ranks of levels, read as sets of levels."""

import numpy as np
from numpy.typing import NDArray

from gpu_rf.forest import NO_RANK, Forest

Ints = NDArray[np.int64]


class LevelSets:
    """The levels that reach each split of one tree, by the way that they go.

    `order[first[s] : cut[s]]` go left at split `s`, and `order[cut[s] : end[s]]` go right. Levels
    that count as missing are in neither. Both are empty at a split on numbers.
    """

    def __init__(self, tree: Forest) -> None:
        ranks = tree.ranks()
        self.is_categorical = np.isin(tree.feature, list(ranks))
        none = np.empty(0, np.int64)
        self.order = np.concatenate([none, *(np.argsort(rank[0]) for rank in ranks.values())])
        keys = [
            feature << 16 | np.sort(rank[0]).astype(np.int64) for feature, rank in ranks.items()
        ]
        # A whole rank is below a threshold exactly when it is below its ceiling.
        cut = np.ceil(np.clip(tree.threshold, 0, NO_RANK)).astype(np.int64)
        low, high = _reaching_ranks(tree, cut, np.flatnonzero(self.is_categorical))
        bounds = np.stack([low, np.clip(cut, low, high), high])
        self.first, self.cut, self.end = np.searchsorted(
            np.concatenate([none, *keys]), tree.feature.astype(np.int64) << 16 | bounds
        )

    def sizes(self, left: NDArray[np.bool_]) -> Ints:
        """Per split: how many levels go to the given side."""
        return np.where(left, self.cut - self.first, self.end - self.cut)

    def members(self, left: NDArray[np.bool_]) -> Ints:
        """The levels that go to the given side, split after split."""
        sizes = self.sizes(left)
        shifts = np.where(left, self.cut, self.end) - np.cumsum(sizes)
        return self.order[np.arange(sizes.sum()) + np.repeat(shifts, sizes)]


def _reaching_ranks(tree: Forest, cut: Ints, splits: Ints) -> tuple[Ints, Ints]:
    """For these splits: the range of ranks that their ancestors let through."""
    low, high = np.zeros_like(cut), np.full_like(cut, NO_RANK)
    nodes = np.flatnonzero(tree.is_split)
    at = nodes[splits]
    while (below_root := at > 0).any():
        splits, at = splits[below_root], at[below_root]
        above, is_right = np.divmod(at - 1, 2)
        same = tree.feature[above] == tree.feature[splits]
        low[splits] = np.maximum(low[splits], np.where(same & (is_right == 1), cut[above], 0))
        high[splits] = np.minimum(
            high[splits], np.where(same & (is_right == 0), cut[above], NO_RANK)
        )
        at = nodes[above]
    return low, np.maximum(low, high)
