"""The fitted forest: flat host arrays, the same whichever backend grew them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpu_rf.kernels import constant

NO_RANK = constant("predicting/level_ranks.cuh", "NO_RANK")


class DepthSplits(NamedTuple):
    """The splits at one depth, ascending."""

    splits: NDArray[np.int64]  # places in the split arrays
    nodes: NDArray[np.int64]
    left: NDArray[np.int64]  # the left children; each right child is the next node

    def children(self) -> NDArray[np.int64]:
        return np.stack([self.left, self.left + 1], axis=1).ravel()


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees end to end, each breadth-first, left before right.

    The order implies the links: in a tree, the children of its j-th split are its nodes 2j + 1
    and 2j + 2. Split arrays follow the order of the splits, and leaf arrays that of the leaves.
    The leaf arrays of the other task are empty.
    """

    n_features: int
    n_classes: int  # of all outputs together, numbered output after output; 0 for regression
    tree_size: NDArray[np.int64]  # per tree: its nodes
    is_split: NDArray[np.bool_]  # per node
    weight: NDArray[np.uint32]  # per node: the draws that reach it
    feature: NDArray[np.int32]  # per split
    # Per split, float32 or float64: x < threshold goes left. NaN where a set of ranks says instead.
    threshold: NDArray[np.floating]
    missing_left: NDArray[np.bool_]  # per split
    gain: NDArray[np.float64]  # per split: weight times impurity, less the children's
    leaf_mean: NDArray[np.float64]  # per leaf and, within it, per output
    leaf_n_classes: NDArray[np.uint16]  # per leaf: its entries in the next two arrays
    leaf_class: NDArray[np.uint16]  # ascending within a leaf
    leaf_class_weight: NDArray[np.uint32]
    n_outputs: int = 1
    output_classes: tuple[int, ...] = ()  # each output's classes, if there are several outputs
    categorical: tuple[tuple[int, int], ...] = ()  # (feature, its number of levels), ascending
    # Per tree, per categorical feature, per level: the value that the tree's splits see in
    # place of the level's number, or NO_RANK for a level that counts as missing.
    level_rank: NDArray[np.uint16] = field(default_factory=lambda: np.empty(0, np.uint16))
    # Per split with a set: a bit for each level of its feature, in whole bytes and the lowest
    # first. A level goes left if the bit of its rank is set.
    rank_sets: NDArray[np.uint8] = field(default_factory=lambda: np.empty(0, np.uint8))
    # Per regression tree: its entries in the next two arrays, by default none. Most leaves of a
    # full tree are pure, and those have no entry.
    n_impure: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    # The leaf's place among its tree's leaves, ascending.
    impure_leaf: NDArray[np.uint32] = field(default_factory=lambda: np.empty(0, np.uint32))
    leaf_impurity: NDArray[np.float64] = field(default_factory=lambda: np.empty(0, np.float64))

    def __post_init__(self) -> None:
        if not self.n_classes and not len(self.n_impure):
            object.__setattr__(self, "n_impure", np.zeros(self.n_trees, np.int64))

    @property
    def n_trees(self) -> int:
        return len(self.tree_size)

    @property
    def n_nodes(self) -> int:
        return len(self.is_split)

    @property
    def classes_per_output(self) -> tuple[int, ...]:
        return self.output_classes or (self.n_classes,)

    def roots(self) -> NDArray[np.int64]:
        """Per tree: its first node."""
        return np.cumsum(self.tree_size) - self.tree_size

    def leaf_starts(self) -> NDArray[np.int64]:
        """Each tree's first leaf, and then the number of leaves."""
        return np.append(0, np.cumsum(self.tree_size // 2 + 1))

    def split_trees(self) -> NDArray[np.int64]:
        """Per split: its tree."""
        return np.repeat(np.arange(self.n_trees), self.tree_size // 2)

    def left_children(self) -> NDArray[np.int64]:
        """Per split: its left child, among all the forest's nodes. The right child is the next."""
        tree = self.split_trees()
        return 2 * np.arange(len(tree)) + tree + 1

    def n_levels(self) -> NDArray[np.int64]:
        """Per feature: its levels, or 0 if it is not categorical."""
        features, counts = np.array(self.categorical, np.int64).reshape(-1, 2).T
        n_levels = np.zeros(self.n_features, np.int64)
        n_levels[features] = counts
        return n_levels

    def set_sizes(self, splits: slice = slice(None)) -> NDArray[np.int64]:
        """Per split: its bytes in `rank_sets`, or 0 if it has a threshold."""
        n_bytes = (self.n_levels() + 7) // 8
        return n_bytes[self.feature[splits]] * np.isnan(self.threshold[splits])

    def parents(self) -> NDArray[np.int64]:
        """Per node: its parent, among all the forest's nodes, or -1 for a root."""
        parents = np.full(self.n_nodes, -1)
        left = self.left_children()
        parents[left] = parents[left + 1] = np.flatnonzero(self.is_split)
        return parents

    def splits_by_depth(self) -> list[DepthSplits]:
        """The splits of all trees by depth, from the roots down."""
        split_of = np.cumsum(self.is_split) - 1
        left_children = self.left_children()
        by_depth, nodes = [], self.roots()
        while len(nodes := nodes[self.is_split[nodes]]):
            splits = split_of[nodes]
            by_depth.append(DepthSplits(splits, nodes, left_children[splits]))
            nodes = by_depth[-1].children()
        return by_depth

    def depths(self) -> NDArray[np.int64]:
        """Per tree: the splits on its longest path."""
        splits_before = np.concatenate([[0], np.cumsum(self.is_split)])
        trees, depth_end = np.arange(self.n_trees), self.roots() + 1
        tree_end = np.cumsum(self.tree_size)
        depths = np.zeros(self.n_trees, np.int64)
        while (deeper := depth_end < tree_end).any():
            depths += deeper
            depth_end = 2 * splits_before[depth_end] + trees + 1
        return depths

    def node_means(self) -> NDArray[np.float64]:
        """(nodes, outputs): the mean of the leaf means below each node, by weight."""
        means = np.empty((self.n_nodes, self.n_outputs))
        means[~self.is_split] = self.leaf_mean.reshape(-1, self.n_outputs)
        for _, nodes, left in reversed(self.splits_by_depth()):
            right_share = (self.weight[left + 1] / self.weight[nodes])[:, None]
            means[nodes] = means[left] + (means[left + 1] - means[left]) * right_share
        return means

    def leaf_impurities(self) -> NDArray[np.float64]:
        """Per leaf of a regressor: its impurity."""
        starts = self.leaf_starts()
        impurities = np.zeros(starts[-1])
        impure = starts[:-1].repeat(self.n_impure) + self.impure_leaf
        impurities[impure] = self.leaf_impurity
        return impurities

    def node_impurities(self, leaf_impurities: NDArray[np.float64]) -> NDArray[np.float64]:
        """Per node: the impurity that is left in the leaves below it, and what its splits gain."""
        impurities, weight = np.empty(self.n_nodes), self.weight
        impurities[~self.is_split] = leaf_impurities
        for splits, nodes, left in reversed(self.splits_by_depth()):
            below = impurities[left] * weight[left] + impurities[left + 1] * weight[left + 1]
            impurities[nodes] = (below + self.gain[splits]) / weight[nodes]
        return impurities

    def with_impure_leaves(self, leaves: NDArray[Any], impurities: NDArray[np.float64]) -> "Forest":
        """With these impurities in these ascending `leaves` of the forest, and all others pure."""
        starts, is_impure = self.leaf_starts(), impurities > 0
        leaves, impurities = leaves[is_impure], impurities[is_impure]
        n_impure = np.diff(np.searchsorted(leaves, starts))
        in_tree = (leaves - starts[:-1].repeat(n_impure)).astype(np.uint32)
        return replace(self, n_impure=n_impure, impure_leaf=in_tree, leaf_impurity=impurities)

    def leaf_class_weights(self) -> sparse.csr_array:
        """(leaves, classes) int64, as stored."""
        ends = np.concatenate([[0], np.cumsum(self.leaf_n_classes, dtype=np.int64)])
        entries = self.leaf_class_weight.astype(np.int64), self.leaf_class.astype(np.int64), ends
        return sparse.csr_array(entries, shape=(len(self.leaf_n_classes), self.n_classes))

    def scaled_class_weights(self) -> sparse.csr_array:
        """(leaves, classes) float64: each output's classes share each leaf's weight.

        These are the stored weights, unless monotonic constraints have clipped the leaf.
        """
        stored = self.leaf_class_weights()
        scale = self.weight[~self.is_split] / (stored.sum(axis=1) // self.n_outputs)
        scaled = stored.astype(np.float64)
        scaled.data *= np.repeat(scale, self.leaf_n_classes)
        return scaled

    def node_class_weights(self) -> NDArray[np.float64]:
        """(nodes, classes): the sum of the scaled class weights below each node."""
        weights = np.empty((self.n_nodes, self.n_classes))
        weights[~self.is_split] = self.scaled_class_weights().toarray()
        for _, nodes, left in reversed(self.splits_by_depth()):
            weights[nodes] = weights[left] + weights[left + 1]
        return weights

    def trees(self, start: int, stop: int) -> "Forest":
        """The trees from `start` up to `stop`. They share this forest's memory."""
        start, stop, _ = slice(start, stop).indices(self.n_trees)
        stop = max(start, stop)
        first, end = int(self.tree_size[:start].sum()), int(self.tree_size[:stop].sum())
        nodes = slice(first, end)
        splits = slice((first - start) // 2, (end - stop) // 2)
        leaves = slice((first + start) // 2, (end + stop) // 2)
        first_entry = int(self.leaf_n_classes[: leaves.start].sum(dtype=np.int64))
        n_entries = int(self.leaf_n_classes[leaves].sum(dtype=np.int64))
        entries = slice(first_entry, first_entry + n_entries)
        n_levels = sum(n_levels for _, n_levels in self.categorical)
        sets = slice(0, 0)
        if len(self.rank_sets):
            first_byte = int(self.set_sizes(slice(splits.start)).sum())
            sets = slice(first_byte, first_byte + int(self.set_sizes(splits).sum()))
        impure = slice(*(int(self.n_impure[:tree].sum()) for tree in (start, stop)))
        return replace(
            self,
            tree_size=self.tree_size[start:stop],
            is_split=self.is_split[nodes],
            weight=self.weight[nodes],
            feature=self.feature[splits],
            threshold=self.threshold[splits],
            missing_left=self.missing_left[splits],
            gain=self.gain[splits],
            leaf_mean=self.leaf_mean[leaves.start * self.n_outputs : leaves.stop * self.n_outputs],
            leaf_n_classes=self.leaf_n_classes[leaves],
            leaf_class=self.leaf_class[entries],
            leaf_class_weight=self.leaf_class_weight[entries],
            level_rank=self.level_rank[start * n_levels : stop * n_levels],
            rank_sets=self.rank_sets[sets],
            n_impure=self.n_impure[start:stop],
            impure_leaf=self.impure_leaf[impure],
            leaf_impurity=self.leaf_impurity[impure],
        )

    def each_tree(self) -> Iterator["Forest"]:
        # A slice counts the leaves before it, so halving keeps the whole pass short.
        if self.n_trees == 1:
            yield self
        elif half := self.n_trees // 2:
            yield from self.trees(0, half).each_tree()
            yield from self.trees(half, self.n_trees).each_tree()

    def ranks(self) -> dict[int, NDArray[np.uint16]]:
        """By categorical feature: its (trees, levels) part of `level_rank`."""
        ends = np.cumsum([0, *(n_levels for _, n_levels in self.categorical)])
        table = self.level_rank.reshape(self.n_trees, ends[-1])
        return {
            feature: table[:, ends[i] : ends[i + 1]]
            for i, (feature, _) in enumerate(self.categorical)
        }

    def with_categorical(self, categorical: tuple[tuple[int, int], ...]) -> "Forest":
        """With more categorical features, whose levels these trees see by their own numbers."""
        if categorical == self.categorical:
            return self
        ranks = self.ranks()
        tables = [
            ranks.get(feature, np.tile(np.arange(n_levels, dtype=np.uint16), (self.n_trees, 1)))
            for feature, n_levels in categorical
        ]
        return replace(self, categorical=categorical, level_rank=np.hstack(tables).ravel())

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Every array, by field name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    @staticmethod
    def join(parts: Iterable["Forest"]) -> "Forest":
        """The trees of `parts`, in order. Parts that nothing else holds are freed on the way."""
        states = [dict(vars(part)) for part in parts]
        joined = states[0]
        for name in list(joined):
            if len(states) > 1 and isinstance(joined[name], np.ndarray):
                joined[name] = np.concatenate([state.pop(name) for state in states])
        return Forest(**joined)

    def feature_importances(self) -> NDArray[np.float64]:
        """Each feature's share of a tree's gain, averaged over the trees that gain anything."""
        tree = self.split_trees()
        tree_gain = np.bincount(tree, self.gain, self.n_trees)
        gaining = tree_gain > 0
        shares = self.gain / np.where(gaining, tree_gain, 1)[tree]
        return np.bincount(self.feature, shares, self.n_features) / max(int(gaining.sum()), 1)
