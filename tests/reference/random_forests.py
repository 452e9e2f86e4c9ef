"""Forests of random shape that were never grown, and a naive way to predict with any forest."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from gpu_rf.forest import NO_RANK, Forest

# Levels of the first features: sets of 1 to 32 bytes, whole and not, and features that have none.
SET_SIZES = [(3, 8, 9), (256, 2, 17), (33, 300, 249)]


def random_forest(
    rng, n_trees=5, n_features=4, n_classes=3, most_splits=20, thresholds=None, most_weight=40
):
    """Thresholds are drawn from `thresholds`. With no classes, it is a regressor."""
    if thresholds is None:
        thresholds = np.float32([*range(-4, 5), 0.5, -2.5, np.inf])
    shapes = [_random_shape(rng, rng.integers(most_splits + 1)) for _ in range(n_trees)]
    n_splits = sum(map(sum, shapes))
    leaves = [
        _random_leaf(rng, n_classes, most_weight) if n_classes else rng.normal()
        for _ in range(n_splits + n_trees)
    ]
    features = rng.integers(n_features, size=n_splits)
    missing_left = rng.random(n_splits) < 0.5
    thresholds = rng.choice(thresholds, n_splits)
    return forest_of(shapes, leaves, n_classes, n_features, features, thresholds, missing_left)


def forest_of(
    shapes, leaves, n_classes, n_features=1, features=0, thresholds=0.0, missing_left=False
):
    """`shapes` has each tree's `is_split`. A leaf is a mean, or its weight by class."""
    is_split = np.concatenate(shapes).astype(bool)
    n_splits = is_split.sum()
    weighted = leaves if n_classes else []
    weight = np.ones(len(is_split), np.uint32)
    if n_classes:
        weight[~is_split] = [sum(leaf.values()) for leaf in leaves]
    return Forest(
        n_features=n_features,
        n_classes=n_classes,
        tree_size=np.array(list(map(len, shapes))),
        is_split=is_split,
        weight=weight,
        feature=np.full(n_splits, features, np.int32),
        threshold=np.full(n_splits, thresholds),
        missing_left=np.full(n_splits, missing_left),
        gain=np.ones(n_splits),
        leaf_mean=np.array([] if n_classes else leaves, np.float64),
        leaf_n_classes=np.array(list(map(len, weighted)), np.uint16),
        leaf_class=np.array([c for leaf in weighted for c in sorted(leaf)], np.uint16),
        leaf_class_weight=np.array([leaf[c] for leaf in weighted for c in sorted(leaf)], np.uint32),
    )


