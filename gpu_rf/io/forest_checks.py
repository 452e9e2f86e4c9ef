"""Prove that a stored forest is safe to walk: kernels check no index."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.rules import GrowthRules
from gpu_rf.forest import NO_RANK, Forest
from gpu_rf.io.errors import require
from gpu_rf.limits import MAX_CLASSES, MAX_FEATURES, MAX_LEVELS

DTYPES = {
    "tree_size": ["int64"],
    "is_split": ["bool"],
    "weight": ["uint32"],
    "feature": ["int32"],
    "threshold": ["float32", "float64"],
    "missing_left": ["bool"],
    "gain": ["float64"],
    "leaf_mean": ["float64"],
    "leaf_n_classes": ["uint16"],
    "leaf_class": ["uint16"],
    "leaf_class_weight": ["uint32"],
    "level_rank": ["uint16"],
    "rank_sets": ["uint8"],
    "n_impure": ["int64"],
    "impure_leaf": ["uint32"],
    "leaf_impurity": ["float64"],
}


def check_forest(forest: Forest) -> None:
    """Raises `ModelFileError`. Each step may rely on those before it."""
    _check_counts(forest)
    _check_dtypes(forest)
    _check_trees(forest)
    _check_lengths(forest)
    _check_values(forest)
    _check_levels(forest)
    if forest.n_classes:
        _check_leaf_classes(forest)
    else:
        _check_impure_leaves(forest)


def _check_counts(forest: Forest) -> None:
    require(is_count(forest.n_features, 1, MAX_FEATURES), "n_features is out of range")
    require(is_count(forest.n_classes, 0, MAX_CLASSES), "n_classes is out of range")
    require(is_count(forest.n_outputs, 1, 2**31 - 1), "n_outputs is out of range")
    classes = forest.classes_per_output
    if forest.n_classes or forest.output_classes:
        require(
            all(is_count(n, 1, MAX_CLASSES) for n in classes)
            and (len(classes), sum(classes)) == (forest.n_outputs, forest.n_classes),
            "the outputs' classes don't add up",
        )
    previous = -1
    for feature, n_levels in forest.categorical:
        require(
            is_count(feature, previous + 1, forest.n_features - 1)
            and is_count(n_levels, 0, MAX_LEVELS),
            "a categorical feature is out of range",
        )
        previous = feature


def _check_dtypes(forest: Forest) -> None:
    for name, dtypes in DTYPES.items():
        array = getattr(forest, name)
        require(
            isinstance(array, np.ndarray) and array.ndim == 1 and array.dtype in dtypes,
            f"{name} is not a vector of {' or '.join(dtypes)}",
        )
        if array.dtype == bool:
            require(_lies_within(array.view(np.uint8), 0, 1), f"{name} is not all 0 and 1")


def _check_trees(forest: Forest) -> None:
    sizes, n_nodes = forest.tree_size, forest.n_nodes
    require(
        len(sizes) and _lies_within(sizes, 1, n_nodes) and sum(sizes.tolist()) == n_nodes,
        "the trees' sizes don't add up to the nodes",
    )
    nodes = np.flatnonzero(forest.is_split)
    n_splits = np.diff(np.searchsorted(nodes, np.cumsum(sizes)), prepend=0)
    require((2 * n_splits + 1 == sizes).all(), "a tree's splits don't match its nodes")
    # With that, every node has one parent, and it comes first: no walk can loop or stray.
    require((nodes < forest.left_children()).all(), "a split comes after its children")


def _check_lengths(forest: Forest) -> None:
    n_splits = (forest.n_nodes - forest.n_trees) // 2
    n_leaves = forest.n_nodes - n_splits
    n_entries = int(forest.leaf_n_classes.sum(dtype=np.int64))
    lengths = {
        "weight": forest.n_nodes,
        **dict.fromkeys(["feature", "threshold", "missing_left", "gain"], n_splits),
        "leaf_mean": 0 if forest.n_classes else n_leaves * forest.n_outputs,
        "leaf_n_classes": n_leaves if forest.n_classes else 0,
        **dict.fromkeys(["leaf_class", "leaf_class_weight"], n_entries),
        "level_rank": forest.n_trees * sum(n_levels for _, n_levels in forest.categorical),
        "n_impure": 0 if forest.n_classes else forest.n_trees,
        **dict.fromkeys(["impure_leaf", "leaf_impurity"], sum(forest.n_impure.tolist())),
    }
    for name, length in lengths.items():
        found = len(getattr(forest, name))
        require(found == length, f"{name} has {found:,} items instead of {length:,}")


def _check_values(forest: Forest) -> None:
    require(_lies_within(forest.feature, 0, forest.n_features - 1), "a feature is out of range")
    require(forest.weight.all(), "a node has no weight")
    require(np.isfinite(forest.gain).all(), "a gain is not finite")
    require(np.isfinite(forest.leaf_mean).all(), "a leaf's mean is not finite")


def _check_levels(forest: Forest) -> None:
    on_levels = forest.n_levels().astype(bool)[forest.feature]
    require(not (np.isnan(forest.threshold) & ~on_levels).any(), "a threshold is NaN")
    require(not ((forest.threshold < 0) & on_levels).any(), "a threshold on ranks is negative")
    require(len(forest.rank_sets) == forest.set_sizes().sum(), "the sets don't match their splits")
    for ranks in forest.ranks().values():
        require(((ranks < ranks.shape[1]) | (ranks == NO_RANK)).all(), "a rank is out of range")


def _check_impure_leaves(forest: Forest) -> None:
    require(forest.n_impure.min() >= 0, "a count of impure leaves is negative")
    starts, counts = forest.leaf_starts(), forest.n_impure
    leaves = starts[:-1].repeat(counts) + forest.impure_leaf
    require((leaves < starts[1:].repeat(counts)).all(), "an impure leaf is out of range")
    require((leaves[1:] > leaves[:-1]).all(), "the impure leaves are out of order")
    impurities = forest.leaf_impurity
    require(((impurities > 0) & (impurities < np.inf)).all(), "a leaf's impurity is out of range")


def _check_leaf_classes(forest: Forest) -> None:
    counts, classes, weights = forest.leaf_n_classes, forest.leaf_class, forest.leaf_class_weight
    require(counts.all(), "a leaf has no class")
    require(_lies_within(classes, 0, forest.n_classes - 1), "a leaf's class is out of range")
    require(weights.all(), "a leaf's class has no weight")
    if len(classes) == len(counts) and forest.n_outputs == 1:
        return
    firsts = np.cumsum(counts, dtype=np.int64) - counts
    ascends = np.concatenate([[True], classes[1:] > classes[:-1]])
    ascends[firsts] = True
    require(ascends.all(), "a leaf's classes are out of order")
    # Where each leaf's classes of each output start.
    starts = firsts
    if forest.n_outputs > 1:
        outputs = np.searchsorted(np.cumsum(forest.output_classes), classes, "right")
        starts = np.union1d(firsts, np.flatnonzero(np.diff(outputs)) + 1)
        require(len(starts) == len(counts) * forest.n_outputs, "a leaf lacks an output")
    totals = np.add.reduceat(weights, starts, dtype=np.int64)
    require(totals.max() < 2**32, "a leaf's weight overflows")


def follows(forest: Forest, rules: GrowthRules) -> bool:
    """Whether the trees have the classes, outputs and levels that the rules give."""
    shape = ("n_classes", "n_outputs", "output_classes")
    is_alike = all(getattr(rules, name) == getattr(forest, name) for name in shape)
    return is_alike and rules.all_categorical == forest.categorical


def is_count(value: object, least: int, most: int) -> bool:
    return isinstance(value, int | np.integer) and least <= int(value) <= most


def _lies_within(array: NDArray[Any], least: int, most: int) -> bool:
    return not len(array) or least <= array.min() <= array.max() <= most
