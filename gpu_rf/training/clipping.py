"""Clip leaves, so that every tree is monotonic in the constrained features."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpu_rf.forest import Forest
from gpu_rf.training.pruning import class_leaves

CLIPPED_LEAF_WEIGHT = 2**30

Floats = NDArray[np.float64]


def clip_leaves(forest: Forest, monotonic: tuple[int, ...]) -> Forest:
    """Clip each leaf's mean, or class 1's share. `monotonic` has each feature's -1, 0 or 1."""
    if forest.n_outputs > 1 or forest.n_classes > 2:
        raise ValueError("Monotonic constraints need one output, with at most two classes.")
    if forest.n_classes == 0:
        lower, upper = _leaf_bounds(forest, forest.node_means()[:, 0], monotonic)
        # Adding zero leaves no -0.0, whose sign `clip` may settle either way.
        means = np.clip(forest.leaf_mean, lower, upper) + 0.0
        return replace(forest, leaf_mean=means)
    return _clip_shares(forest, monotonic) if forest.n_classes == 2 else forest


def _clip_shares(forest: Forest, monotonic: tuple[int, ...]) -> Forest:
    weights = forest.leaf_class_weights().toarray()
    positive, total = weights[:, 1], weights.sum(axis=1)
    shares = replace(forest, leaf_mean=positive / total).node_means()[:, 0]
    # Rounding keeps the bounds in order, and whole bounds compare exactly with a leaf's share.
    lower, upper = (
        np.rint(np.clip(bound, 0, 1) * CLIPPED_LEAF_WEIGHT).astype(np.int64)
        for bound in _leaf_bounds(forest, shares, monotonic)
    )
    too_low = positive * CLIPPED_LEAF_WEIGHT < lower * total
    clipped = too_low | (positive * CLIPPED_LEAF_WEIGHT > upper * total)
    bound = np.where(too_low, lower, upper)[clipped]
    weights[clipped] = np.stack([CLIPPED_LEAF_WEIGHT - bound, bound], axis=1)
    return replace(forest, **class_leaves(sparse.csr_array(weights)))


def _leaf_bounds(
    forest: Forest, values: Floats, monotonic: tuple[int, ...]
) -> tuple[Floats, Floats]:
    """Per leaf: its least and greatest value. `values` has the unclipped one of each node."""
    # Where only missing values go right, no change in a value crosses the split.
    direction = np.array(monotonic)[forest.feature] * np.isfinite(forest.threshold)
    lower, upper = np.full(forest.n_nodes, -np.inf), np.full(forest.n_nodes, np.inf)
    for splits, nodes, left in forest.splits_by_depth():
        low, high, right = lower[nodes], upper[nodes], left + 1
        middle = (np.clip(values[left], low, high) + np.clip(values[right], low, high)) / 2
        rises, falls = direction[splits] > 0, direction[splits] < 0
        lower[left], upper[left] = np.where(falls, middle, low), np.where(rises, middle, high)
        lower[right], upper[right] = np.where(rises, middle, low), np.where(falls, middle, high)
    return lower[~forest.is_split], upper[~forest.is_split]
