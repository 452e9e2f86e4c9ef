"""Out-of-bag work walks on codes, and a level's code is not its number if some level has none."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpu_rf import ExtraTreesRegressor, RandomForestRegressor, oob_permutation_importance
from gpu_rf.backends.cuda.backend import CudaBackend
from gpu_rf.backends.cuda.out_of_bag import streamed_tally
from gpu_rf.backends.cuda.shapes import LaunchShapes
from gpu_rf.backends.numpy.backend import NumpyBackend
from gpu_rf.core.criteria import Criterion
from gpu_rf.core.held_out import HeldOut
from gpu_rf.core.rules import GrowthRules
from gpu_rf.forest import Forest
from gpu_rf.training.growth import grow_forest
from tests.backends.cuda.test_streaming import out_of_bag
from tests.backends.test_prediction import random_rows
from tests.out_of_bag.problems import Problem
from tests.out_of_bag.test_importance import naive_importances
from tests.reference.random_forests import SET_SIZES, naive_leaves
from tests.reference.shaped_forests import shaped_forest


def naive_means(forest, X, left_out):
    """Each row's mean over the trees that left it out. `left_out` is (trees, rows)."""
    means = np.ma.array(forest.leaf_mean[naive_leaves(forest, X)], mask=~left_out.T)
    return means.mean(axis=1).filled(np.nan)


def assert_walks_on_codes(device, forest, X, y, rules, weights=None):
    """In both widths of key, with codes on the device and streamed from the host."""
    codes = NumpyBackend(1).encode(X)
    expected = out_of_bag(codes, y, rules, weights, forest)
    bags = HeldOut(codes, y, weights, rules).sampler.samples(range(4))
    left_out = np.array([~np.isin(np.arange(len(X)), bag) for bag in bags])
    assert_allclose(expected[1].ravel(), naive_means(forest, X, left_out), rtol=0, atol=1e-13)
    for shapes in (LaunchShapes(), LaunchShapes(compact_node_bits=0)):
        resident = CudaBackend(device, shapes).encode(X)
        for codes in (resident, resident.streamed()):
            np.testing.assert_equal(out_of_bag(codes, y, rules, weights, forest), expected)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(streamed_tally, "MAX_CHUNK_BYTES", 5000)


@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize("n_levels", SET_SIZES, ids=str)
def test_trees_of_other_rows_walk_on_codes_as_on_values(device, n_levels, has_missing):
    rng = np.random.default_rng(n_levels)
    forest = shaped_forest(rng, (0,), n_levels, n_trees=4, most_splits=60)
    X, y = np.nan_to_num(random_rows(rng, 200)), np.linspace(-9, 9, 200)
    for feature, n in forest.categorical:
        X[:, feature] = rng.choice(rng.permutation(n)[: n * 2 // 3], len(X))
    X[rng.random(X.shape) < 0.1 * has_missing] = np.nan
    rules = GrowthRules(5, Criterion.VARIANCE, 0, 1, 100, categorical=forest.categorical)
    assert_walks_on_codes(device, forest, X, y, rules)


@pytest.mark.parametrize("random_thresholds", [False, True])
def test_grown_trees_score_rows_whose_levels_they_never_met(device, random_thresholds):
    """The first trees grow on other rows, with other levels, and the rest with weights of 0."""
    rng, cpu = np.random.default_rng(0), NumpyBackend(1)
    rules = GrowthRules(
        5, Criterion.VARIANCE, 0, 2, 150, max_depth=6, categorical=((0, 40), (1, 300)),
        random_thresholds=random_thresholds,
    )  # fmt: skip
    earlier, X = (
        np.stack([rng.integers(40 // step, size=200), rng.integers(300 // step, size=200)], 1)
        * float(step)
        for step in (2, 3)
    )
    X[rng.random(X.shape) < 0.05] = np.nan
    y, weights = rng.normal(size=200), (X[:, 0] % 4 != 1).astype(float)
    parts = [
        grow_forest(cpu.encode(earlier).grower(y, rules), range(2)),
        grow_forest(cpu.encode(X).grower(y, rules, weights), range(2, 4)),
    ]
    assert_walks_on_codes(device, Forest.join(parts), X, y, rules, weights)


@pytest.mark.parametrize("estimator", [RandomForestRegressor, ExtraTreesRegressor])
def test_levels_of_weightless_rows_count_as_missing(backend, estimator):
    rng = np.random.default_rng(0)
    X = np.stack([np.arange(400) % 40, rng.normal(size=400)], axis=1)
    y, weights = rng.normal(size=40)[np.arange(400) % 40] * X[:, 1], (X[:, 0] % 3 != 1) * 1.0
    model = backend.forest(estimator, 4, bootstrap=True, max_depth=5, categorical_features=[0])
    Problem(model, X, y, weights).fit(oob_score=True)
    assert len(model.forest_.rank_sets)

    number_of = {level: number for number, level in enumerate(model.schema_.levels[0])}
    numbered = np.column_stack([[number_of.get(level, np.nan) for level in X[:, 0]], X[:, 1]])
    case = Problem(model, numbered, y, weights)
    means = naive_means(model.forest_, numbered, case.left_out())
    assert_allclose(model.oob_prediction_, means, rtol=0, atol=1e-13)
    found = oob_permutation_importance(model, X, y).importances
    assert_allclose(found, naive_importances(case, [[0], [1]], None), rtol=0, atol=1e-6)
