import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpu_rf.analysis.additive import additive_residuals
from gpu_rf.backends.cuda.backend import CudaBackend
from gpu_rf.backends.cuda.shapes import LaunchShapes
from gpu_rf.backends.numpy.backend import NumpyBackend
from gpu_rf.core.criteria import Criterion
from gpu_rf.core.held_out import HeldOut
from gpu_rf.core.rules import GrowthRules

CPU = NumpyBackend(1)
STEPS = 2**24


def residuals(X, y, backend=CPU, weights=None):
    """Of the rows with weight."""
    codes, targets = backend.encode(X), np.rint(y * STEPS).astype(np.int64).reshape(len(y), -1)
    held_out = HeldOut(codes, y, weights, GrowthRules(0, Criterion.VARIANCE, 0, 1, len(y)))
    table = codes.residuals(held_out, targets)
    left = additive_residuals(table, range(X.shape[1]), held_out.scored(targets))
    return held_out.scored(left.reshape(y.shape)) / STEPS


def test_a_few_correlated_levels_are_fitted_as_by_least_squares():
    rng = np.random.default_rng(0)
    X = rng.integers(4, size=(3000, 3))
    X[:1500, 1] = X[:1500, 0]
    one_hot = np.eye(4)[X].reshape(len(X), -1)
    y = one_hot @ [3, -5, 4, 0, 0, 6, -4, 2, 5, -3, 7, 0] + rng.normal(size=len(X)) / 10
    assert_allclose(residuals(X, y), y - one_hot @ np.linalg.lstsq(one_hot, y)[0], atol=0.01)


def test_curves_go_and_an_interaction_stays():
    X = np.random.default_rng(0).uniform(-1, 1, (3000, 3))
    product = X[:, 0] * X[:, 1]
    left = residuals(X, np.sin(6 * X[:, 0]) + (X[:, 2] > 0.3) + product)
    assert np.var(left - product) < 0.08 * product.var()


def test_more_features_than_rows_do_not_explain_noise():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 300)), rng.normal(size=100)
    assert residuals(X, y).var() > 0.8 * y.var()


@pytest.mark.parametrize("y", [[4.0], [1.0, 3.0], [2.0] * 50])
def test_tiny_and_constant_targets_lose_only_their_mean(y):
    assert_allclose(residuals(np.arange(len(y))[:, None], np.array(y)), y - np.mean(y))


def test_a_dominant_level_is_fitted_like_any_other():
    rng = np.random.default_rng(0)
    X = rng.choice(3, (2000, 2), p=[0.1, 0.8, 0.1])
    one_hot = np.eye(3)[X].reshape(len(X), -1)
    y = one_hot @ rng.normal(size=(6, 2)) * 5 + rng.normal(size=(len(X), 2)) / 10
    assert_allclose(residuals(X, y), y - one_hot @ np.linalg.lstsq(one_hot, y)[0], atol=0.01)


@pytest.mark.parametrize(("n_rows", "spread_sums"), [(200, 1), (400, 2**15)])
def test_both_backends_fit_only_the_rows_with_weight(device, n_rows, spread_sums):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 3))
    y = np.stack([np.maximum(X[:, 0], 0.5) + X[:, 1], (X[:, 2] > 1) * 3 + abs(X[:, 1])], axis=1)
    y += rng.normal(size=y.shape) / 10
    X[:, 0], X[X[:, 2] > 1, 2] = np.maximum(X[:, 0], 0.5), np.nan
    weights = rng.choice([0.0, 1.0, 1.0], n_rows)
    expected = residuals(X[weights > 0], y[weights > 0])
    assert (expected.var(axis=0) < 0.1 * y.var(axis=0)).all()
    for backend in CPU, CudaBackend(device, LaunchShapes(spread_sums=spread_sums)):
        assert_array_equal(residuals(X, y, backend, weights), expected)
