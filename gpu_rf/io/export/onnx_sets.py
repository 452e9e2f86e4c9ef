"""A forest's splits with sets of ranks, as ONNX's `TreeEnsemble` can test them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.arrays import Floats, Ints, Mask, starts_of
from gpu_rf.forest import Forest
from gpu_rf.inspection.level_sets import LevelSets

# ONNX Runtime unrolls a set of small numbers into a chain of tests, and folds the chain into a mask
# of up to 64 bits. It then also folds in the next split if their leaves have equal weights, even
# for different classes. Sets of larger numbers are left alone.
FIRST_RANK = 65


@dataclass(frozen=True)
class Conditions:
    """What each split asks of its column: to be below `threshold` or, if it has any, a member."""

    threshold: Floats
    is_true_left: Mask  # whether the rows that meet the condition go left
    n_members: Ints
    members: NDArray[np.int32]  # split after split

    @staticmethod
    def of(forest: Forest) -> "Conditions":
        """A categorical feature's column holds its ranks, counted from `FIRST_RANK`."""
        threshold = forest.threshold.astype(np.float64)
        is_true_left = np.ones(len(threshold), bool)
        n_members, members = np.zeros(len(threshold), np.int64), [np.empty(0, np.int32)]
        if len(forest.rank_sets):
            first_splits = starts_of(forest.tree_size // 2)
            for tree, first in zip(forest.each_tree(), first_splits, strict=True):
                splits = np.flatnonzero(np.isnan(tree.threshold))
                own, at = _of_sets(tree, splits), first + splits
                threshold[at], is_true_left[at] = own.threshold, own.is_true_left
                n_members[at] = own.n_members
                members.append(own.members)
        on_ranks = forest.n_levels().astype(bool)[forest.feature]
        threshold[on_ranks] = np.ceil(threshold[on_ranks]) + FIRST_RANK
        return Conditions(threshold, is_true_left, n_members, np.concatenate(members) + FIRST_RANK)


def _of_sets(tree: Forest, splits: Ints) -> Conditions:
    """For these splits of one tree. Only the levels that can reach a split matter to it.

    Where one side's ranks are all below the other's, a threshold is enough. That includes a side
    with no level, which matters: ONNX Runtime can't read an empty set. Other splits list the side
    that has fewer levels.
    """
    sets, first_cells = LevelSets(tree), starts_of(tree.n_levels())[tree.feature[splits]]

    def ranks(left: Mask, chosen: Ints | slice = slice(None)) -> NDArray[np.int32]:
        cells = first_cells[chosen].repeat(sets.sizes(left, splits[chosen]))
        return tree.level_rank[cells + sets.members(left, splits[chosen])].astype(np.int32)

    # Each is (left and right, splits). A side with no level lies below any other.
    sizes, lowest, highest = np.full((3, 2, len(splits)), -1)
    for side in (0, 1):
        left = np.full(len(splits), side == 0)
        sizes[side], ascending = sets.sizes(left, splits), ranks(left)
        has_levels, ends = sizes[side] > 0, np.cumsum(sizes[side])
        lowest[side, has_levels] = ascending[(ends - sizes[side])[has_levels]]
        highest[side, has_levels] = ascending[ends[has_levels] - 1]
    is_listed = (highest >= lowest[::-1]).all(axis=0) & sizes.all(axis=0)
    is_true_left = np.where(is_listed, sizes[0] <= sizes[1], highest[0] < highest[1])
    listed = np.flatnonzero(is_listed)
    members = ranks(is_true_left[listed], listed)
    threshold, n_members = highest.min(axis=0) + 1.0, sizes.min(axis=0) * is_listed
    return Conditions(threshold, is_true_left, n_members, members)
