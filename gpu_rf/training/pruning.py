"""Choose the splits that a pruning keeps, and cut the rest away."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpu_rf.forest import Forest

# Gains are rounded, and a branch that gains exactly its price must still be pruned.
_PRICE_SLACK = 1 + 2.0**-18


def best_first_splits(forest: Forest, most_splits: int) -> NDArray[np.bool_]:
    """Per split: whether it is among the first `most_splits` that best-first growth makes.

    A split's *gate* is its nearest ancestor that gains less. Once a gate is split, all that waited
    behind it outranks the rest of the frontier. So best-first order is the preorder of the tree of
    gates, with each gate's children by falling gain.
    """
    is_contender = _contenders(forest, most_splits)
    contenders = np.flatnonzero(is_contender)
    n_contenders = len(contenders)
    place = np.cumsum(is_contender) - 1
    by_depth = [place[splits[is_contender[splits]]] for splits, _, _ in forest.splits_by_depth()]

    # After the contenders comes one gate for each tree, above its root.
    gain = np.concatenate([forest.gain[contenders], np.full(forest.n_trees, -np.inf)])
    nodes = np.flatnonzero(forest.is_split)[contenders]
    parents = forest.parents()[nodes]
    above_root = n_contenders + forest.split_trees()[contenders]
    gate = np.where(parents < 0, above_root, np.searchsorted(nodes, parents))
    climbing = np.arange(n_contenders)
    while len(climbing := climbing[gain[gate[climbing]] >= gain[climbing]]):
        gate[climbing] = gate[gate[climbing]]

    size = np.ones(len(gain), np.int64)
    for at in reversed(by_depth):
        np.add.at(size, gate[at], size[at])
    order = np.lexsort((-gain[:n_contenders], gate))
    size_before = np.cumsum(size[order]) - size[order]
    turn = np.zeros(len(gain), np.int64)
    turn[order] = 1 + size_before - size_before[np.searchsorted(gate[order], gate[order])]
    for at in by_depth:
        turn[at] += turn[gate[at]]
    is_contender[contenders] = turn[:n_contenders] <= most_splits
    return is_contender


def _contenders(forest: Forest, most_splits: int) -> NDArray[np.bool_]:
    """Per split: whether it could be among the first `most_splits`. The rest need no sorting.

    A split is made after all those whose path from the root has a greater least gain.
    """
    path_gain = np.full(forest.n_nodes, np.inf)
    for splits, nodes, left in forest.splits_by_depth():
        least = np.minimum(path_gain[nodes], forest.gain[splits])
        path_gain[nodes] = path_gain[left] = path_gain[left + 1] = least
    path_gain = path_gain[forest.is_split]
    n_splits = forest.tree_size // 2
    cutoffs = [
        np.partition(tree, -most_splits)[-most_splits] if len(tree) > most_splits else -np.inf
        for tree in np.split(path_gain, np.cumsum(n_splits)[:-1])
    ]
    return path_gain >= np.repeat(cutoffs, n_splits)


def worthwhile_splits(forest: Forest, ccp_alpha: float) -> NDArray[np.bool_]:
    """Per split: whether the best branch from it gains more than `ccp_alpha` for each split."""
    price = ccp_alpha * _PRICE_SLACK * forest.weight[forest.roots()][forest.split_trees()]
    profit = np.zeros(forest.n_nodes)
    for splits, nodes, left in reversed(forest.splits_by_depth()):
        below = profit[left] + profit[left + 1]
        profit[nodes] = np.maximum(forest.gain[splits] - price[splits] + below, 0)
    return profit[forest.is_split] > 0


def keep_splits(forest: Forest, wanted: NDArray[np.bool_]) -> Forest:
    """The forest with a leaf in place of each split that is not wanted, and nothing below it."""
    if wanted.all():
        return forest
    # Per node: itself if it stays, or else the ancestor that becomes a leaf.
    owner = np.arange(forest.n_nodes)
    stays, is_split = np.ones(forest.n_nodes, bool), forest.is_split.copy()
    for splits, nodes, left in forest.splits_by_depth():
        is_split[nodes] = kept = wanted[splits] & stays[nodes]
        cut, below = nodes[~kept], left[~kept]
        owner[below] = owner[below + 1] = owner[cut]
        stays[below] = stays[below + 1] = False

    is_leaf, kept = stays & ~is_split, is_split[forest.is_split]
    leaves: dict[str, Any]
    if forest.n_classes:
        new_leaf = (np.cumsum(is_leaf) - 1)[owner[~forest.is_split]]
        cells = np.repeat(new_leaf, forest.leaf_n_classes), forest.leaf_class
        leaves = class_leaves(sparse.csr_array((forest.leaf_class_weight, cells)))
    else:
        leaves = {"leaf_mean": forest.node_means()[is_leaf].ravel()}
    pruned = replace(
        forest,
        tree_size=2 * np.bincount(forest.split_trees()[kept], minlength=forest.n_trees) + 1,
        is_split=is_split[stays],
        weight=forest.weight[stays],
        feature=forest.feature[kept],
        threshold=forest.threshold[kept],
        missing_left=forest.missing_left[kept],
        gain=forest.gain[kept],
        rank_sets=forest.rank_sets[kept.repeat(forest.set_sizes())],
        **leaves,
    )
    if forest.n_classes:
        return pruned
    impurities = forest.node_impurities(forest.leaf_impurities())[is_leaf]
    return pruned.with_impure_leaves(np.arange(len(impurities)), impurities)


def class_leaves(weights: sparse.csr_array) -> dict[str, Any]:
    """A forest's leaf arrays, from (leaves, classes) weights."""
    weights.sum_duplicates()
    return {
        "leaf_n_classes": np.diff(weights.indptr).astype(np.uint16),
        "leaf_class": weights.indices.astype(np.uint16),
        "leaf_class_weight": weights.data.astype(np.uint32),
    }