def with_levels(rng, forest, n_levels, set_share=0.6):
    """Make the first features categorical. Where growth could, that share of splits get sets."""
    threshold, ranks = forest.threshold.copy(), [np.empty((forest.n_trees, 0))]
    for feature, n in enumerate(n_levels):
        chosen = np.flatnonzero(forest.feature == feature)
        threshold[chosen] = rng.choice([*np.arange(1, 2 * n - 1) / 2, np.inf], len(chosen))
        ranks.append(np.array([rng.permutation(n) for _ in range(forest.n_trees)]))
        ranks[-1][rng.random(ranks[-1].shape) < 0.1] = NO_RANK
        if 3 <= n <= 256:
            threshold[chosen[rng.random(len(chosen)) < set_share]] = np.nan
    n_bytes = sum(-(-n_levels[feature] // 8) for feature in forest.feature[np.isnan(threshold)])
    return replace(
        forest,
        threshold=threshold,
        categorical=tuple(enumerate(n_levels)),
        level_rank=np.hstack(ranks).astype(np.uint16).ravel(),
        rank_sets=rng.integers(256, size=n_bytes, dtype=np.uint8),
    )


def with_level_rows(rng, X, forest):
    """A copy of X with levels in its categorical columns, some of them unseen. NaN stays."""
    X = X.copy()
    for feature, n_levels in forest.categorical:
        known = ~np.isnan(X[:, feature])
        X[known, feature] = rng.integers(-1, n_levels + 1, known.sum())
    return X


def _random_shape(rng, n_splits):
    is_split, n_waiting = [], 1
    while n_waiting:
        splits = bool(n_splits > 0 and (n_waiting == 1 or rng.random() < 0.6))
        is_split.append(splits)
        n_waiting += 1 if splits else -1
        n_splits -= splits
    return is_split


def _random_leaf(rng, n_classes, most_weight):
    classes = rng.choice(n_classes, min(n_classes, rng.choice([1, 1, 2, 5])), replace=False)
    return {int(c): int(rng.integers(1, most_weight + 1)) for c in classes}


def naive_sets(forest):
    """Per split: the ranks that go left, or None if it has a threshold."""
    octets, n_levels, sets = iter(forest.rank_sets.tolist()), dict(forest.categorical), []
    for feature, threshold in zip(forest.feature, forest.threshold, strict=True):
        if threshold == threshold:
            sets.append(None)
            continue
        own = bytes(next(octets) for _ in range(0, n_levels[feature], 8))
        bits = int.from_bytes(own, "little")
        sets.append({rank for rank in range(n_levels[feature]) if bits >> rank & 1})
    assert next(octets, None) is None
    return sets


def naive_router(forest):
    """A function that says whether a tree's split sends a value left."""
    sets, cells, rank_of = naive_sets(forest), iter(forest.level_rank.tolist()), {}
    for tree in range(forest.n_trees):
        for feature, n_levels in forest.categorical:
            rank_of[tree, feature] = {level: next(cells) for level in range(n_levels)}

    def goes_left(tree, split, x):
        if (ranks := rank_of.get((tree, forest.feature[split]))) is not None:
            x = np.nan if ranks.get(x, NO_RANK) == NO_RANK else ranks[x]
        if x != x:
            return forest.missing_left[split]
        return x < float(forest.threshold[split]) if sets[split] is None else x in sets[split]

    return goes_left


def naive_apply(forest, X):
    """Row by row and tree by tree, in Python floats."""
    goes_left = naive_router(forest)
    reached = np.empty((len(X), forest.n_trees), np.int64)
    first_node = first_split = 0
    for tree, size in enumerate(forest.tree_size):
        split_nodes = np.flatnonzero(forest.is_split[first_node : first_node + size]).tolist()
        rank = {node: j for j, node in enumerate(split_nodes)}
        for row, values in enumerate(X.tolist()):
            node = 0
            while node in rank:
                split = first_split + rank[node]
                left = goes_left(tree, split, float(values[forest.feature[split]]))
                node = 2 * rank[node] + (1 if left else 2)
            reached[row, tree] = node
        first_node, first_split = first_node + size, first_split + len(rank)
    return reached


def naive_leaves(forest, X):
    """(rows, trees): places in the leaf arrays."""
    nodes = naive_apply(forest, X) + np.cumsum(forest.tree_size) - forest.tree_size
    return np.searchsorted(np.flatnonzero(~forest.is_split), nodes)


def naive_proba(forest, X, voting):
    """In exact fractions, rounded once at the end."""
    ends = np.cumsum(forest.leaf_n_classes).tolist()
    proba = np.zeros((len(X), forest.n_classes))
    for row, leaves in enumerate(naive_leaves(forest, X)):
        votes = {}
        for leaf in leaves:
            entries = slice(ends[leaf] - int(forest.leaf_n_classes[leaf]), ends[leaf])
            weights = forest.leaf_class_weight[entries].tolist()
            classes = forest.leaf_class[entries].tolist()
            shares = {c: Fraction(w, sum(weights)) for c, w in zip(classes, weights, strict=True)}
            top = max(shares, key=shares.get)
            cast = {"soft": shares, "hard": {top: Fraction(1)}, "confidence": {top: shares[top]}}
            for c, vote in cast[voting].items():
                votes[c] = votes.get(c, 0) + vote
        for c, vote in votes.items():
            proba[row, c] = vote / sum(votes.values())
    return proba


def all_results(predictor, forest, X):
    """Everything that a predictor gives for X, the leaves first."""
    if not forest.n_classes:
        return [predictor.apply(X), predictor.predict_mean(X)]
    results, labels = [predictor.apply(X)], np.arange(forest.n_classes) * 2**40 - 7
    for voting in ("soft", "hard", "confidence"):
        results += [predictor.predict_proba(X, voting), predictor.predict_class(X, voting, labels)]
    return results
