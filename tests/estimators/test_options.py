"""Several outputs, warm starts, constraints, pruning and extra trees."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import tree
from sklearn.base import clone

import gpu_rf
from gpu_rf import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from gpu_rf.backends.selection import to_host
from tests.estimators.support import ALL_ESTIMATORS, ESTIMATORS, assert_same_trees


@pytest.mark.parametrize("estimator", ALL_ESTIMATORS)
def test_several_outputs_are_the_same_anywhere(backend, data, estimator):
    X, y = data
    y = np.stack([y, (X[:, 2] > 0) * 7], axis=1)
    forest = backend.forest(estimator, 3, bootstrap=False).fit(X, np.asfortranarray(y))
    assert_same_trees(forest, clone(forest).set_params(device="cpu").fit(X, y))
    np.testing.assert_array_equal(forest.predict(X), y)
    assert (forest.n_outputs_, forest.score(X, y)) == (2, 1)


def test_each_output_has_its_own_classes():
    X, y = [[0], [1], [2]], pd.DataFrame({"size": ["s", "m", "l"], "count": [5, 9, 5]})
    forest = RandomForestClassifier(2, bootstrap=False).fit(X, y)
    assert [classes.tolist() for classes in forest.classes_] == [["l", "m", "s"], [5, 9]]
    assert forest.n_classes_ == [3, 2]
    assert forest.predict(X).tolist() == y.to_numpy().tolist()
    np.testing.assert_equal(forest.predict_proba([[1]]), [[[0, 1, 0]], [[0, 1]]])
    np.testing.assert_equal(forest.predict_log_proba([[1]])[1], [[-np.inf, 0]])
    assert forest.score(X, y.assign(count=5)) == pytest.approx(2 / 3)


def test_the_shares_of_several_outputs_come_back_on_the_gpu(cuda, user_array, data):
    X, y = data
    forest = RandomForestClassifier(2).fit(X, np.stack([y, y > 0], axis=1))
    for method in (forest.predict_proba, forest.predict_log_proba):
        on_gpu = method(user_array(X))
        assert not any(isinstance(shares, np.ndarray) for shares in on_gpu)
        np.testing.assert_equal(list(map(to_host, on_gpu)), method(X))


@pytest.mark.parametrize("estimator", ALL_ESTIMATORS)
@pytest.mark.parametrize("seed", [3, None])
def test_a_warm_start_adds_the_trees_of_one_fit(backend, data, estimator, seed):
    forest = backend.forest(estimator, 2, warm_start=True).set_params(random_state=seed)
    forest = pickle.loads(pickle.dumps(forest.fit(*data)))
    forest.set_params(n_estimators=5).fit(*data)
    assert_same_trees(forest, estimator(5, random_state=forest.seed_, device="cpu").fit(*data))


def test_a_warm_start_on_other_rows_keeps_the_levels_and_classes():
    X = pd.DataFrame({"x": list("abc"), "unused": 0})
    forest = RandomForestClassifier(1, bootstrap=False, warm_start=True).fit(X, list("ABC"))
    forest.set_params(n_estimators=2).fit(X[["unused", "x"]][1:], list("BC"))
    np.testing.assert_array_equal(forest.predict_proba(X[1:]), [[0, 1, 0], [0, 0, 1]])
    with pytest.raises(AttributeError, match="warm start changed the rows"):
        _ = forest.estimators_samples_


@pytest.mark.parametrize(
    ("n_estimators", "y", "cause"),
    [(1, [0, 1], "at least the 2 trees"), (3, [0, 2], "class 2"), (3, [[0, 1]] * 2, "2 outputs")],
)
def test_a_warm_start_that_cannot_keep_its_trees_is_refused(n_estimators, y, cause):
    forest = RandomForestClassifier(2, warm_start=True).fit([[0], [1]], [0, 1])
    earlier = forest.forest_
    with pytest.raises(ValueError, match=cause):
        forest.set_params(n_estimators=n_estimators).fit([[0], [1]], y)
    assert forest.forest_ is earlier


@pytest.mark.parametrize("estimator", ALL_ESTIMATORS)
def test_predictions_follow_monotonic_constraints(backend, estimator):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((150, 3)), columns=["up", "free", "down"])
    y = X.up - X.down + rng.normal(size=150) / 2 > 0
    forest = backend.forest(estimator, 3, monotonic_cst={"up": 1, "down": -1}).fit(X, y)
    assert_same_trees(forest, clone(forest).set_params(device="cpu").fit(X, y))
    predict = getattr(forest, "predict_proba", forest.predict)
    for moved in (X.assign(up=X.up + 0.2), X.assign(down=X.down - 0.2)):
        rise = (predict(moved) - predict(X)).reshape(150, -1)[:, -1]
        assert rise.min() >= 0 < rise.max()


@pytest.mark.parametrize("first", [None, [0, 1, 0, 0], [-1, 0, 0, 0]])
def test_a_warm_start_refuses_a_constraint_that_its_kept_trees_lack(data, first):
    forest = RandomForestRegressor(1, monotonic_cst=first, warm_start=True, device="cpu").fit(*data)
    with pytest.raises(ValueError, match="gives column 0 a constraint that the trees"):
        forest.set_params(n_estimators=2, monotonic_cst=[1, 0, 0, 0]).fit(*data)
    forest.set_params(monotonic_cst=first).fit(*data)
    assert len(forest.set_params(n_estimators=3, monotonic_cst=None).fit(*data)) == 3


@pytest.mark.parametrize("voting", ["soft", "hard", "confidence"])
def test_every_output_of_a_classifier_follows_a_constraint(backend, data, voting):
    X, y = data
    forest = backend.forest(RandomForestClassifier, 3, monotonic_cst=[1, 0, 0, 0], voting=voting)
    forest.set_params(min_samples_leaf=2, class_weight="balanced").fit(X, y == 1)
    grid = np.repeat(X[None, :20], 9, axis=0)
    grid[:, :, 0] = np.linspace(-2, 2, 9)[:, None]
    grid = grid.reshape(-1, 4)
    shap = gpu_rf.shap_values(forest, grid)
    for found in (
        forest.predict(grid),
        forest.predict_proba(grid)[:, 1],
        forest.estimators_[0].predict_proba(grid)[:, 1],
        forest.estimators_[0].tree_.predict(grid).reshape(-1, 2)[:, 1],
        (shap.base_values + shap.values.sum(axis=1))[:, 1].round(6),
    ):
        assert np.diff(found.astype(float).reshape(9, 20), axis=0).min() >= 0


@pytest.mark.parametrize(
    "options",
    [{"max_leaf_nodes": 9}, {"ccp_alpha": 0.05}, {"criterion": "poisson", "max_depth": 3}],
    ids=str,
)
def test_one_weighted_tree_is_scikit_learns(backend, options):
    rng = np.random.default_rng(1)
    X, weights = rng.random((200, 3)).astype(np.float32), rng.integers(1, 5, 200)
    y = X @ [3, 2, 1] + rng.exponential(size=200)
    ours = backend.tree(RandomForestRegressor).set_params(**options).fit(X, y, weights)
    theirs = tree.DecisionTreeRegressor(**options).fit(X, y, weights)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-7)


def test_extra_trees_draw_thresholds_evenly_in_value(backend):
    X = np.append(np.linspace(0, 1, 40), 100)[:, None]
    forest = backend.forest(ExtraTreesRegressor, 200, max_depth=1).fit(X, X[:, 0])
    quartiles = np.quantile(forest.forest_.threshold, [0.25, 0.5, 0.75])
    np.testing.assert_allclose(quartiles, [25, 50, 75], atol=10)


@pytest.mark.parametrize(
    ("options", "y", "cause"),
    [
        ({"criterion": "absolute_error"}, [0, 1], "needs the median"),
        ({"criterion": "poisson"}, [-1, 2], "negative"),
        ({"criterion": "poisson"}, [0, 0], "not strictly positive"),
        ({"monotonic_cst": [1]}, [[0, 1], [1, 0]], "multiple outputs"),
    ],
)
def test_what_a_regressor_cannot_do_is_refused_with_the_reason(options, y, cause):
    with pytest.raises(ValueError, match=cause):
        RandomForestRegressor(**options).fit([[0], [1]], y)


def test_a_forest_is_a_sequence_of_its_trees(data):
    forest = RandomForestRegressor(3)
    assert forest
    assert len(forest.fit(*data)) == 3
    assert [view.forest_.n_nodes for view in forest] == forest.forest_.tree_size.tolist()
    assert forest[-1].forest_.n_nodes == forest.forest_.tree_size[-1]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_refit_forgets_the_out_of_bag_results(estimator, data):
    forest = estimator(5, oob_score=True, warm_start=True).fit(*data)
    forest.set_params(oob_score=False, n_estimators=6).fit(*data)
    assert [name for name in vars(forest) if name.startswith("oob_")] == ["oob_score"]
