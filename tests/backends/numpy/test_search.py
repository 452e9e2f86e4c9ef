"""The grown trees against textbook CART, with float impurities and raw values."""

import numpy as np
import pytest

from gpu_rf.backends.numpy.encoding.binning import encode
from gpu_rf.backends.numpy.growing.grower import NumpyGrower
from gpu_rf.core.criteria import Criterion
from gpu_rf.core.rules import GrowthRules
from gpu_rf.training.growth import grow_batch
from tests.reference.naive_forest import CRITERIA, PLACE_OF, bag


def weighted_impurity(criterion, y, weights):
    total = weights.sum()
    if criterion == Criterion.VARIANCE:
        return weights @ (y - np.average(y, weights=weights)) ** 2
    shares = np.bincount(y, weights) / total
    shares = shares[shares > 0]
    return total * (
        -shares @ np.log2(shares) if criterion == Criterion.ENTROPY else 1 - shares @ shares
    )


def gain_of(criterion, y, weights, left):
    children = sum(weighted_impurity(criterion, y[side], weights[side]) for side in (left, ~left))
    return weighted_impurity(criterion, y, weights) - children


def every_split(X, min_rows):
    for column in X.T:
        missing = np.isnan(column)
        for value in np.unique(column[~missing]):
            for left in (column <= value, (column <= value) | missing):
                if min_rows <= left.sum() <= len(left) - min_rows:
                    yield left


@pytest.mark.parametrize("criterion", CRITERIA, ids=lambda criterion: criterion.name)
@pytest.mark.parametrize("seed", range(4))
def test_every_split_is_a_best_exact_split_with_the_right_gain(seed, criterion):
    rng = np.random.default_rng([seed, PLACE_OF[criterion]])
    X = rng.integers(0, [2, 5, 12, 25], (200, 4)) ** 2 / 4
    signal = np.sin(X).sum(axis=1) + rng.normal(size=len(X))
    X[rng.random(X.shape) < 0.1 * (seed % 2)] = np.nan
    n_classes = [2, 4, 4, 0][PLACE_OF[criterion]]
    y = (signal.astype(int) % n_classes).astype(np.uint16) if n_classes else signal
    rules = GrowthRules(seed, criterion, n_classes, 4, len(X), min_samples_leaf=1 + seed // 2 * 2)
    forest = grow_batch(NumpyGrower(encode(X, 1), y, rules, 1), range(1))

    weights = np.bincount(list(bag(rules, 0, len(X)).elements()), minlength=len(X))
    nodes, leaves = [np.flatnonzero(weights)], []
    splits = zip(forest.feature, forest.threshold, forest.missing_left, forest.gain, strict=True)
    for rows, is_split, weight in zip(nodes, forest.is_split, forest.weight, strict=True):
        assert weight == weights[rows].sum()
        lefts = list(every_split(X[rows], rules.min_samples_leaf))
        assert is_split == (len(lefts) > 0 and len(set(y[rows])) > 1)
        if not is_split:
            leaves.append(rows)
            continue
        feature, threshold, missing_left, gain = next(splits)
        column = X[rows, feature]
        left = np.where(np.isnan(column), missing_left, column < threshold)
        best = max(gain_of(criterion, y[rows], weights[rows], other) for other in lefts)
        close = pytest.approx(best, rel=1e-5, abs=1e-5)
        assert gain_of(criterion, y[rows], weights[rows], left) == close
        assert gain == close
        nodes += [rows[left], rows[~left]]

    assert len(leaves) > 15
    if n_classes:
        counts = np.array([np.bincount(y[rows], weights[rows], n_classes) for rows in leaves])
        np.testing.assert_array_equal(forest.leaf_class, counts.nonzero()[1])
        np.testing.assert_array_equal(forest.leaf_class_weight, counts[counts > 0])
    else:
        means = [np.average(y[rows], weights=weights[rows]) for rows in leaves]
        np.testing.assert_allclose(forest.leaf_mean, means, atol=1e-8)
