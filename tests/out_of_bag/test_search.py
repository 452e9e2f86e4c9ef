"""`OOBSearch` scores each setting as its own fit would, from far fewer growths."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone, is_classifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpu_rf
from gpu_rf import OOBSearch, RandomForestClassifier, RandomForestRegressor
from gpu_rf.analysis import search as searching
from gpu_rf.backends.numpy.backend import NumpyBackend
from gpu_rf.training import prunings
from tests.estimators.support import assert_same_trees
from tests.estimators.test_scikit_learn import expected_failures

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(150, 4)), columns=list("abcd"))
X["shop"] = pd.Categorical(rng.integers(6, size=len(X)))
VALUES = (X.a + X.b * (X.shop.astype(int) % 2) + rng.normal(size=len(X))).to_numpy()
LABELS = np.digitize(VALUES, [-0.7, 0.7])
X.loc[::9, "b"] = np.nan
WEIGHTS = np.arange(len(X)) % 4 / 2

EVERY_PRUNING = {
    "max_depth": [3, None],
    "min_samples_split": [2, 0.1],
    "min_impurity_decrease": [0, 0.01],
    "max_leaf_nodes": [6, None],
    "ccp_alpha": [0, 0.012],
}
SOME = {"max_features": [1, 3], "min_samples_split": [4, 20], "n_estimators": [3, 5]}


def plain_score(forest, setting, y, weights=None):
    """The default score, from the out-of-bag predictions of the setting's own fit."""
    fitted = clone(forest).set_params(**setting, oob_score=True, device="cpu").fit(X, y, weights)
    if not is_classifier(forest):
        errors = (fitted.oob_prediction_ - y).reshape(len(y), -1) ** 2
    else:
        shares = fitted.oob_decision_function_.reshape(len(y), 3, -1)
        is_true = y.reshape(len(y), 1, -1) == np.arange(3)[:, None]
        errors = ((shares - is_true) ** 2).sum(axis=1) / 2
    return -np.nanmean(errors if weights is None else errors[weights > 0])


def assert_as_plain_fits(forest, grid, y, weights=None):
    scoring = "neg_squared_error" if is_classifier(forest) else "neg_mean_squared_error"
    search = OOBSearch(forest, grid, scoring).fit(X, y, weights)
    expected = [plain_score(forest, setting, y, weights) for setting in search.results_["params"]]
    np.testing.assert_allclose(search.results_["score"], expected, rtol=1e-7)
    assert expected[search.best_index_] == pytest.approx(max(expected), rel=1e-7)
    best = clone(forest).set_params(**search.best_params_, device="cpu").fit(X, y, weights)
    assert_same_trees(search.best_estimator_, best)
    return search


@pytest.fixture
def growths(monkeypatch):
    """The recipe of each fit that a search runs."""
    recipes, train = [], searching.train

    def noting(recipe, *args, **options):
        recipes.append(recipe)
        return train(recipe, *args, **options)

    monkeypatch.setattr(searching, "train", noting)
    return recipes


@pytest.mark.parametrize("kind", [RandomForestClassifier, RandomForestRegressor])
def test_one_growth_scores_every_pruning_as_its_own_fit(kind, growths):
    forest = kind(3, random_state=0, device="cpu")
    search = assert_as_plain_fits(
        forest, EVERY_PRUNING, LABELS if is_classifier(forest) else VALUES
    )
    assert len(set(search.results_["score"])) >= 10
    assert len(growths) == 2  # The second is the winner's.


@pytest.mark.parametrize(
    ("kind", "y", "parameters", "weights"),
    [
        (RandomForestClassifier, LABELS, {"voting": "hard", "min_samples_leaf": 3}, WEIGHTS),
        (RandomForestClassifier, LABELS, {"class_weight": "balanced_subsample"}, None),
        (RandomForestClassifier, np.c_[LABELS, LABELS[::-1]], {"voting": "confidence"}, None),
        (gpu_rf.ExtraTreesRegressor, np.c_[VALUES, LABELS], {"bootstrap": True}, WEIGHTS),
        (RandomForestRegressor, VALUES, {"monotonic_cst": {"a": 1}}, None),
        (gpu_rf.QuantileForestRegressor, VALUES, {}, None),
    ],
    ids=["hard", "balanced", "outputs", "extra", "monotonic", "quantile"],
)
def test_options(kind, y, parameters, weights):
    assert_as_plain_fits(kind(random_state=0, device="cpu", **parameters), SOME, y, weights)


