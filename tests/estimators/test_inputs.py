import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gpu_rf import RandomForestClassifier, RandomForestRegressor
from gpu_rf.backends.selection import is_on_gpu, to_host
from gpu_rf.data.inputs import summarise_table, training_matrix, training_table
from tests.estimators.support import ESTIMATORS, OnlyDlpack, assert_same_trees

VALUES = np.random.default_rng(0).integers(100, size=(30, 3))
LABELS = VALUES.sum(axis=1) % 2

READABLE = {
    "float32": lambda X: X.astype(np.float32),
    "column-major": lambda X: np.asfortranarray(X, np.float64),
    "strided": lambda X: X.astype(np.uint8).repeat(2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].astype(np.int16)[::-1],
    "int64": lambda X: X,
}


CONVERTED = {
    "lists": lambda X: X.tolist(),
    "float16": lambda X: X.astype(np.float16),
    "long double": lambda X: X.astype(np.longdouble),
    "big-endian": lambda X: X.astype(">f8"),
    "objects": lambda X: X.astype(object),
    "frame": pd.DataFrame,
    "tensor": OnlyDlpack,
}


@pytest.mark.parametrize("form", READABLE)
def test_a_readable_array_is_not_copied(form):
    X = READABLE[form](VALUES)
    table = training_table(X, "cpu")
    assert training_matrix(summarise_table(table, None, None).finish(), table) is X


@pytest.mark.parametrize("form", READABLE | CONVERTED)
def test_every_form_of_the_same_numbers_gives_one_forest(backend, form):
    X = (READABLE | CONVERTED)[form](VALUES)
    forest = backend.forest(RandomForestClassifier, 2).fit(X, LABELS)
    expected = RandomForestClassifier(2, random_state=0, device="cpu").fit(VALUES * 1.0, LABELS)
    np.testing.assert_array_equal(forest.forest_.threshold, expected.forest_.threshold)
    np.testing.assert_array_equal(forest.apply(X), expected.apply(VALUES))


def test_booleans_are_zeros_and_ones(backend):
    X = VALUES > 50
    forest = backend.forest(RandomForestClassifier, 2).fit(X, X[:, 1])
    np.testing.assert_array_equal(forest.predict(X * 1.0), X[:, 1], strict=True)


def test_masked_entries_are_missing(data):
    X, y = data
    masked = np.ma.array(np.nan_to_num(X, nan=7), mask=np.isnan(X))
    forest = RandomForestClassifier(2, random_state=0)
    assert_same_trees(forest.fit(masked, y), RandomForestClassifier(2, random_state=0).fit(X, y))


def test_a_frame_gives_its_names_and_its_nulls():
    frame = pd.DataFrame(
        {"count": pd.array([1, None] * 10, "Int64"), "flag": [True] * 20, "size": [0.5] * 20}
    )
    y = pd.Series(["known", "unknown"] * 10, dtype="category")
    forest = RandomForestClassifier(3, random_state=0).fit(frame, y)
    assert forest.feature_names_in_.tolist() == ["count", "flag", "size"]
    assert forest.predict(frame).tolist() == y.tolist()
    with pytest.warns(UserWarning, match="fitted with feature names"):
        forest.predict(np.zeros((1, 3)))
    assert not hasattr(forest.fit(np.zeros((20, 3)), y), "feature_names_in_")


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    ("X", "y", "cause"),
    [
        ([[0], [1]], [0, np.nan], "y contains NaN"),
        ([[0], [1]], None, "requires y"),
        ([[0], [1]], [0, 1, 1], "X has 2 rows, and y has 3"),
        ([[0], [1]], np.zeros((2, 2, 2)), "1d array"),
        ([[0], [1]], np.ma.array([0, 1], mask=[0, 1]), "masked"),
        ([[0], [np.inf]], [0, 1], "infinit"),
        ([[-np.inf], [0]], [0, 1], "infinit"),
        (np.empty((0, 3)), [], "0 sample"),
        (np.empty((2, 0)), [0, 1], "0 feature"),
        ([0, 1], [0, 1], "2D array"),
        ([["a"], ["b"]], [0, 1], "strings"),
        (np.zeros((2, 1), "datetime64[D]"), [0, 1], "must hold numbers"),
        (np.broadcast_to(0.0, (2**31, 1)), [0, 1], "2,147,483,648 rows, and the limit"),
        (np.broadcast_to(0.0, (2, 2**20 + 1)), [0, 1], "1,048,577 features, and the limit"),
    ],
)
def test_bad_training_data_is_refused_with_the_cause(backend, estimator, X, y, cause):
    with pytest.raises(ValueError, match=cause):
        backend.forest(estimator, 1).fit(X, y)


