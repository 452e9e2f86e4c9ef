import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpu_rf import (
    OOBFeatureSelector,
    RandomForestClassifier,
    RandomForestRegressor,
    oob_permutation_importance,
)
from gpu_rf.backends.cuda.backend import CudaBackend
from gpu_rf.backends.numpy.backend import NumpyBackend
from gpu_rf.backends.selection import is_on_gpu, to_host
from tests.emulator.arrays import UserArray
from tests.estimators.conftest import Backend
from tests.estimators.support import assert_same_trees
from tests.out_of_bag.problems import end_to_end, halved_squared_errors, problem

CPU = Backend("cpu")
CASES = [
    ("classes", "plain", "accuracy"),
    ("classes", "weights", None),
    ("values", "weights", None),
    ("class outputs", "categories", None),
    ("binary", "plain", "roc_auc"),
]


@pytest.mark.parametrize(("kind", "option", "scoring"), CASES)
def test_each_round_is_a_fit_on_its_columns(backend, kind, option, scoring):
    case = problem(backend, kind, option)
    selector = OOBFeatureSelector(case.model, step=2, scoring=scoring).fit(
        case.X, case.y, case.weights
    )
    assert list(map(len, selector.subsets_)) == [5, 3, 1]
    for number, columns in enumerate(selector.subsets_):
        naive, X = problem(CPU, kind, option), case.X[:, columns]
        categorical = np.flatnonzero(columns == 2).tolist() if option == "categories" else []
        naive.X = X
        model = naive.fit(
            oob_score=scoring or True, scoring=scoring, categorical_features=categorical or None
        )
        if naive.is_regression:
            error = np.nanmean((model.oob_prediction_ - case.y)[naive.is_scored] ** 2)
        elif scoring:
            error = 1 - model.oob_score_
        else:
            errors = halved_squared_errors(naive, end_to_end(model), case.y)
            error = np.nanmean(errors[naive.is_scored])
        assert selector.oob_errors_[number] == pytest.approx(error)
        if number == selector.best_round_:
            assert_same_trees(selector.estimator_, model)
            assert selector.estimator_.fingerprint_ == model.fingerprint_
            assert_array_equal(
                selector.estimator_.predict(selector.transform(case.X)), model.predict(X)
            )
        if number < 2:
            importances = oob_permutation_importance(model, X, case.y).importances_mean
            goes_on = np.isin(columns, selector.subsets_[number + 1])
            assert importances[goes_on].min() >= importances[~goes_on].max()
    assert selector.oob_errors_[selector.best_round_] == selector.oob_errors_.min()


def test_the_winner_keeps_no_score_of_its_own():
    case = problem(CPU, "binary")
    selector = OOBFeatureSelector(case.model.set_params(oob_score=True), 4).fit(case.X, case.y)
    assert not {"oob_score_", "oob_curve_"} & vars(selector.estimator_).keys()


def test_planted_features_are_kept_among_200():
    rng = np.random.default_rng(0)
    X, planted = rng.normal(size=(600, 200)), [3, 50, 99, 150, 199]
    y = X[:, planted].sum(axis=1) > 0
    selector = OOBFeatureSelector(CPU.forest(RandomForestClassifier, 40), step=0.4).fit(X, y)
    assert selector.support_[planted].all()
    assert selector.n_features_ <= 10


def test_the_smaller_set_wins_a_tie_and_the_data_is_binned_once(backend, monkeypatch):
    calls, kind = [], NumpyBackend if backend.kind == "cpu" else CudaBackend
    encode = kind.encode
    monkeypatch.setattr(kind, "encode", lambda *args: calls.append(1) or encode(*args))
    X = np.zeros((300, 10))
    X[:, 6] = y = np.arange(300) % 2
    X[:, 0] = np.where(y, 300, 0) + np.arange(300)  # Once it is dropped, codes fit a byte.
    X[:2, 0] = X[1::-1, 0]
    forest = backend.forest(RandomForestClassifier, 8, max_features=None)
    selector = OOBFeatureSelector(forest, 0.5, min_features_to_select=1).fit(X, y)
    assert list(map(len, selector.subsets_)) == [10, 5, 3, 2, 1]
    assert (selector.best_round_, selector.oob_errors_[-2:].tolist()) == (4, [0, 0])
    assert selector.get_support(indices=True).tolist() == [6]
    assert sorted(selector.ranking_) == [1, 2, 3, 4, 4, 5, 5, 5, 5, 5]
    assert len(calls) == 1


def test_names_categories_and_constraints_follow_their_columns():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 4)), columns=["noise", "more", "size", "last"])
    frame.insert(2, "colour", rng.choice(["red", "green", "blue"], 300))
    y = frame["size"] + 3 * (frame["colour"] == "green")
    forest = RandomForestRegressor(20, monotonic_cst={"size": 1}, device="cpu")
    selector = OOBFeatureSelector(forest, 3, 2).set_output(transform="pandas").fit(frame, y)
    assert selector.get_feature_names_out().tolist() == ["colour", "size"]
    kept = selector.transform(frame)
    assert selector.estimator_.rules_.monotonic == (0, 1)
    assert_same_trees(clone(selector.estimator_).fit(kept, y), selector.estimator_)
    assert selector.estimator_.score(kept, y) > 0.9


@pytest.mark.parametrize(
    "parameters", [{"step": 0}, {"step": 1.5}, {"step": "2"}, {"min_features_to_select": 0}]
)
def test_bad_parameters_are_named(parameters):
    case = problem(CPU, "values")
    with pytest.raises(ValueError, match=next(iter(parameters))):
        OOBFeatureSelector(case.model, **parameters).fit(case.X, case.y)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_a_frame_keeps_its_categories_through_a_pipeline(convert):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"noise": rng.random(200), "town": rng.choice(list("abcd"), 200)})
    y = frame["town"].isin(["a", "c"]).to_numpy()
    forest, X = CPU.forest(RandomForestClassifier, 10), convert(frame)
    pipeline = make_pipeline(OOBFeatureSelector(forest), forest).fit(X, y)
    assert list(pipeline[-1].feature_names_in_) == ["town"]
    assert pipeline.score(X, y) == pipeline[0].estimator_.score(pipeline[0].transform(X), y) == 1
    with pytest.raises(ValueError, match="feature names"):
        pipeline[0].transform(convert(frame[["town", "noise"]]))


def test_a_frame_with_numbered_columns_is_cut_by_place():
    X = pd.DataFrame(np.random.default_rng(0).random((100, 2)), columns=[1, 0])
    selector = OOBFeatureSelector(CPU.forest(RandomForestRegressor, 10)).fit(X, X[0])
    pd.testing.assert_frame_equal(selector.transform(X), X[[0]])


def test_an_array_on_a_gpu_stays_there(cuda, user_array, monkeypatch):
    def index_as_cupy_does(array, key):
        return user_array(to_host(array)[key])

    monkeypatch.setattr(UserArray, "__getitem__", index_as_cupy_does, raising=False)
    X = np.random.default_rng(0).random((60, 2))
    selector = OOBFeatureSelector(RandomForestRegressor(5, random_state=0))
    kept = selector.fit_transform(user_array(X), X[:, 1])
    assert is_on_gpu(kept)
    assert_array_equal(to_host(kept), X[:, 1:])


@parametrize_with_checks(
    [OOBFeatureSelector(CPU.forest(RandomForestRegressor, 5, max_depth=2), step=0.6)],
    expected_failed_checks=lambda selector: {
        f"check_sample_weight_equivalence_on_{kind}_data": "weights are chances to be drawn"
        for kind in ("dense", "sparse")
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)
