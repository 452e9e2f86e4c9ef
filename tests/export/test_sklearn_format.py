import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.exceptions import NotFittedError

from gpu_rf import RandomForestClassifier
from gpu_rf.io.export import sklearn_private, to_sklearn
from tests.export.support import (
    CLASSES,
    LEVELS,
    estimator_of,
    expected,
    forests,
    leaves,
    rows_for,
    with_level_values,
)
from tests.reference.shaped_forests import shaped_forest

needs_set_splits = pytest.mark.skipif(
    not sklearn_private.has_set_splits(), reason="needs scikit-learn 1.10"
)


def assert_predicts_alike(exported, given, forest, X, voting):
    np.testing.assert_array_equal(exported.apply(given), leaves(forest, X))
    ours = expected(forest, X, voting)
    if not forest.n_classes:
        np.testing.assert_allclose(exported.predict(given), np.hstack(ours).squeeze(), atol=1e-14)
        return
    theirs, labels = exported.predict_proba(given), exported.predict(given).reshape(len(X), -1)
    for output, shares in enumerate(ours):
        np.testing.assert_allclose(theirs[output] if len(ours) > 1 else theirs, shares, atol=1e-9)
        chosen = shares[np.arange(len(X)), labels[:, output] // 10 - 1]
        np.testing.assert_allclose(chosen, shares.max(axis=1), atol=1e-9)


# scikit-learn's check for infinity adds the values up.
@pytest.mark.filterwarnings("ignore:overflow encountered", "ignore:invalid value encountered")
@pytest.mark.parametrize("classes", CLASSES, ids=str)
@pytest.mark.parametrize("categorical", [False, pytest.param(True, marks=needs_set_splits)])
@pytest.mark.parametrize("threshold_dtype", [np.float32, np.float64])
def test_scikit_learn_predicts_alike(classes, categorical, threshold_dtype):
    for forest in forests(classes, threshold_dtype, categorical):
        X = rows_for(forest, np.float32, 500)
        given = with_level_values(X, forest)
        if categorical:
            given, known = given.astype(object), ~np.isnan(X[:, 1])
            given[known, 1] = np.append(LEVELS[1], "unseen")[X[known, 1].astype(int)]
        for voting in ["soft", "hard"] if forest.n_classes else ["soft"]:
            estimator = estimator_of(forest, voting)
            stored = pickle.dumps(to_sklearn(estimator, float32_rows=threshold_dtype is np.float64))
            assert b"gpu_rf" not in stored
            exported = pickle.loads(stored)
            assert type(exported) is getattr(ensemble, type(estimator).__name__)
            assert_predicts_alike(exported, given, forest, X, voting)
            np.testing.assert_allclose(
                exported.feature_importances_, forest.feature_importances(), atol=1e-12
            )


@pytest.mark.parametrize("categorical", [False, pytest.param(True, marks=needs_set_splits)])
def test_column_names_are_kept(categorical):
    forest = shaped_forest(np.random.default_rng(0), (3,), (5,) if categorical else ())
    estimator = estimator_of(forest, levels=LEVELS[:1])
    estimator.feature_names_in_ = np.array(list("abcd"), object)
    X = rows_for(forest, np.float32)
    frame = pd.DataFrame(with_level_values(X, forest), columns=list("abcd"))
    with warnings.catch_warnings(action="error"):
        assert_predicts_alike(to_sklearn(estimator), frame, forest, X, "soft")
    with pytest.raises(ValueError, match="feature names"):
        to_sklearn(estimator).predict(frame[list("bacd")])


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_a_grown_forest_keeps_its_parameters_and_impurities(criterion):
    X = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
    y = np.array(["a", "b", "c"])[np.digitize(X.sum(axis=1), [-1, 1])]
    ours = RandomForestClassifier(4, criterion=criterion, max_depth=3, device="cpu").fit(X, y)
    exported = to_sklearn(ours)
    assert (exported.n_estimators, exported.max_depth, exported.criterion) == (4, 3, criterion)
    np.testing.assert_allclose(exported.predict_proba(X), ours.predict_proba(X), atol=1e-9)
    assert exported.classes_.tolist() == ["a", "b", "c"]
    assert not hasattr(exported, "estimators_samples_")
    tree = exported.estimators_[0].tree_
    shares = tree.value[:, 0]
    terms = shares * (1 - shares if criterion == "gini" else -np.log2(np.maximum(shares, 1e-300)))
    np.testing.assert_allclose(tree.impurity, terms.sum(axis=1), atol=1e-5)


def test_what_scikit_learn_cannot_hold_is_refused(monkeypatch):
    with pytest.raises(NotFittedError):
        to_sklearn(RandomForestClassifier())
    with pytest.raises(ValueError, match="voting='confidence'"):
        to_sklearn(estimator_of(next(forests((2,), np.float32)), "confidence"))
    with pytest.raises(ValueError, match="float64 thresholds"):
        to_sklearn(estimator_of(next(forests((2,), np.float64))))
    wide = shaped_forest(np.random.default_rng(0), (2,), (256,))
    with pytest.raises(ValueError, match="256 levels"):
        to_sklearn(estimator_of(wide, levels=[np.arange(256)]))
    monkeypatch.setattr(sklearn_private, "has_set_splits", lambda: False)
    with pytest.raises(ValueError, match=r"from version 1\.10"):
        to_sklearn(estimator_of(next(forests((2,), np.float32, categorical=True))))


@needs_set_splits
def test_sets_in_a_float64_forest_need_no_consent():
    rng = np.random.default_rng(0)
    forest = shaped_forest(rng, (2,), (255,), thresholds=np.arange(-4, 4) / 2)
    X, exported = (
        rows_for(forest, np.float32),
        to_sklearn(estimator_of(forest, levels=[np.arange(255.0)])),
    )
    assert_predicts_alike(exported, X, forest, X, "soft")


def test_float64_thresholds_that_float32_holds_need_no_consent():
    forest = shaped_forest(np.random.default_rng(0), (2,), thresholds=np.arange(-4, 4) / 2)
    X = rows_for(forest, np.float32)
    assert_predicts_alike(to_sklearn(estimator_of(forest)), X, forest, X, "soft")
