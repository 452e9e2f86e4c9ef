import gc
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpu_rf
from gpu_rf import QuantileForestRegressor, RandomForestRegressor
from tests.backends.test_several import two_gpus  # noqa: F401
from tests.estimators.support import assert_same_trees
from tests.estimators.test_scikit_learn import expected_failures
from tests.reference.naive_leaves import naive_quantiles

QUANTILES = [0, 0.05, 0.5, 0.9, 1]


@pytest.fixture
def table():
    """A frame with text and gaps, two targets, and whole weights of which some are 0."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=70), "colour": rng.choice(["r", "g", "b", None], 70)})
    y = (X.x + (X.colour == "g")).to_numpy()[:, None] * [1, -1] + rng.normal(size=(70, 2))
    X.loc[::9, "x"] = np.nan
    return X, y, rng.integers(0, 4, 70)


@pytest.fixture
def fitted(data):
    return QuantileForestRegressor(4, min_samples_leaf=3, random_state=0, device="cpu").fit(*data)


@parametrize_with_checks([QuantileForestRegressor(5)], expected_failed_checks=expected_failures)
def test_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("options", [{}, {"max_depth": 1}, {"max_leaf_nodes": 6}], ids=str)
def test_quantiles_equal_the_definition(backend, table, options, is_weighted):
    X, y, weights = table
    weights = weights[:60] if is_weighted else None
    forest = backend.forest(QuantileForestRegressor, 5, **options).fit(X[:60], y[:60], weights)
    train, new = forest.apply(X[:60]), forest.apply(X[60:])
    found, left_out = forest.predict(X[60:], QUANTILES), forest.oob_quantiles(QUANTILES)
    for output, targets in enumerate(y[:60].T):
        expected = naive_quantiles(train, targets, new, QUANTILES, weights)
        np.testing.assert_array_equal(found[:, output], expected)
        bags = forest.estimators_samples_
        expected = naive_quantiles(train, targets, train, QUANTILES, weights, bags)
        np.testing.assert_array_equal(left_out[:, output], expected)
    assert 0 < np.isnan(left_out).mean() < 0.5


def test_fractional_weights_give_the_same_quantiles_on_both_backends(cuda, data):
    X, y = data
    weights, y = np.random.default_rng(0).lognormal(size=len(y)), y + np.linspace(0, 1, len(y))
    forest = QuantileForestRegressor(6, max_depth=2, random_state=0, device="cpu")
    forest.fit(X, y, weights)
    expected = forest.predict(X, QUANTILES), forest.oob_quantiles(QUANTILES)
    forest.set_params(device="cuda").fit(X, y, 4 * weights)
    np.testing.assert_array_equal(forest.predict(X, QUANTILES), expected[0])
    np.testing.assert_array_equal(forest.oob_quantiles(QUANTILES), expected[1])


def test_intervals_cover_what_they_promise_and_follow_the_noise():
    rng = np.random.default_rng(0)
    X = rng.random((4000, 5))
    y = 4 * X[:, 0] + (0.2 + X[:, 1]) * rng.normal(size=len(X))
    forest = QuantileForestRegressor(max_features=2, min_samples_leaf=3, random_state=0)
    low, high = (
        forest.set_params(device="cpu").fit(X[:2000], y[:2000]).predict(X[2000:], [0.05, 0.95]).T
    )
    assert 0.87 < np.mean((low <= y[2000:]) & (y[2000:] <= high)) < 0.93
    assert np.corrcoef(high - low, X[2000:, 1])[0, 1] > 0.7
    low, high = forest.oob_quantiles([0.05, 0.95]).T
    assert 0.87 < np.mean((low <= y[:2000]) & (y[:2000] <= high)) < 0.93


def test_it_is_the_plain_forest_which_keeps_nothing_for_it(data, fitted):
    plain = RandomForestRegressor(**fitted.get_params()).fit(*data)
    assert_same_trees(fitted, plain)
    np.testing.assert_array_equal(fitted.predict(data[0]), plain.predict(data[0]))
    assert set(vars(fitted)) - set(vars(plain)) == {"leaves_", "targets_"}
    assert fitted.leaves_.dtype == np.uint8
    tree = pickle.loads(pickle.dumps(fitted.estimators_[1]))
    np.testing.assert_array_equal(tree.predict(data[0]), plain.estimators_[1].predict(data[0]))


def test_the_shape_follows_what_is_asked(data, fitted):
    X = data[0]
    both = fitted.predict(X, [0.9, 0.1])
    np.testing.assert_array_equal(fitted.predict(X, 0.1), both[:, 1], strict=True)
    np.testing.assert_array_equal(fitted.predict(X, [0.9]), both[:, :1], strict=True)
    assert fitted.oob_quantiles(0.5).shape == (len(X),)


def test_sparse_rows_give_what_dense_ones_do(backend, data):
    X, y = np.where(data[0] > 0, data[0], 0), data[1]
    dense = backend.forest(QuantileForestRegressor, 3, max_depth=3).fit(X, y)
    stored = backend.forest(QuantileForestRegressor, 3, max_depth=3).fit(sparse.csc_array(X), y)
    found = stored.predict(sparse.csr_array(X), QUANTILES)
    np.testing.assert_array_equal(found, dense.predict(X, QUANTILES))


def test_rows_on_the_gpu_get_their_quantiles_there(cuda, user_array, data, fitted):
    X, y = data
    expected = fitted.predict(X, QUANTILES)
    fitted.set_params(device="cuda").fit(user_array(np.asfortranarray(X)), y)
    found = fitted.predict(user_array(X), QUANTILES)
    assert not isinstance(found, np.ndarray)
    np.testing.assert_array_equal(cuda.fetch(found), expected)


def test_the_index_is_built_once_and_goes_with_the_forest(emulated_cuda, data, fitted):
    fitted = pickle.loads(pickle.dumps(fitted)).set_params(device="cuda")
    for _ in range(2):
        fitted.predict(data[0][:2], 0.5)
    assert emulated_cuda.launches["key_members"] == 1
    del fitted
    gc.collect()
    assert emulated_cuda.live_bytes == 0


def test_a_warm_start_gives_the_quantiles_of_one_fit(data, fitted):
    X, y = data
    warm = QuantileForestRegressor(**fitted.get_params()).set_params(n_estimators=2).fit(X, y)
    warm.predict(X, 0.5)
    warm.set_params(n_estimators=4, warm_start=True).fit(X, y)
    np.testing.assert_array_equal(warm.oob_quantiles(QUANTILES), fitted.oob_quantiles(QUANTILES))

    # Older trees now hold the new rows, and those with an empty leaf are passed over.
    warm.set_params(n_estimators=5).fit(X[:8], y[:8] + 10)
    expected = naive_quantiles(warm.apply(X[:8]), y[:8] + 10, warm.apply(X), QUANTILES)
    np.testing.assert_array_equal(warm.predict(X, QUANTILES), expected)
    with pytest.raises(ValueError, match="warm start"):
        warm.oob_quantiles(0.5)


def test_the_best_forest_of_a_selection_has_its_own_leaves(data, fitted):
    X, y = data
    selector = gpu_rf.OOBFeatureSelector(fitted.set_params(n_estimators=10)).fit(X, y)
    expected = selector.estimator_.apply(selector.transform(X))
    np.testing.assert_array_equal(selector.estimator_.leaves_, expected)


def test_it_saves_and_loads(table, tmp_path):
    X, y, weights = table
    forest = QuantileForestRegressor(5, random_state=0, device="cpu").fit(X, y, weights)
    expected = forest.predict(X, QUANTILES), forest.oob_quantiles(QUANTILES)
    forest.save(tmp_path / "model", keep_rows=True)
    for copy in gpu_rf.load(tmp_path / "model"), pickle.loads(pickle.dumps(forest)):
        np.testing.assert_array_equal(copy.predict(X, QUANTILES), expected[0])
        np.testing.assert_array_equal(copy.oob_quantiles(QUANTILES), expected[1])


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("leaves_", lambda leaves: leaves + 100),
        ("leaves_", lambda leaves: leaves[1:]),
        ("leaves_", lambda leaves: leaves[:, 1:]),
        ("leaves_", lambda leaves: -leaves.astype(np.int8)),
        ("leaves_", lambda leaves: None),
        ("targets_", lambda targets: targets[1:]),
        ("targets_", lambda targets: targets.astype(np.float32)),
        ("targets_", lambda targets: targets * np.nan),
    ],
)
def test_damaged_arrays_are_refused_on_loading(fitted, tmp_path, name, damage):
    setattr(fitted, name, damage(getattr(fitted, name)))
    fitted.save(tmp_path / "model", keep_rows=True)
    with pytest.raises(ValueError, match=f"{name[:-1]} don't match"):
        gpu_rf.load(tmp_path / "model")


@pytest.mark.parametrize("quantiles", [[], 95, [-0.1], [np.nan], "median", True, [[0.5]], [None]])
def test_bad_quantiles_are_refused(data, fitted, quantiles):
    with pytest.raises(ValueError, match="quantiles must be"):
        fitted.predict(data[0], quantiles)


def test_other_misuse_is_refused(backend, data):
    X, y = data
    forest = backend.forest(QuantileForestRegressor, 2, bootstrap=False, max_depth=1)
    for call in (lambda: forest.predict(X, 0.5), lambda: forest.oob_quantiles(0.5)):
        with pytest.raises(NotFittedError):
            call()
    with pytest.raises(ValueError, match="bootstrap=False"):
        forest.fit(X, y).oob_quantiles(0.5)
    with pytest.raises(ValueError, match="infinity"):
        forest.predict(np.full((1, 4), np.inf), 0.5)


def test_several_gpus_give_one_devices_quantiles(two_gpus, data, fitted):  # noqa: F811
    X, y = data
    expected = fitted.predict(X, QUANTILES), gpu_rf.proximities(fitted, X).toarray()
    fitted.set_params(device="cuda:all").fit(X, y)
    np.testing.assert_array_equal(fitted.predict(X, QUANTILES), expected[0])
    np.testing.assert_array_equal(gpu_rf.proximities(fitted, X).toarray(), expected[1])


def test_a_small_memory_budget_changes_nothing(emulated_cuda):
    rng = np.random.default_rng(0)
    X, y = rng.random((1500, 2), np.float32), rng.random(1500)
    forest = QuantileForestRegressor(20, max_depth=2, random_state=0, device="cpu").fit(X, y)
    expected = forest.predict(X[:200], 0.3), gpu_rf.proximities(forest, X, X[:3]).toarray()
    # The index takes 120,000 bytes, and sorting all of its keys at once would take twice that more.
    forest.set_params(device="cuda", max_device_memory=250_000)
    np.testing.assert_array_equal(gpu_rf.proximities(forest, X, X[:3]).toarray(), expected[1])
    np.testing.assert_array_equal(forest.predict(X[:200], 0.3), expected[0])
    assert emulated_cuda.launches["key_members"] > 2


def test_a_fit_refuses_constraints_that_its_quantiles_would_not_follow(backend, data):
    forest = backend.forest(QuantileForestRegressor, 2, monotonic_cst=[1, 0, 0, 0])
    with pytest.raises(ValueError, match="Quantiles can't follow monotonic_cst"):
        forest.fit(*data)
    assert forest.set_params(monotonic_cst=[0] * 4).fit(*data).predict(data[0], 0.5).shape == (60,)


def test_a_stored_model_with_constraints_predicts_only_its_mean(data, tmp_path, monkeypatch):
    X, y = data
    parameters = {"monotonic_cst": [1, 0, 0, 0], "random_state": 0, "device": "cpu"}
    with monkeypatch.context() as as_in_the_first_release:
        as_in_the_first_release.delattr(QuantileForestRegressor, "_open_source")
        QuantileForestRegressor(3, **parameters).fit(X, y).save(tmp_path / "model", keep_rows=True)
    loaded, plain = gpu_rf.load(tmp_path / "model"), RandomForestRegressor(3, **parameters)
    np.testing.assert_array_equal(loaded.predict(X), plain.fit(X, y).predict(X))
    for quantiles in lambda q: loaded.predict(X, q), loaded.oob_quantiles:
        with pytest.raises(ValueError, match="Quantiles can't follow monotonic_cst"):
            quantiles(0.5)
