"""All of TreeSHAP that no row affects, for both backends. docs/shap.md has the formulas."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpu_rf.core.arrays import divide_up
from gpu_rf.core.outputs import class_starts
from gpu_rf.core.votes import WHOLE_VOTE, Voting, cast_votes
from gpu_rf.forest import DepthSplits, Forest
from gpu_rf.kernels import constant

# The points of the integral that are summed before one rounding.
POINTS = constant("analysis/shapley.cu", "POINTS")
# The way of a row that an earlier split on the same feature has sent elsewhere.
CUT_OFF = constant("analysis/shapley.cu", "CUT_OFF")
# The bits that the sum over all trees may take. One split's term can be a few times larger.
_TOTAL_BITS = 57


class ShapSplits(NamedTuple):
    """Arrays over the splits. A link is twice a split's number, plus 1 on the right. -1 is none."""

    children: NDArray[np.int64]  # (splits, 2): their numbers, or -1 for a leaf
    parent: NDArray[np.int64]  # a link
    earlier: NDArray[np.int64]  # a link to the nearest ancestor with the same feature
    right_share: NDArray[np.float64]  # of the split's weight
    inverse_cover: NDArray[np.float64]  # 1 over the product of those ancestors' shares
    height: NDArray[np.int64]
    # (splits, 3): where its leaves begin, where its right child's do, and where they end, when
    # the forest's leaves are numbered from left to right.
    bounds: NDArray[np.int64]


class ShapColumns(NamedTuple):
    """How integer totals become results, which have a column for each output or class.

    If `class_starts` is None, a value is `total / divisor * unit`. Otherwise columns are shares of
    their output's votes, whose expected total is the `divisor`.
    """

    channel: NDArray[np.int64]  # whose total the column reads
    divisor: NDArray[np.float64]
    unit: NDArray[np.float64]
    base_values: NDArray[np.float64]
    class_starts: NDArray[np.int64] | None = None


@dataclass(frozen=True)
class ShapPlan:
    """A forest's tables for TreeSHAP. A channel is one class, or one output of a regression."""

    forest: Forest
    splits: ShapSplits
    leaves: sparse.csr_array  # (leaves from left to right, channels), in steps of the totals
    columns: ShapColumns
    odds: NDArray[np.float64]  # per point t of the integral: t / (1 - t)
    point_weights: NDArray[np.float64]  # its weight, over (1 - t)^2

    @property
    def n_channels(self) -> int:
        return self.leaves.shape[1]

    @staticmethod
    def of(forest: Forest, voting: Voting) -> "ShapPlan":
        by_depth = forest.splits_by_depth()
        splits, first_leaf, most_features = _describe_splits(forest, by_depth)
        leaves, columns = _vote_channels(forest, voting) if forest.n_classes else _means(forest)
        leaves.eliminate_zeros()
        left_to_right = np.empty(leaves.shape[0], np.int64)
        left_to_right[first_leaf[~forest.is_split]] = np.arange(len(left_to_right))
        # The integrand's degree is below `most_features`, so these points give it exactly.
        x, weights = gauss_legendre(max(divide_up(most_features, 2), 1))
        odds, weights = (1 + x) / (1 - x), 2 * weights / ((1 - x) * (1 - x))
        return ShapPlan(forest, splits, leaves[left_to_right], columns, odds, weights)


