"""Estimators around made-up forests, and rows that sit on their thresholds."""

import numpy as np

from gpu_rf import RandomForestClassifier, RandomForestRegressor
from gpu_rf.backends.numpy.backend import NumpyBackend
from gpu_rf.data.schema import Schema
from tests.reference.shaped_forests import deep_forest, shaped_forest

CLASSES = [(0,), (0, 0, 0), (1,), (2,), (6,), (2, 4)]
LEVELS = [
    np.array([3.0, 0.0, 700.0, 41.0, 5.0]),
    np.array([f"level {i}" for i in range(70)], object),
]


def estimator_of(forest, voting="soft", levels=LEVELS):
    """Its labels are 10, 20 ... in each output."""
    if forest.n_classes:
        estimator = RandomForestClassifier(voting=voting, device="cpu")
        labels = [np.arange(1, n + 1) * 10 for n in forest.classes_per_output]
        estimator.classes_ = labels if len(labels) > 1 else labels[0]
    else:
        estimator = RandomForestRegressor(device="cpu")
    estimator.forest_, estimator.n_features_in_ = forest, forest.n_features
    by_feature = {feature: tuple(levels[feature].tolist()) for feature, _ in forest.categorical}
    kinds = dict.fromkeys(by_feature, "category")
    estimator.schema_ = Schema(forest.n_features, kinds=kinds, levels=by_feature)
    return estimator


def forests(classes, dtype, categorical=False):
    """Bushy trees; single leaves; and, without categories, a chain of 1,200 splits."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    awkward = [0, info.smallest_subnormal, -info.smallest_normal, 1e38, np.inf]
    thresholds = np.array([*rng.normal(size=12), *awkward], dtype)
    n_levels = tuple(map(len, LEVELS)) if categorical else ()
    for n_trees, most_splits in ((9, 60), (9, 1), (1, 0)):
        yield shaped_forest(
            rng, classes, n_levels, n_trees=n_trees, most_splits=most_splits, thresholds=thresholds
        )
    if not categorical:
        yield deep_forest(rng, classes)


def rows_for(forest, dtype, n_rows=1500):
    """Values at the thresholds, next to them and missing. Categories are level numbers."""
    rng = np.random.default_rng(1)
    at = np.pad(forest.threshold[np.isfinite(forest.threshold)], (0, 1)).astype(dtype)
    values = np.concatenate([at, np.nextafter(at, dtype(np.inf)), np.nextafter(at, dtype(-np.inf))])
    X = rng.choice(values, (n_rows, forest.n_features))
    for feature, n_levels in forest.categorical:
        X[:, feature] = rng.integers(n_levels + 1, size=n_rows)  # The last one is unseen.
    X[rng.random(X.shape) < 0.1] = np.nan
    return X


def with_level_values(X, forest):
    """X as a user has it: numeric levels by value, and 9 for an unseen one."""
    X = X.copy()
    if forest.categorical:
        known = ~np.isnan(X[:, 0])
        X[known, 0] = np.append(LEVELS[0], 9)[X[known, 0].astype(int)]
    return X


def expected(forest, X, voting="soft"):
    """Per output: (rows, classes) shares, or (rows, 1) means."""
    predictor = NumpyBackend(1).predictor(forest)
    if forest.n_classes:
        ends = np.cumsum(forest.classes_per_output)[:-1]
        return np.split(predictor.predict_proba(X, voting), ends, axis=1)
    return np.split(predictor.predict_mean(X).reshape(len(X), -1), forest.n_outputs, axis=1)


def leaves(forest, X):
    return NumpyBackend(1).predictor(forest).apply(X)