@pytest.mark.parametrize("parameters", [{}, {"replace": False}], ids=str)
def test_groups_are_left_out_whole(backend, parameters):
    data = {"X": X, "y": VALUES, "sample_weight": WEIGHTS, "sample_group": np.arange(len(X)) // 5}
    forest = backend.forest(RandomForestRegressor, 4, oob_score=True, **parameters)
    results = OOBSearch(forest, {"min_samples_split": [2, 9]}, "r2").fit(**data).results_
    expected = [forest.set_params(**own).fit(**data).oob_score_ for own in results["params"]]
    np.testing.assert_allclose(results["score"], expected, rtol=1e-6)


def test_a_setting_that_leaves_no_row_out_cannot_win():
    forest = RandomForestRegressor(2, random_state=0)
    search = OOBSearch(forest, {"max_samples": [30.0, 1.0]}).fit(X, VALUES)
    assert (search.best_index_, search.results_["rank"].tolist()) == (1, [2, 1])
    with pytest.raises(ValueError, match="left out no row"):
        OOBSearch(forest, {"max_samples": [30.0]}).fit(X, VALUES)


@pytest.mark.parametrize("kind", [RandomForestClassifier, RandomForestRegressor])
def test_the_backends_agree(cuda, kind):
    y, grid = LABELS if kind is RandomForestClassifier else VALUES, {**SOME, "ccp_alpha": [0, 0.01]}
    on_cpu, on_gpu = (
        OOBSearch(kind(random_state=0, device=device), grid).fit(X, y, WEIGHTS)
        for device in ("cpu", "cuda")
    )
    np.testing.assert_array_equal(on_gpu.results_["score"], on_cpu.results_["score"])
    assert_same_trees(on_gpu.best_estimator_, on_cpu.best_estimator_)


def test_further_walks_and_threads_change_no_score(monkeypatch):
    forest, grid = RandomForestRegressor(7, random_state=0), {"min_samples_split": range(2, 40)}
    expected = OOBSearch(forest, grid).fit(X, VALUES).results_["score"]
    monkeypatch.setattr(prunings, "TOTALS_BYTES", 10_000)
    monkeypatch.setattr("gpu_rf.backends.numpy.out_of_bag.pruned_tally.WALKERS", 1)
    found = OOBSearch(forest.set_params(n_jobs=2), grid).fit(X, VALUES).results_["score"]
    np.testing.assert_array_equal(found, expected)


def test_each_setting_stops_early_on_its_own():
    forest = RandomForestRegressor(400, early_stopping=True, n_iter_no_change=25, tol=0.1)
    search = assert_as_plain_fits(forest.set_params(random_state=0), {"max_depth": [1, 3]}, VALUES)
    assert search.best_estimator_.n_estimators_ == 50


def test_x_is_binned_again_only_where_a_setting_may_change_the_codes(monkeypatch):
    calls, encode = [], NumpyBackend.encode
    monkeypatch.setattr(NumpyBackend, "encode", lambda *args: calls.append(1) or encode(*args))
    forest = RandomForestClassifier(3, random_state=0, device="cpu")
    grid = {"criterion": ["gini", "entropy"], "min_samples_leaf": [1, 5], "max_samples": [0.5, 1.0]}
    OOBSearch(forest, grid).fit(X, LABELS)
    assert len(calls) == 1
    assert_as_plain_fits(forest, [{"class_weight": ["balanced"]}, {"max_depth": [2, 9]}], LABELS)


def test_the_default_grid_doubles_the_forests_own_settings(growths):
    search = OOBSearch(RandomForestRegressor(3, min_samples_split=3)).fit(X, VALUES)
    table = pd.DataFrame(search.results_)
    assert sorted(set(table["param_max_features"])) == [1, 2, 5]
    assert sorted(set(table["param_min_samples_split"])) == [3 * 2**step for step in range(8)]
    assert set(table["param_max_samples"]) == {None, 2.0}
    assert table["rank"][search.best_index_] == 1
    assert len({recipe.seed for recipe in growths}) == 1
    assert_same_trees(clone(search.best_estimator_).fit(X, VALUES), search.best_estimator_)


@pytest.mark.parametrize("kind", [RandomForestClassifier, RandomForestRegressor])
def test_the_default_score_is_the_held_out_error_whatever_the_bag(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 3))
    y = X[:, 0] + rng.normal(size=len(X))
    y = y > 0 if kind is RandomForestClassifier else np.c_[y, 3 * y]
    forest, seen, new = kind(12, random_state=0, device="cpu"), slice(6000), slice(6000, None)
    results = OOBSearch(forest, {"max_samples": [0.5, 2.0]}).fit(X[seen], y[seen]).results_
    for setting, score in zip(results["params"], results["score"], strict=True):
        forest.set_params(**setting).fit(X[seen], y[seen])
        found = forest.predict(X[new]) if y.ndim > 1 else forest.predict_proba(X[new])[:, 1]
        assert -score == pytest.approx(np.mean((found - y[new]) ** 2), rel=0.05)