def gauss_legendre(n_points: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Points in (-1, 1) and their weights. NumPy's own have last bits that depend on LAPACK."""
    guess = np.cos(np.pi * (np.arange(n_points) + 0.75) / (n_points + 0.5))
    x = np.rint(guess * 2**32) / 2**32
    for _ in range(6):  # Newton's method
        below, value = np.ones(n_points), x
        for degree in range(2, n_points + 1):
            below, value = value, ((2 * degree - 1) * x * value - (degree - 1) * below) / degree
        slope = n_points * (below - x * value) / ((1 - x) * (1 + x))
        x = x - value / slope
    return x, 2 / ((1 - x) * (1 + x) * slope * slope)


def _describe_splits(
    forest: Forest, by_depth: list[DepthSplits]
) -> tuple[ShapSplits, NDArray[np.int64], int]:
    """The splits' tables, each node's first leaf from the left, and the most features on a path."""
    nodes = np.flatnonzero(forest.is_split)
    child_nodes = forest.left_children()[:, None] + np.arange(2)
    children = np.where(forest.is_split, np.cumsum(forest.is_split) - 1, -1)[child_nodes]
    links = np.flatnonzero(children >= 0)
    parent = np.full(len(nodes), -1)
    parent[children.ravel()[links]] = links
    earlier = _earlier_splits(parent, forest.feature)
    shares = forest.weight[child_nodes] / forest.weight[nodes, None]

    n_leaves, height = np.ones(forest.n_nodes, np.int64), np.zeros(forest.n_nodes, np.int64)
    for _, at, left in reversed(by_depth):
        n_leaves[at] = n_leaves[left] + n_leaves[left + 1]
        height[at] = np.maximum(height[left], height[left + 1]) + 1

    roots, first_leaf = forest.roots(), np.empty(forest.n_nodes, np.int64)
    first_leaf[roots] = np.cumsum(n_leaves[roots]) - n_leaves[roots]
    cover, n_features = np.ones(len(nodes)), np.zeros(forest.n_nodes, np.int32)
    for splits, at, left in by_depth:
        first_leaf[left] = first = first_leaf[at]
        first_leaf[left + 1] = first + n_leaves[left]
        link = earlier[splits]
        cover[splits] = np.where(link < 0, 1, cover[link >> 1] * shares.ravel()[link])
        n_features[left] = n_features[left + 1] = n_features[at] + (link < 0)

    bounds = np.column_stack([first_leaf[child_nodes], first_leaf[nodes] + n_leaves[nodes]])
    described = ShapSplits(
        children, parent, earlier, shares[:, 1], 1 / cover, height[nodes], bounds
    )
    return described, first_leaf, int(n_features.max())


def _earlier_splits(parent: NDArray[np.int64], feature: NDArray[np.int32]) -> NDArray[np.int64]:
    earlier = np.full(len(parent), -1)
    for start in range(0, len(parent), step := 2**15):  # A part's ancestors stay in cache.
        seeking = start + np.flatnonzero(parent[start : start + step] >= 0)
        link, wanted = parent[seeking], feature[seeking]
        while len(seeking):
            found, above = feature[link >> 1] == wanted, parent[link >> 1]
            earlier[seeking[found]] = link[found]
            goes_on = np.flatnonzero(~found & (above >= 0))
            seeking, link, wanted = seeking[goes_on], above[goes_on], wanted[goes_on]
    return earlier


def _means(forest: Forest) -> tuple[sparse.csr_array, ShapColumns]:
    """A regressor's leaf values, each output centred and scaled so that no offset costs bits."""
    means = forest.leaf_mean.reshape(-1, forest.n_outputs)
    unit = np.ldexp(0.5, np.frexp(np.abs(means).max(axis=0))[1])
    lowest = means.min(axis=0) / unit
    rises = means / unit - lowest
    scale = np.ldexp(1.0, _tree_bits(forest) - np.frexp(rises.max(axis=0))[1])
    leaves, divisor = sparse.csr_array(rises * scale), scale * forest.n_trees
    base_values = (lowest + _expected_totals(forest, leaves) / divisor) * unit
    return leaves, ShapColumns(np.arange(forest.n_outputs), divisor, unit, base_values)


def _vote_channels(forest: Forest, voting: Voting) -> tuple[sparse.csr_array, ShapColumns]:
    counts, classes, votes = cast_votes(forest, voting)
    scale = 2.0 ** (_tree_bits(forest) - WHOLE_VOTE.bit_length())
    entries: Any = votes * scale, classes.astype(np.int64), np.append(0, np.cumsum(counts))
    leaves = sparse.csr_array(entries, shape=(len(counts), forest.n_classes))
    expected, starts = _expected_totals(forest, leaves), class_starts(forest)
    output = np.repeat(np.arange(forest.n_outputs), np.diff(starts))
    all_votes, column = np.bincount(output, expected).astype(float)[output], np.arange(len(output))
    shares = expected / all_votes
    if voting == "confidence" or set(forest.classes_per_output) != {2}:
        return leaves, ShapColumns(column, all_votes, np.ones(len(column)), shares, starts)
    # Two classes share a whole vote, so the first one's values are minus the second's.
    return leaves[:, 1::2], ShapColumns(column // 2, all_votes, column % 2 * 2.0 - 1, shares)


def _tree_bits(forest: Forest) -> int:
    return _TOTAL_BITS - forest.n_trees.bit_length()


def _expected_totals(forest: Forest, leaves: sparse.csr_array) -> NDArray[np.float64]:
    """Per channel: the sum over the trees of their leaves' mean, by weight."""
    tree_weight = np.repeat(forest.weight[forest.roots()], forest.tree_size // 2 + 1)
    shares = np.repeat(forest.weight[~forest.is_split] / tree_weight, np.diff(leaves.indptr))
    # Whole steps add up exactly, in any order.
    totals = np.zeros(leaves.shape[1], np.int64)
    np.add.at(totals, leaves.indices, np.rint(leaves.data * shares).astype(np.int64))
    return totals.astype(np.float64)
