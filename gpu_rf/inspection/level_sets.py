"""A tree's splits on the ranks of levels, read as sets of levels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.arrays import Ints, Mask, Shorts, spans, starts_of
from gpu_rf.forest import NO_RANK, Forest


class LevelSets:
    """The levels that reach each split of one tree, by the way that they go.

    Each side's levels come in the order of their ranks. Levels that count as missing are on neither
    side, and both sides are empty at a split on numbers.
    """

    def __init__(self, tree: Forest) -> None:
        self.is_categorical = tree.n_levels().astype(bool)[tree.feature]
        # A split's left levels are `_levels[first:cut]`, and its right ones `_levels[cut:end]`.
        bounds = np.zeros((3, len(tree.feature)), np.int64)
        parts, n_listed = [np.empty(0, np.uint16)], 0
        set_starts, by_feature = starts_of(tree.set_sizes()), np.argsort(tree.feature, stable=True)
        features = tree.feature[by_feature]
        branches = _branches_above(tree, np.flatnonzero(self.is_categorical))
        for feature, (rank,) in tree.ranks().items():
            splits = by_feature[slice(*np.searchsorted(features, [feature, feature + 1]))]
            if not len(splits):
                continue
            levels = np.argsort(rank)[: np.count_nonzero(rank != NO_RANK)].astype(np.uint16)
            above, is_right = np.divmod(branches[splits], 2)
            above = np.where(above < 0, -1, np.searchsorted(splits, above))
            # How many of `levels` are below each threshold.
            cuts = np.searchsorted(rank[levels], tree.threshold[splits])
            if (has_set := np.isnan(tree.threshold[splits])).any():
                goes_left = np.arange(len(levels)) < cuts[:, None]
                octets = tree.rank_sets[set_starts[splits[has_set], None] + rank[levels] // 8]
                goes_left[has_set] = octets >> (rank[levels] % 8).astype(np.uint8) & 1
                levels, own = _listed(levels, goes_left, above, is_right == 1)
            else:
                own = _ranges(len(levels), cuts, above, is_right == 1)
            bounds[:, splits] = n_listed + own
            parts.append(levels)
            n_listed += len(levels)
        self._levels = np.concatenate(parts)
        self._first, self._cut, self._end = bounds

    def side(self, split: int, left: bool) -> Shorts:
        """The levels that go to one side of one split."""
        start, stop = (self._first, self._cut) if left else (self._cut, self._end)
        return self._levels[start[split] : stop[split]]

    def sizes(self, left: Mask, splits: Ints | slice = slice(None)) -> Ints:
        """Per split: how many levels go to the given side."""
        first, cut, end = self._first[splits], self._cut[splits], self._end[splits]
        return np.where(left, cut - first, end - cut)

    def members(self, left: Mask, splits: Ints | slice = slice(None)) -> Shorts:
        """The levels that go to the given side, split after split."""
        starts = np.where(left, self._first[splits], self._cut[splits])
        return self._levels[spans(starts, self.sizes(left, splits))]


def _branches_above(tree: Forest, splits: Ints) -> Ints:
    """Per split: the branch to it from the nearest split above on the same feature, or -1.

    Split j's branches are 2j and 2j + 1. Only `splits` are traced.
    """
    nodes = np.flatnonzero(tree.is_split)
    found = np.full(len(nodes), -1)
    branches = nodes[splits] - 1
    while (below_root := branches >= 0).any():
        splits, branches = splits[below_root], branches[below_root]
        same = tree.feature[branches // 2] == tree.feature[splits]
        found[splits[same]] = branches[same]
        splits, branches = splits[~same], nodes[branches[~same] // 2] - 1
    return found


def _ranges(n_levels: int, cuts: Ints, above: Ints, is_right: Mask) -> Ints:
    """The bounds of one feature's splits, if all have thresholds: they share one list of levels."""
    low = _along_paths(np.maximum, np.where((above >= 0) & is_right, cuts[above], 0), above)
    high = np.where((above >= 0) & ~is_right, cuts[above], n_levels)
    high = np.maximum(low, _along_paths(np.minimum, high, above))
    return np.stack([low, np.clip(cuts, low, high), high])


def _listed(levels: Shorts, goes_left: Mask, above: Ints, is_right: Mask) -> tuple[Shorts, Ints]:
    """The lists and bounds of one feature's splits. `goes_left` is (splits, levels)."""
    let_through = (goes_left[above] ^ is_right[:, None]) | (above < 0)[:, None]
    reaches = _along_paths(np.logical_and, let_through, above)
    sides = np.stack([reaches & goes_left, reaches & ~goes_left], axis=1)
    sizes = sides.sum(axis=2)
    cut, end = np.cumsum(sizes).reshape(-1, 2).T
    return np.broadcast_to(levels, sides.shape)[sides], np.stack([cut - sizes[:, 0], cut, end])


def _along_paths(combine: np.ufunc, values: NDArray[Any], above: Ints) -> NDArray[Any]:
    """Combine each value, in place, with all those above it. Each pass reaches twice as far."""
    above = above.copy()
    while len(below := np.flatnonzero(above >= 0)):
        values[below] = combine(values[below], values[above[below]])
        above[below] = above[above[below]]
    return values