def test_a_scorer_gets_the_probabilities():
    forest, y = RandomForestClassifier(30, random_state=0, oob_score=True), VALUES > 1
    search = OOBSearch(forest, {"max_depth": [2, None]}, "roc_auc").fit(X, y)
    expected = roc_auc_score(y, forest.fit(X, y).oob_decision_function_[:, 1])
    assert search.results_["score"][1] == pytest.approx(expected)


def test_it_predicts_and_saves_as_its_best_forest_with_no_optimistic_score(tmp_path):
    forest = RandomForestClassifier(4, oob_score=True, random_state=0)
    search = OOBSearch(forest, {"max_depth": [1, 4]}).fit(X, LABELS)
    search.save(tmp_path / "best.npz")
    loaded, best = gpu_rf.load(tmp_path / "best.npz"), search.best_estimator_
    for model in search, loaded, pickle.loads(pickle.dumps(search)):
        np.testing.assert_array_equal(model.predict_proba(X), best.predict_proba(X))
        assert list(model.feature_names_in_) == list(X)
    assert not any(hasattr(model, "oob_score_") for model in (search, best, loaded))
    assert not hasattr(OOBSearch(RandomForestRegressor()), "predict_proba")
    assert cross_val_score(search, X, LABELS, cv=2, scoring="neg_brier_score").mean() > -0.8


@pytest.mark.parametrize(
    ("forest", "grid", "message"),
    [
        (gpu_rf.ExtraTreesRegressor(2), None, "bootstrap=True"),
        (RandomForestRegressor(2), {"bootstrap": [True, False]}, "bootstrap=True"),
        (RandomForestRegressor(2), {"n_jobs": [1, 2]}, "n_jobs, which is not a setting"),
        (RandomForestRegressor(2), {"depth": [1]}, "depth"),
        (RandomForestRegressor(2), {"max_depth": [3, -1]}, "max_depth"),
        (RandomForestRegressor(2), {"criterion": ["squared_error", "poisson"]}, "negative"),
        (RandomForestRegressor(2), {"random_state": [1, 2]}, "random_state"),
        (RandomForestRegressor(2), [], "empty"),
    ],
)
def test_a_bad_search_is_refused_before_any_tree_grows(forest, grid, message, growths):
    with pytest.raises(ValueError, match=message):
        OOBSearch(forest, grid).fit(X, VALUES)
    assert not growths


def test_settings_that_would_score_other_rows_are_refused():
    search = OOBSearch(RandomForestClassifier(3), {"class_weight": [None, {0: 1, 1: 0, 2: 0}]})
    with pytest.raises(ValueError, match="weight 0"):
        search.fit(X, LABELS)


def test_a_quantile_forest_still_refuses_a_constraint():
    search = OOBSearch(gpu_rf.QuantileForestRegressor(3), {"monotonic_cst": [None, {"a": 1}]})
    with pytest.raises(ValueError, match="monotonic_cst"):
        search.fit(X, VALUES)


def test_long_masks_that_differ_in_the_middle_are_read_apart():
    wide, masks = np.zeros((60, 1002)), np.zeros((2, 1002), bool)
    wide[:, 500], masks[:, 0], masks[1, 500] = np.arange(60) % 6, True, True
    forest = RandomForestRegressor(5, max_depth=1, random_state=0)
    search = OOBSearch(forest, {"categorical_features": list(masks)}).fit(wide, wide[:, 500] % 2)
    assert search.results_["rank"].tolist() == [2, 1]


def test_many_classes_are_tallied_a_few_trees_at_a_time(monkeypatch):
    monkeypatch.setattr(prunings, "TABLES_BYTES", 2**22)
    rng = np.random.default_rng(0)
    data = rng.random((600, 2)), rng.integers(100, size=600)
    search = OOBSearch(RandomForestClassifier(30, device="cpu"), {"max_depth": range(20, 28)})
    tracemalloc.start()
    try:
        search.fit(*data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5 * (8 * 600 * 8 * 100)  # times the totals


@parametrize_with_checks(
    [OOBSearch(RandomForestClassifier(5, random_state=0), {"max_depth": [3, None]})],
    expected_failed_checks=lambda search: expected_failures(search.forest),
)
def test_conventions(estimator, check):
    check(estimator)


def test_the_plot_has_a_line_for_each_choice_of_the_other_parameters():
    grid = {"max_features": [1, 3], "max_depth": [2, 4, None]}
    search = OOBSearch(RandomForestRegressor(3, random_state=0), grid).fit(X, VALUES)
    display = gpu_rf.OOBSearchDisplay.from_estimator(search, ax=Figure().subplots())
    assert [line.get_label() for line in display.lines_] == ["max_features=1", "max_features=3"]
    np.testing.assert_array_equal(display.lines_[1].get_ydata(), search.results_["score"][1::2])
    assert [tick.get_text() for tick in display.ax_.get_xticklabels()] == ["2", "4", "None"]
    assert len(display.plot(Figure().subplots(), along="max_features").lines_) == 3
