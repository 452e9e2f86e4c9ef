"""Small fits that between them use every option, and naive out-of-bag results for them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import gpu_rf
from gpu_rf.backends.numpy.predicting.prediction import NumpyPredictor
from gpu_rf.core import streams
from gpu_rf.inspection.model import output_classes

KINDS = ["binary", "classes", "values", "class outputs", "value outputs"]
OPTIONS = ["plain", "weights", "categories", "extra trees"]
N_ROWS, N_FEATURES = 90, 5


@dataclass
class Problem:
    model: Any
    X: Any
    y: Any
    weights: Any

    @property
    def is_regression(self):
        return not self.model.forest_.n_classes

    @property
    def is_scored(self):
        return np.ones(len(self.X), bool) if self.weights is None else self.weights > 0

    def fit(self, **parameters):
        self.model.set_params(**parameters).fit(self.X, self.y, self.weights)
        return self.model

    def left_out(self):
        """(trees, rows), by way of `estimators_samples_`."""
        rows = np.arange(len(self.X))
        return np.array([~np.isin(rows, bag) for bag in self.model.estimators_samples_])

    def predictor(self, tree):
        return NumpyPredictor(self.model.forest_.trees(tree, tree + 1), 1)

    def tree_predictions(self, tree, X):
        """(rows, outputs)."""
        if self.is_regression:
            return self.predictor(tree).predict_mean(X).reshape(len(X), -1)
        labels = np.hstack(self.model.classes_)
        return self.predictor(tree).predict_class(X, "soft", labels).reshape(len(X), -1)

    def shuffle_key(self, tree):
        return streams.stream(streams.tree_keys(self.model.seed_, range(tree, tree + 1)), 4)

    def listed(self, tree):
        """The tree's left-out rows, in the order of its shuffles."""
        key = streams.stream(self.shuffle_key(tree), 0)
        order = streams.permute(key, np.arange(len(self.X)), len(self.X))
        return order[(self.left_out()[tree] & self.is_scored)[order]]

    def shuffled(self, tree, *groups):
        """The tree's left-out X and y, with each group's columns moved along the rows."""
        key, rows = self.shuffle_key(tree), self.listed(tree)
        X = self.X[rows]
        for group in groups:
            offset = 1 + int(streams.below(streams.stream(key, min(group) + 1), len(rows) - 1)[0])
            X[:, group] = np.roll(X[:, group], -offset, axis=0)
        return X, self.y[rows].reshape(len(rows), -1)


def problem(backend, kind, option="plain", n_trees=6):
    rng = np.random.default_rng(KINDS.index(kind))
    X = rng.normal(size=(N_ROWS, N_FEATURES)).astype("f8" if option == "weights" else "f4")
    X[:, 2] = rng.permutation(N_ROWS) % 6
    signals = np.stack([X[:, 0] * X[:, 1] + X[:, 2] % 2, 50 * X[:, 3] + X[:, 0]], axis=1)
    signals = signals + rng.normal(size=signals.shape) / 2
    X[rng.random(X.shape) < (0.0 if option == "plain" else 0.08)] = np.nan
    y = {
        "binary": 7 * (signals[:, 0] > 0.5),
        "classes": np.digitize(signals[:, 0], [-0.5, 0.3, 1]) - 2,
        "values": signals[:, 0] + 1000,
        "class outputs": np.stack([np.digitize(signals[:, 0], [0, 1]), signals[:, 1] > 0], axis=1),
        "value outputs": signals,
    }[kind]
    family = "ExtraTrees" if option == "extra trees" else "RandomForest"
    estimator = getattr(gpu_rf, family + ("Regressor" if "value" in kind else "Classifier"))
    model = backend.forest(
        estimator, n_trees, bootstrap=True, max_features=3, min_samples_leaf=2,
        categorical_features=[2] if option == "categories" else None,
    )  # fmt: skip
    weights = rng.choice([0, 0.5, 1, 2], N_ROWS) if option == "weights" else None
    return Problem(model, X, y, weights)


def halved_squared_errors(case, shares, y):
    """By row, averaged over outputs. `shares` has the classes of all outputs end to end."""
    y, classes = y.reshape(len(y), -1), output_classes(case.model)
    one_hot = np.hstack([own[:, None] == labels for own, labels in zip(y.T, classes, strict=True)])
    return ((shares - one_hot) ** 2).sum(axis=1) / 2 / len(classes)


def end_to_end(model):
    """A classifier's out-of-bag shares, as (rows, classes of all outputs)."""
    shares = model.oob_decision_function_
    if shares.ndim == 2:
        return shares
    return np.hstack([shares[:, :n, output] for output, n in enumerate(model.n_classes_)])
