"""A regressor's impurities, against those of the rows that each tree drew."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from scipy.special import kl_div
from sklearn.tree import DecisionTreeRegressor, plot_tree

import gpu_rf
from gpu_rf import ExtraTreesRegressor, RandomForestRegressor
from tests.reference.naive_forest import assert_same_forest, bag
from tests.storage.version_1.write_more import NUMBERS, ROWS

RNG = np.random.default_rng(0)
X = RNG.normal(size=(160, 3)).astype(np.float32)
COUNTS = RNG.poisson(np.exp(X[:, :2])).astype(np.float64)
Y = COUNTS[:, 0] + RNG.random(160) * (COUNTS[:, 0] > 0)
WEIGHTS = RNG.integers(5, size=160).astype(np.float64)
CRITERIA = ["squared_error", "poisson"]


def true_impurities(forest, number, X, y, weights=None):
    drawn = np.zeros(len(X))
    counts = bag(forest.rules_, number, len(X), weights)
    drawn[list(counts)] = list(counts.values())
    y, impurities = y.reshape(len(X), -1), []
    for passes in forest.estimators_[number].decision_path(X).toarray().T * drawn:
        own, weight = y[passes > 0], passes[passes > 0]
        offsets = own - own[0]
        centre = np.average(offsets, axis=0, weights=weight)
        is_poisson = forest.criterion == "poisson"
        losses = kl_div(own, own[0] + centre) if is_poisson else (offsets - centre) ** 2
        impurities.append(np.average(losses.mean(axis=1), weights=weight))
    return np.array(impurities)


def assert_true_impurities(forest, X, y, weights=None):
    exported = forest.to_sklearn()
    for number, view in enumerate(forest.estimators_):
        expected = true_impurities(forest, number, X, y, weights)
        assert expected[~view.forest_.is_split].any()
        for tree in view, exported.estimators_[number]:
            np.testing.assert_allclose(tree.tree_.impurity, expected, rtol=1e-5)
    np.testing.assert_allclose(
        exported.feature_importances_, forest.feature_importances_, atol=1e-9
    )


def drawn_text(view):
    boxes = plot_tree(view, filled=True, ax=FigureCanvasAgg(Figure()).figure.subplots())
    return "\n".join(box.get_text() for box in boxes)


def test_a_drawing_shows_each_nodes_variance(backend):
    forest = backend.forest(RandomForestRegressor, 2, min_samples_leaf=20).fit(X, Y)
    assert_true_impurities(forest, X, Y)
    text = drawn_text(forest.estimators_[1])
    for variance in true_impurities(forest, 1, X, Y):
        assert f"squared_error = {round(variance, 3)}\n" in text


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize(
    ("options", "y", "weights"),
    [
        ({"max_leaf_nodes": 6}, Y, None),
        ({"ccp_alpha": 0.02}, Y, None),
        ({"monotonic_cst": [1, -1, 1], "min_samples_leaf": 3}, Y, None),
        ({"max_depth": 3}, Y, WEIGHTS),
        ({"max_depth": 3, "bootstrap": False}, Y, WEIGHTS),
        ({"max_depth": 3, "bootstrap": False}, Y, WEIGHTS / 7 + 0.01),
        ({"min_samples_leaf": 4, "max_leaf_nodes": 12}, COUNTS, None),
    ],
    ids=["leaves", "alpha", "monotonic", "weighted draws", "weights", "fractions", "outputs"],
)
def test_options_keep_impurities_true(backend, criterion, options, y, weights):
    forest = backend.forest(RandomForestRegressor, 2, criterion=criterion, **options)
    assert_true_impurities(forest.fit(X, y, weights), X, y, weights)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_a_full_tree_keeps_only_its_leaves_of_duplicates(backend, criterion):
    repeated, y = X[np.arange(40) % 35], Y[:40] + 1 + np.arange(40) / 64
    forest = backend.forest(ExtraTreesRegressor, 2, criterion=criterion).fit(repeated, y)
    assert_true_impurities(forest, repeated, y)
    assert forest.forest_.n_impure.tolist() == [5, 5]


@pytest.mark.parametrize("criterion", CRITERIA)
def test_impurity_is_as_scikit_learn_defines_it(criterion):
    options = {"criterion": criterion, "max_depth": 1, "max_features": None}
    ours = RandomForestRegressor(1, bootstrap=False, device="cpu", **options)
    theirs = DecisionTreeRegressor(**options).fit(X, COUNTS, WEIGHTS)
    found = ours.fit(X, COUNTS, WEIGHTS).estimators_[0].tree_.impurity
    np.testing.assert_allclose(found, theirs.tree_.impurity, rtol=1e-5)


@pytest.mark.parametrize(
    ("criterion", "y"),
    [
        ("squared_error", Y + 1e15),
        ("squared_error", Y * -1e138),
        ("squared_error", Y * 1e-140),
        ("poisson", Y + 1e4),
        ("poisson", Y * 1e138),
        ("poisson", np.append(Y[1:] * 1e-320, 1)),
    ],
    ids=["offset", "huge", "tiny", "poisson offset", "poisson huge", "poisson subnormal"],
)
def test_a_leaf_of_extreme_targets_is_right_in_any_order(backend, criterion, y):
    flat, weights = np.zeros((len(y), 1), np.float32), (WEIGHTS + 1) * 10**6
    options = {"criterion": criterion, "bootstrap": False}
    forest = backend.forest(RandomForestRegressor, 1, **options).fit(flat, y, weights)
    expected = true_impurities(forest, 0, flat, y, weights)
    np.testing.assert_allclose(forest.forest_.leaf_impurity, expected, rtol=1e-7)
    backwards = RandomForestRegressor(1, device="cpu", **options).fit(flat, y[::-1], weights[::-1])
    assert_same_forest(forest.forest_, backwards.forest_)


def test_a_file_keeps_the_impurities(tmp_path):
    forest = RandomForestRegressor(2, min_samples_leaf=2, random_state=0, device="cpu")
    forest.fit(X, Y).save(tmp_path / "model.npz")
    assert_true_impurities(forest, X, Y)
    assert_same_forest(gpu_rf.load(tmp_path / "model.npz").forest_, forest.forest_)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_trees_of_format_1_still_export_beside_new_ones(tmp_path):
    stored = Path(__file__).parents[1] / "storage/version_1/more/pipeline.pickle"
    pipeline = pickle.loads(stored.read_bytes())
    rows, forest = pipeline[0].transform(NUMBERS), pipeline[1]
    forest.set_params(n_estimators=4, max_depth=2, warm_start=True).fit(rows, ROWS)
    forest.save(tmp_path / "again.npz")
    forest = gpu_rf.load(tmp_path / "again.npz")
    exported = forest.to_sklearn()
    np.testing.assert_allclose(exported.predict(rows), forest.predict(rows))
    np.testing.assert_allclose(exported.feature_importances_, forest.feature_importances_)
    for number, tree in enumerate(exported.estimators_[2:], 2):
        expected = true_impurities(forest, number, rows, ROWS)
        np.testing.assert_allclose(tree.tree_.impurity, expected, rtol=1e-5)
