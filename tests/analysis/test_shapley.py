import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble
from sklearn.exceptions import NotFittedError

import gpu_rf
from gpu_rf import (
    ExtraTreesRegressor,
    ParquetTable,
    RandomForestClassifier,
    RandomForestRegressor,
    shap_values,
)
from gpu_rf.analysis import shapley
from gpu_rf.analysis.shapley import ShapExplainer
from gpu_rf.backends.selection import is_on_gpu, to_host

CPU = {"random_state": 0, "device": "cpu"}


@pytest.fixture
def data():
    """Some values are missing, the last feature is constant, and there are three classes."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 6)).astype(np.float32)
    y = np.digitize(X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=200) / 2, [-0.5, 0.5])
    X[rng.random(X.shape) < 0.05], X[:, 5] = np.nan, 1
    return X, y


@pytest.fixture
def frame(data):
    X, y = data
    return pd.DataFrame({"a": X[:, 0], "kind": np.array(list("uvw"))[y], "b": X[:, 1]})


def assert_adds_up(result, expected):
    assert_allclose(result.base_values + result.values.sum(axis=1), expected, rtol=0, atol=1e-12)
    assert result.base_values.shape == expected.shape


def assert_same(first, second):
    for one, other in zip(first, second, strict=True):
        assert_array_equal(to_host(one), to_host(other), strict=True)


@pytest.mark.parametrize("voting", ["soft", "hard", "confidence"])
@pytest.mark.parametrize("targets", [lambda y: y, lambda y: y > 0, lambda y: np.c_[y, y > 1]])
def test_a_classifiers_values_add_up_to_its_probabilities(cuda, data, targets, voting):
    X, y = data
    forest = RandomForestClassifier(5, max_depth=5, voting=voting, **CPU)
    forest.fit(X, targets(y), sample_weight=1 + y)
    result, shares = shap_values(forest, X), forest.predict_proba(X)
    assert_adds_up(result, np.hstack(shares) if isinstance(shares, list) else shares)
    assert not result.values[:, 5].view(np.uint64).any()
    assert_same(shap_values(forest.set_params(device="cuda"), X), result)


@pytest.mark.parametrize("n_outputs", [1, 2])
@pytest.mark.parametrize(
    "forest",
    [
        RandomForestRegressor(5, **CPU),
        RandomForestRegressor(5, ccp_alpha=0.01, criterion="poisson", **CPU),
        ExtraTreesRegressor(5, **CPU),
    ],
)
def test_a_regressors_values_add_up_to_its_prediction(data, forest, n_outputs):
    X, y = data
    forest.fit(X, np.c_[y, 5 - y * y] if n_outputs == 2 else y, sample_weight=0.3 + y)
    assert_adds_up(shap_values(forest, X), forest.predict(X))


def test_the_base_value_is_the_weighted_mean_of_the_targets(data):
    X, y = data
    forest = RandomForestRegressor(3, bootstrap=False, **CPU).fit(X, y, sample_weight=1 + y)
    assert_allclose(shap_values(forest, X[:2]).base_values, np.average(y, weights=1 + y))


def test_clipped_leaves_are_explained(data):
    X, y = data
    forest = RandomForestClassifier(5, monotonic_cst=[0, 1, -1, 0, 0, 0], **CPU).fit(X, y > 0)
    assert_adds_up(shap_values(forest, X), forest.predict_proba(X))


def test_trees_over_a_hundred_deep_on_sparse_rows():
    rng = np.random.default_rng(0)
    X = sparse.csr_array(rng.random((1000, 200)) < 0.01)
    forest = RandomForestClassifier(3, **CPU).fit(X, rng.integers(2, size=1000))
    assert forest.forest_.depths().max() > 100
    assert_adds_up(shap_values(forest, X[:100]), forest.predict_proba(X[:100]))


def test_chunks_of_sparse_rows_equal_the_dense_ones(data, monkeypatch):
    X, y = np.maximum(data[0], 0), data[1]
    forest = RandomForestClassifier(3, **CPU).fit(X, y)
    monkeypatch.setattr(shapley, "CHUNK_BYTES", 9000)
    assert_same(shap_values(forest, sparse.csc_matrix(X)), shap_values(forest, X))


def test_a_frames_values_follow_its_own_columns(cuda, data, frame, tmp_path):
    forest = RandomForestClassifier(5, **CPU).fit(frame, data[1])
    frame.loc[:3, "kind"] = ["unseen", None, "u", "v"]
    result = shap_values(forest, frame)
    assert_adds_up(result, forest.predict_proba(frame))
    assert np.abs(result.values).sum(axis=(0, 2)).argmax() == 1

    other = frame.assign(id="row")[["b", "id", "a", "kind"]]
    other.to_parquet(tmp_path / "rows.parquet")
    expected = np.insert(result.values[:, [2, 0, 1]], 1, 0, axis=1), result.base_values
    assert_same(shap_values(forest, other), expected)
    assert_same(shap_values(forest, ParquetTable(tmp_path / "rows.parquet")), expected)
    assert_same(shap_values(forest.set_params(device="cuda"), other), expected)


@pytest.mark.parametrize("where", ["cuda", "cpu"])
def test_the_result_lies_where_x_does(cuda, user_array, data, where):
    X, y = data
    forest = RandomForestRegressor(3, **CPU).fit(X, y)
    expected = shap_values(forest, X)
    found = shap_values(forest.set_params(device=where), user_array(X))
    assert all(map(is_on_gpu, found))
    assert_same(found, expected)


def test_a_small_budget_streams_host_rows_and_refuses_a_result_on_the_gpu(cuda, user_array, data):
    X, y = np.tile(data[0], (40, 1)), np.tile(data[1], 40)
    forest = RandomForestClassifier(2, max_depth=3, **CPU).fit(X, y)
    expected = shap_values(forest, X)
    forest.set_params(device="cuda", max_device_memory="1MiB")
    assert_same(shap_values(forest, X), expected)
    with pytest.raises(MemoryError, match=r"need 1\.1 MiB on the GPU"):
        shap_values(forest, user_array(X))


def test_a_result_that_the_host_cannot_hold_is_refused(data):
    forest = RandomForestClassifier(1, **CPU).fit(*data)
    with pytest.raises(MemoryError, match="1,000,000,000,000 rows, 6 features and 3 class"):
        shap_values(forest, np.broadcast_to(data[0][0], (10**12, 6)))


def test_bad_input_is_named(data):
    X, y = data
    with pytest.raises(NotFittedError):
        shap_values(RandomForestClassifier(), X)
    with pytest.raises(TypeError, match="gpu-rf forest"):
        shap_values(ensemble.RandomForestClassifier(1).fit(X, y), X)
    with pytest.raises(ValueError, match="X has 5 features"):
        shap_values(RandomForestClassifier(1, **CPU).fit(X, y), X[:, :5])


@pytest.mark.parametrize("estimator", [RandomForestClassifier, RandomForestRegressor])
def test_the_shap_package_finds_the_same(data, estimator):
    shap = pytest.importorskip("shap")
    X, y = data
    forest = estimator(10, max_depth=7, **CPU).fit(X, y)
    ours, theirs = shap_values(forest, X), shap.TreeExplainer(forest.to_sklearn())(X)
    assert_allclose(ours.values, theirs.values, rtol=0, atol=1e-9, strict=True)
    assert_allclose(ours.base_values, theirs.base_values, rtol=0, atol=1e-9, strict=True)


def test_the_shap_package_plots_the_result(data, frame):
    shap, pyplot = pytest.importorskip("shap"), pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    forest = RandomForestClassifier(5, **CPU).fit(frame, data[1])
    explanation = shap.Explanation(
        *shap_values(forest, frame), data=frame.to_numpy(), feature_names=list(frame)
    )[..., 2]
    for plot, part, top in [
        (shap.plots.beeswarm, explanation, -1),
        (shap.plots.bar, explanation, 0),
        (shap.plots.waterfall, explanation[0], -1),
    ]:
        plot(part, show=False)
        labels = [label.get_text() for label in pyplot.gcf().axes[0].get_yticklabels()]
        pyplot.close()
        assert "kind" in labels[top]


@pytest.mark.parametrize("placement", ["cpu", "cuda"])
def test_an_explainer_pickles_after_use(emulated_cuda, placement):
    X = np.random.default_rng(0).random((30, 3))
    forest = gpu_rf.RandomForestRegressor(2, random_state=0, device=placement).fit(X, X[:, 0])
    expected = (explainer := ShapExplainer(forest))(X)
    np.testing.assert_equal(pickle.loads(pickle.dumps(explainer))(X), expected)
