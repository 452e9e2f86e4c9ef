import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.utils.class_weight import compute_sample_weight

from gpu_rf import RandomForestClassifier, RandomForestRegressor, oob_permutation_importance
from tests.estimators.support import ALL_ESTIMATORS, assert_same_trees

WEIGHTS = np.random.default_rng(1).random(60)


@pytest.mark.parametrize("bootstrap", [True, False])
def test_two_weighted_rows_decide_the_prediction(backend, bootstrap):
    X, y, weights = np.arange(1000.0)[:, None], np.full(1000, 1e6), np.zeros(1000)
    y[[3, 500]] = weights[[3, 500]] = 1
    forest = backend.forest(RandomForestRegressor, 5, bootstrap=bootstrap).fit(X, y, weights)
    assert (forest.predict(X) == 1).all()


def test_only_the_ratios_of_weights_matter(backend, data):
    forest = backend.forest(RandomForestClassifier, 3, max_samples=0.5)
    forest.fit(*data, WEIGHTS / WEIGHTS.sum())
    assert forest.forest_.weight[0] == 30
    for scale in (1e-300, 1e308):
        assert_same_trees(
            forest, clone(forest).set_params(device="cpu").fit(*data, WEIGHTS * scale)
        )


@pytest.mark.parametrize("estimator", ALL_ESTIMATORS)
@pytest.mark.parametrize("is_even", [True, False])
def test_a_row_of_weight_zero_might_as_well_be_absent(backend, estimator, is_even):
    rng = np.random.default_rng(0)
    shop = rng.integers(30, size=700)
    X = pd.DataFrame({"x": rng.normal(size=700), "shop": shop.astype(str)})
    y = (X.x.to_numpy() * 2 + shop % 3 + rng.normal(size=700)).round().clip(-2, 2)
    is_kept = (rng.random(700) < 0.7) & (shop > 2)
    weights = is_kept * (1 if is_even else rng.random(700))
    forest = backend.forest(estimator, 2, max_depth=4, min_samples_leaf=0.02)
    expected = clone(forest).set_params(device="cpu").fit(X[is_kept], y[is_kept], weights[is_kept])
    assert_same_trees(forest.fit(X, y, weights), expected)
    assert forest.schema_ == expected.schema_


def test_zero_weights_work_with_sparse_and_gpu_arrays(cuda, user_array, data):
    (X, y), weights = data, WEIGHTS.round()
    forest = RandomForestRegressor(2, random_state=0)
    expected = clone(forest).set_params(device="cpu").fit(X, y, weights)
    assert_same_trees(forest.fit(sparse.csr_array(X), y, weights), expected)
    assert_same_trees(forest.fit(user_array(X), y, user_array(weights)), expected)


def test_the_training_data_is_recognised_despite_zero_weights(data):
    forest = RandomForestRegressor(20, random_state=0).fit(*data, WEIGHTS > 0.1)
    assert oob_permutation_importance(forest, *data).importances_mean.argmax() in (0, 1)


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_the_whole_forest_predicts_a_row_of_weight_zero_out_of_bag(data, n_outputs):
    X, y = data
    y, is_left = np.stack([y, y > 0], axis=1) if n_outputs == 2 else y, WEIGHTS < 0.3
    options = {"oob_score": True, "random_state": 0, "device": "cpu"}
    forest = RandomForestRegressor(9, **options).fit(X, y, ~is_left)
    np.testing.assert_array_equal(forest.oob_prediction_[is_left], forest.predict(X[is_left]))
    forest = RandomForestClassifier(9, **options).fit(X, y, ~is_left)
    found, shares = forest.oob_decision_function_[is_left], forest.predict_proba(X[is_left])
    if n_outputs == 2:
        found, shares = found[:, :2, 1], shares[1]
    np.testing.assert_array_equal(found, shares)


@pytest.mark.parametrize(
    ("class_weight", "n_outputs"),
    [("balanced", 1), ({0: 3, 2: 0.5}, 1), ("balanced", 2), ([{0: 2}, {0: 1, 1: 5}], 2)],
)
def test_class_weights_are_scikit_learns(backend, data, class_weight, n_outputs):
    X, y = data
    y = np.stack([y, y > 0], axis=1) if n_outputs == 2 else y
    forest = backend.forest(RandomForestClassifier, 2, class_weight=class_weight).fit(X, y)
    expected = RandomForestClassifier(2, random_state=0, device="cpu")
    assert_same_trees(forest, expected.fit(X, y, compute_sample_weight(class_weight, y)))


@pytest.mark.parametrize(
    ("class_weight", "bootstrap"),
    [("balanced", False), ("balanced_subsample", False), ("balanced_subsample", True)],
)
def test_balancing_evens_out_weighted_classes(backend, class_weight, bootstrap):
    X, y = np.zeros((60, 1)), np.arange(60) < 12
    forest = backend.forest(RandomForestClassifier, 3, class_weight=class_weight)
    forest.set_params(bootstrap=bootstrap).fit(X, y, WEIGHTS)
    np.testing.assert_allclose(forest.predict_proba(X[:1]), [[0.5, 0.5]], atol=1e-6)


def test_every_leaf_has_its_share_of_the_weight(backend, data):
    tree = backend.tree(RandomForestRegressor).set_params(min_weight_fraction_leaf=0.15)
    leaves = tree.fit(*data, WEIGHTS).apply(data[0])[:, 0]
    shares = np.bincount(leaves, WEIGHTS / WEIGHTS.sum())[np.unique(leaves)]
    assert len(shares) > 2
    assert shares.min() >= 0.15


@pytest.mark.parametrize("class_weight", [None, "balanced", "balanced_subsample", {0: 2, 1: 1}])
def test_coin_flips_score_a_half_out_of_bag(backend, class_weight):
    rng = np.random.default_rng(0)
    forest = backend.forest(RandomForestClassifier, 10, max_depth=6, oob_score=True)
    forest.set_params(class_weight=class_weight).fit(
        rng.random((600, 3)), rng.integers(2, size=600)
    )
    assert forest.oob_score_ == pytest.approx(0.5, abs=0.06)


def test_a_rare_class_with_balanced_weights_is_scored_out_of_bag(backend):
    X, y = np.arange(1000.0)[:, None], np.where(np.arange(1000) < 10, "rare", "usual")
    forest = backend.forest(RandomForestClassifier, 5, class_weight="balanced", oob_score=True)
    assert forest.fit(X, y).predict([[5], [500]]).tolist() == ["rare", "usual"]
    assert np.count_nonzero(forest.oob_decision_function_[:10, 0] > 0.5) >= 5
    assert forest.set_params(class_weight="balanced_subsample").fit(X, y).oob_score_ > 0.99