@pytest.mark.parametrize(
    ("y", "cause"), [([0.5, 1.5], "continuous"), (["a", np.nan], "NaN"), (["a", 1], "one sortable")]
)
def test_values_that_are_not_labels_are_refused(backend, y, cause):
    with pytest.raises(ValueError, match=cause):
        backend.forest(RandomForestClassifier, 1).fit([[0], [1]], y)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_a_sparse_matrix_acts_as_its_dense_form(backend, estimator, form):
    X = np.where(VALUES > 60, VALUES, 0.0)
    X[3, 1] = np.nan
    forest = backend.forest(estimator, 2).fit(form(X), LABELS)
    expected = estimator(2, random_state=0, device="cpu").fit(X, LABELS)
    assert_same_trees(forest, expected)
    for method in {"predict", "predict_proba", "predict_log_proba", "apply"} & set(dir(estimator)):
        np.testing.assert_array_equal(
            getattr(forest, method)(form(X)), getattr(expected, method)(X), strict=True
        )


@pytest.mark.parametrize(
    ("X", "cause"), [([[0, np.inf]], "infinit"), ([[0]], "X has 1 features.*expecting 2")]
)
def test_bad_rows_are_refused_at_prediction(backend, X, cause):
    forest = backend.tree(RandomForestRegressor).fit([[0, 0], [1, 0]], [0, 1])
    with pytest.raises(ValueError, match=cause):
        forest.predict(X)


@pytest.mark.parametrize("weights", [[0, 0], [-1, 2], [np.nan, 1], [np.inf, 1], [1]])
def test_bad_scoring_weights_are_refused(weights):
    forest = RandomForestClassifier(1).fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match="sample_weight"):
        forest.score([[0], [1]], [0, 1], weights)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(("asked", "used"), [("auto", "cuda:0"), ("cpu", "cpu")])
def test_arrays_on_a_gpu_give_results_there(cuda, user_array, data, estimator, asked, used):
    X, y = data
    gpu_X, gpu_y = user_array(np.asfortranarray(X)), user_array(y)
    forest = estimator(3, random_state=0, device=asked).fit(gpu_X, gpu_y)
    expected = estimator(3, random_state=0, device="cpu").fit(X, y)
    assert forest.device_ == used
    assert_same_trees(forest, expected)
    for method in {"predict", "predict_proba", "apply"} & set(dir(estimator)):
        on_gpu, on_host = getattr(forest, method)(gpu_X), getattr(forest, method)(X)
        assert is_on_gpu(on_gpu)
        assert isinstance(on_host, np.ndarray)
        np.testing.assert_array_equal(to_host(on_gpu), getattr(expected, method)(X), strict=True)
        np.testing.assert_array_equal(to_host(on_gpu), on_host, strict=True)
    weights = np.arange(60.0)
    assert forest.score(gpu_X, gpu_y, user_array(weights)) == expected.score(X, y, weights)


def test_text_labels_come_back_on_the_host(cuda, user_array):
    X, y = user_array(np.arange(4.0).reshape(-1, 1)), np.array(list("aabb"))
    forest = RandomForestClassifier(1, bootstrap=False).fit(X, y)
    np.testing.assert_array_equal(forest.predict(X), y, strict=True)


@pytest.mark.parametrize("X", [np.zeros(2), np.zeros((2, 1), complex)], ids=["1-D", "complex"])
def test_an_unreadable_array_on_a_gpu_is_refused(cuda, user_array, X):
    with pytest.raises(ValueError, match="X on a GPU must be"):
        RandomForestClassifier(1).fit(user_array(X), [0, 1])
