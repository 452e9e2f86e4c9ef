from dataclasses import replace

import numpy as np
import pytest

from gpu_rf.backends.cuda.backend import CudaBackend
from gpu_rf.backends.numpy.backend import NumpyBackend
from gpu_rf.core.criteria import Criterion
from gpu_rf.core.rules import GrowthRules
from gpu_rf.forest import Forest
from gpu_rf.training.clipping import clip_leaves
from gpu_rf.training.growth import grow_forest
from tests.reference.random_forests import forest_of
from tests.reference.shaped_forests import (
    assert_same_forest,
    deep_forest,
    linked_trees,
    shaped_forest,
)

MONOTONIC = (0, 1, -1, 1)


def naive_clipped(forest, monotonic):
    """The leaves' means, or their shares of class 1."""
    clipped = []
    for tree in linked_trees(forest):
        bounds = {tree[0]: (-np.inf, np.inf)}
        for node in tree:
            low, high = bounds[node]
            values = [min(max(n.total[-1] / n.weight, low), high) for n in node.children or [node]]
            if not node.children:
                clipped += values
                continue
            direction, middle = monotonic[forest.feature[node.split]], sum(values) / 2
            halves = [(low, middle), (middle, high)]
            if direction == 0 or forest.threshold[node.split] == np.inf:
                halves = [(low, high)] * 2
            bounds.update(zip(node.children, halves[:: direction or 1], strict=True))
    return clipped


def assert_monotonic(forest, monotonic, X, steps):
    predictor = NumpyBackend(1).predictor(forest)
    for feature in np.flatnonzero(monotonic):
        swept = np.repeat(X, len(steps), axis=0)
        swept[:, feature] = np.tile(steps, len(X))
        if forest.n_classes:
            votings = ("soft", "hard", "confidence")
            curves = [predictor.predict_proba(swept, voting)[:, 1] for voting in votings]
        else:
            curves = [predictor.predict_mean(swept)]
        rises = np.diff(np.reshape(curves, (-1, len(steps)))) * monotonic[feature]
        assert rises.min() >= 0 and rises.max() > 0


@pytest.mark.parametrize("classes", [(0,), (2,)], ids=str)
@pytest.mark.parametrize("make", [shaped_forest, deep_forest])
def test_leaves_are_clipped_as_one_by_one(make, classes):
    forest = make(np.random.default_rng(0), classes)
    monotonic = MONOTONIC if make is shaped_forest else (1, 0, 0, 0)
    clipped = clip_leaves(forest, monotonic)
    if forest.n_classes:
        weights = clipped.leaf_class_weights().toarray()
        actual, tolerance = weights[:, 1] / weights.sum(axis=1), 2.0**-30
        assert clipped.leaf_class_weight.min() > 0
        np.testing.assert_allclose(clipped.node_class_weights().sum(axis=1), forest.weight)
    else:
        actual, tolerance = clipped.leaf_mean, 1e-9
    np.testing.assert_allclose(actual, naive_clipped(forest, monotonic), rtol=0, atol=tolerance)


@pytest.mark.parametrize("classes", [(0,), (2,)], ids=str)
@pytest.mark.parametrize("seed", range(5))
def test_any_forest_becomes_exactly_monotonic(classes, seed):
    rng = np.random.default_rng(seed)
    forest = shaped_forest(rng, classes, (6,), n_trees=30, most_splits=80)
    X = np.where(rng.random((60, 4)) < 0.15, np.nan, rng.integers(-5, 6, (60, 4)))
    assert_monotonic(clip_leaves(forest, MONOTONIC), MONOTONIC, X, np.arange(-10, 11) / 2)


@pytest.mark.parametrize("low", [0.0, 0.1, -0.1])
def test_leaves_a_last_bit_apart_cannot_make_the_mean_fall(low):
    high, X = low + 2.0**-55, np.array([[0.0], [1.0]])
    means, thresholds = [-4, -3, -2, low, high, 2, 3, 4], [0.5, -2, 3, -3, -1, 2, 4]
    first = forest_of([[1] * 7 + [0] * 8], means, 0, thresholds=thresholds)
    first.weight[:7] = 8, 4, 4, 2, 2, 2, 2
    for other in np.linspace(-1, 1, 101):
        forest = Forest.join([first, forest_of([[0], [0]], [other, other / 3], 0)])
        before, after = NumpyBackend(1).predictor(clip_leaves(forest, (1,))).predict_mean(X)
        assert before <= after


def test_a_last_bit_in_any_tree_cannot_make_the_mean_fall(device):
    rng, n_steps = np.random.default_rng(0), 64
    shape, X = [1] * (n_steps - 1) + [0] * n_steps, np.arange(float(n_steps))[:, None]
    cuts = [(i + 0.5) * n_steps / 2**depth - 0.5 for depth in range(6) for i in range(2**depth)]
    for rising in range(3):
        means = rng.normal(size=(3, 1)).repeat(n_steps, axis=1)
        means[rising] = 0.01 + np.spacing(0.01) * np.arange(n_steps) * 7
        forest = Forest.join([forest_of([shape], own, 0, thresholds=cuts) for own in means])
        expected = np.clip(means.cumsum(axis=0)[-1] / 3, means.min(axis=0), means.max(axis=0))
        for backend in NumpyBackend(1), CudaBackend(device):
            with backend.activate():
                found = backend.predictor(forest).predict_mean(X)
            assert np.diff(found).min() >= 0
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("means", [[0.1, 0.1001, 0.2, 1e15], 1e9 + np.arange(4) * 1e-6], ids=str)
def test_outliers_and_offsets_change_no_leaves(means):
    forest = forest_of([[1, 1, 1, 0, 0, 0, 0]], means, 0, n_features=2)
    forest.weight[:3] = 4, 2, 2
    assert_same_forest(clip_leaves(forest, (0, 1)), forest)


def test_leaves_within_their_bounds_are_untouched():
    forest = forest_of([[1, 0, 0], [0]], [{0: 2, 1: 1}, {1: 3}, {0: 4}], n_classes=2)
    forest.weight[0] = 6
    assert_same_forest(clip_leaves(forest, (1,)), forest)


@pytest.mark.parametrize("classes", [(3,), (0, 0), (2, 2)], ids=str)
def test_other_targets_are_refused(classes):
    with pytest.raises(ValueError, match="one output, with at most two classes"):
        clip_leaves(shaped_forest(np.random.default_rng(0), classes), MONOTONIC)


@pytest.mark.parametrize("n_classes", [0, 2])
def test_both_backends_grow_the_same_monotonic_forest(device, n_classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 4))
    y = X @ [1, 1, -1, 1] + rng.normal(size=150)
    X[rng.random(X.shape) < 0.05] = np.nan
    rules = GrowthRules(0, Criterion.VARIANCE, 0, 2, 150, monotonic=MONOTONIC, max_leaf_nodes=20)
    if n_classes:
        y, rules = (
            (y > 0).astype(np.uint16),
            replace(rules, criterion=Criterion.ENTROPY, n_classes=2),
        )
    forests = []
    for backend in NumpyBackend(1), CudaBackend(device):
        with backend.activate():
            forests.append(grow_forest(backend.encode(X).grower(y, rules), range(4)))
    assert_same_forest(*forests)
    assert_monotonic(forests[0], MONOTONIC, X, np.linspace(-3, 3, 60))
