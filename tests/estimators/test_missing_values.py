"""A marker in `missing_values` is NaN, in every form of X and for every use of the forest."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

import gpu_rf
from gpu_rf import RandomForestClassifier, RandomForestRegressor, row_sources
from gpu_rf.backends.selection import is_on_gpu, to_host
from gpu_rf.data.inputs import prediction_matrix
from tests.estimators.support import ALL_ESTIMATORS, assert_same_trees

pytestmark = pytest.mark.filterwarnings("ignore:X .* feature names")

_RNG = np.random.default_rng(0)
GAPS = _RNG.random((60, 3)) < 0.3
CLEAN = np.where(GAPS, np.nan, np.c_[_RNG.normal(size=(60, 2)), _RNG.integers(1, 4, 60)])
Y = GAPS[:, 0] + (CLEAN[:, 1] > 0) * 1


def marked(marker):
    return np.where(GAPS, marker, CLEAN)


def reference(estimator=RandomForestClassifier, X=CLEAN, **parameters):
    parameters = {"categorical_features": [2], "random_state": 0, "device": "cpu", **parameters}
    return estimator(4, **parameters).fit(X, Y)


@pytest.mark.parametrize("marker", [-999.9, 0])
@pytest.mark.parametrize("declared", [None, [2]])
def test_every_form_of_x_gives_the_forest_of_nan(backend, marker, declared, tmp_path, monkeypatch):
    monkeypatch.setattr(row_sources, "CHUNK_BYTES", 200)
    X, expected = marked(marker), reference(categorical_features=declared)
    frame = pd.DataFrame(X, columns=list("abc"))
    np.save(tmp_path / "X.npy", X)
    pq.write_table(pa.table(frame), tmp_path / "X.parquet", row_group_size=7)
    on_disk = (
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        gpu_rf.ParquetTable(tmp_path / "X.parquet"),
    )
    frames = frame, pa.table(frame), frame.astype(str)
    for form in (
        X,
        X.astype(object),
        sparse.csr_array(X),
        row_sources.ArrayRows(X),
        *frames,
        *on_disk,
    ):
        forest = backend.forest(
            RandomForestClassifier, 4, missing_values=marker, categorical_features=declared
        )
        assert_same_trees(forest.fit(form, Y), expected)
        np.testing.assert_array_equal(forest.predict_proba(form), expected.predict_proba(CLEAN))
    np.testing.assert_array_equal(X, marked(marker))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
def test_an_array_on_a_gpu_may_hold_markers(cuda, user_array, dtype):
    X = marked(-999).astype(dtype)
    clean, given = np.where(GAPS, np.float32("nan"), X), user_array(X)
    expected = reference(X=clean, categorical_features=None)
    forest = RandomForestClassifier(4, missing_values="-999", random_state=0).fit(given, Y)
    assert_same_trees(forest, expected)
    shares = forest.predict_proba(given)
    assert is_on_gpu(shares)
    np.testing.assert_array_equal(to_host(shares), expected.predict_proba(clean))
    np.testing.assert_array_equal(to_host(given), X)


@pytest.mark.parametrize("marker", [-999.9, np.float32(-999.9), "-999.90"])
def test_a_marker_matches_across_dtypes(marker):
    forest, narrow = reference(X=marked(-999.9), missing_values=marker), np.float32(marked(-999.9))
    for X in marked(-999.9), narrow, np.float64(narrow), narrow.astype(str):
        np.testing.assert_array_equal(np.isnan(forest.export_matrix(X)), GAPS)


def test_a_dict_marks_only_its_columns_and_no_marker_touches_y():
    X = pd.DataFrame({"a": [0, 1], "b": [0, 1], "c": ["none", "x"]})
    forest = RandomForestClassifier(1, missing_values={"b": 0, 2: ["none"]}, device="cpu")
    assert forest.fit(X, [0, 1]).classes_.tolist() == [0, 1]
    assert forest.schema_.missing_values == {1: (0,), 2: ("none",)}
    np.testing.assert_array_equal(forest.export_matrix(X), [[0, np.nan, np.nan], [1, 1, 0]])
    with pytest.raises(ValueError, match="missing_values has 'd'"):
        forest.set_params(missing_values={"d": 0}).fit(X, [0, 1])


USES = {
    "apply": lambda forest, X: forest.apply(X),
    "paths": lambda forest, X: forest.decision_path(X)[0].toarray(),
    "a tree": lambda forest, X: forest.estimators_[1].predict(X),
    "quantiles": lambda forest, X: forest.predict(X, [0.2, 0.8]),
    "SHAP": lambda forest, X: gpu_rf.shap_values(forest, X)[0],
    "proximities": lambda forest, X: gpu_rf.proximities(forest, X).toarray(),
    "importance": lambda forest, X: gpu_rf.oob_permutation_importance(forest, X, Y).importances,
    "interactions": lambda forest, X: gpu_rf.interaction_strength(forest, X, Y),
    "selection": lambda forest, X: gpu_rf.OOBFeatureSelector(forest).fit(X, Y).oob_errors_,
    "warm start": lambda f, X: f.set_params(warm_start=True, n_estimators=6).fit(X, Y).predict(X),
}


@pytest.mark.parametrize("use", USES)
def test_every_use_honours_the_markers(backend, use):
    kind, X = gpu_rf.QuantileForestRegressor, marked(-999)
    forest = backend.forest(kind, 4, missing_values=[-999], categorical_features=[2]).fit(X, Y)
    np.testing.assert_array_equal(USES[use](forest, X), USES[use](reference(kind), CLEAN))


@pytest.mark.parametrize("estimator", ALL_ESTIMATORS)
def test_a_stored_model_keeps_its_markers(estimator, tmp_path):
    forest = reference(estimator, marked(np.inf), missing_values={0: np.inf, 1: "inf", 2: np.inf})
    forest.save(tmp_path / "m.npz")
    for stored in gpu_rf.load(tmp_path / "m.npz"), pickle.loads(pickle.dumps(forest)):
        assert stored.schema_ == forest.schema_
        predicted = stored.predict(marked(np.inf))
        np.testing.assert_array_equal(predicted, reference(estimator).predict(CLEAN))


def test_the_selectors_forest_has_the_markers_of_its_columns():
    X = np.c_[np.ones(60), marked(-1)[:, 0]]
    forest = RandomForestRegressor(9, missing_values={0: 5, 1: -1}, random_state=0, device="cpu")
    best = gpu_rf.OOBFeatureSelector(forest).fit(X, GAPS[:, 0]).estimator_
    assert (best.missing_values, best.schema_.missing_values) == ([-1], {0: (-1,)})


def test_a_warm_start_may_add_a_marker_and_not_drop_one():
    forest = reference(X=marked(-1), missing_values=-1, warm_start=True)
    with pytest.raises(ValueError, match=r"must still hold .*\[-1\]"):
        forest.set_params(n_estimators=5, missing_values=-2).fit(marked(-2), Y)
    forest.set_params(missing_values=[-1, -2]).fit(marked(-2), Y)
    assert_same_trees(forest, reference(warm_start=True).set_params(n_estimators=5).fit(CLEAN, Y))


@pytest.mark.parametrize("markers", [None, "unknown"])
def test_an_array_is_not_copied_without_a_number_to_mark(markers):
    schema = reference(categorical_features=None, missing_values=markers).schema_
    assert prediction_matrix(schema, CLEAN, "cpu", "a forest") is CLEAN
