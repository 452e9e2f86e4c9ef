"""Random forests with sound weights, categories and several outputs, and naive linked trees."""

from dataclasses import dataclass, replace

import numpy as np

from gpu_rf.forest import Forest
from tests.reference.random_forests import forest_of, random_forest, with_levels


def shaped_forest(rng, classes=(3,), n_levels=(), most_gain=1000, set_share=0.6, **options):
    """`classes` has each output's classes, or zeros. The first features have `n_levels` levels."""
    forest = random_forest(rng, n_classes=0, **options)
    return _dressed(rng, forest, classes, n_levels, most_gain, set_share)


def deep_forest(rng, classes=(3,), depth=1200, most_gain=1000):
    """One chain that peels off feature 0's values 0, 1, 2 ... and a single leaf."""
    shapes = [[True] + [False, True] * (depth - 1) + [False, False], [False]]
    thresholds = np.arange(depth, dtype=np.float32) + 0.5
    forest = forest_of(shapes, [0] * (depth + 2), 0, n_features=4, thresholds=thresholds)
    return _dressed(rng, forest, classes, (), most_gain)


def _dressed(rng, forest, classes, n_levels, most_gain, set_share=0):
    n_leaves = len(forest.leaf_mean)
    weight = np.zeros(forest.n_nodes, np.uint32)
    weight[~forest.is_split] = leaf_weight = rng.integers(1, 30, n_leaves)
    for node, left in zip(
        np.flatnonzero(forest.is_split)[::-1], forest.left_children()[::-1], strict=True
    ):
        weight[node] = weight[left] + weight[left + 1]
    leaves = {"leaf_mean": rng.normal(size=n_leaves * len(classes))}
    if classes[0]:
        shares = [rng.dirichlet([0.3] * n_classes, n_leaves) for n_classes in classes]
        counts = np.hstack([rng.multinomial(leaf_weight, share) for share in shares])
        leaves = {
            "leaf_mean": np.empty(0),
            "n_impure": np.empty(0, np.int64),
            "leaf_n_classes": np.count_nonzero(counts, axis=1).astype(np.uint16),
            "leaf_class": counts.nonzero()[1].astype(np.uint16),
            "leaf_class_weight": counts[counts > 0].astype(np.uint32),
        }
    else:
        impure = np.arange(0, n_leaves, 3)
        forest = forest.with_impure_leaves(impure, 1 + impure / 8)
    return replace(
        with_levels(rng, forest, n_levels, set_share),
        n_classes=sum(classes),
        weight=weight,
        gain=rng.integers(most_gain + 1, size=len(forest.gain)).astype(np.float64),
        n_outputs=len(classes),
        output_classes=classes if len(classes) > 1 and classes[0] else (),
        **leaves,
    )


@dataclass(eq=False)
class Node:
    number: int  # in its tree
    weight: int
    total: np.ndarray | None = None  # the class weights, or weight times the means
    split: int | None = None  # its place in the split arrays
    children: tuple = ()


def linked_trees(forest: Forest):
    """Each tree's nodes, in order, read one by one."""
    trees, at, split, leaf, entry = [], 0, 0, 0, 0
    for size in forest.tree_size:
        nodes = [Node(i, int(forest.weight[at + i])) for i in range(size)]
        unclaimed = iter(nodes[1:])
        for node in nodes:
            if forest.is_split[at + node.number]:
                node.split, node.children = split, (next(unclaimed), next(unclaimed))
                split += 1
                continue
            if forest.n_classes:
                entries = slice(entry, entry := entry + int(forest.leaf_n_classes[leaf]))
                node.total = np.zeros(forest.n_classes)
                node.total[forest.leaf_class[entries]] = forest.leaf_class_weight[entries]
            else:
                node.total = node.weight * forest.leaf_mean.reshape(-1, forest.n_outputs)[leaf]
            leaf += 1
        for node in reversed(nodes):
            if node.children:
                node.total = node.children[0].total + node.children[1].total
        trees.append(nodes)
        at += size
    return trees


def assert_same_forest(actual, expected):
    assert vars(actual).keys() == vars(expected).keys()
    for name, value in vars(expected).items():
        np.testing.assert_array_equal(getattr(actual, name), value, name, strict=True)
