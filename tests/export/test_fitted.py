"""Export of estimators that were fitted on frames."""

import numpy as np
import pandas as pd
import pytest

from gpu_rf import ExtraTreesClassifier, RandomForestRegressor
from gpu_rf.io.export.sklearn_private import has_set_splits


def table(seed, n_rows=300):
    """Each seed has a town and a code that the others lack."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows)).astype(
                "f4"
            ),
            "town": rng.choice(np.array(["Oslo", "Rome", "Bern", None, f"New {seed}"]), n_rows),
            "code": pd.Categorical(rng.choice([7, 90210, 12, 500 + seed], n_rows)),
            "flag": rng.random(n_rows) < 0.5,
        }
    )
    y = (frame["town"] == "Rome") * 2 + (frame["code"] == 12) + frame["flag"] + (frame["size"] > 0)
    return frame, y.to_numpy()


@pytest.fixture(params=[ExtraTreesClassifier, RandomForestRegressor])
def forest(request):
    return request.param(5, min_samples_leaf=3, random_state=0, device="cpu").fit(*table(0))


def values(estimator, X):
    return getattr(estimator, "predict_proba", estimator.predict)(X)


def test_onnx_predicts_on_the_export_matrix(forest):
    onnxruntime, (X, _) = pytest.importorskip("onnxruntime"), table(1)
    session = onnxruntime.InferenceSession(forest.to_onnx().SerializeToString())
    theirs = session.run(None, {"X": forest.export_matrix(X[X.columns[::-1]])})[-1]
    np.testing.assert_allclose(theirs, values(forest, X), atol=1e-14)


def test_treelite_predicts_on_the_export_matrix(forest):
    treelite, (X, _) = pytest.importorskip("treelite"), table(1)
    theirs = treelite.gtil.predict(forest.to_treelite(), forest.export_matrix(X), nthread=1)
    np.testing.assert_allclose(theirs.squeeze(), values(forest, X), atol=1e-9)


@pytest.mark.skipif(not has_set_splits(), reason="needs scikit-learn 1.10")
def test_scikit_learn_predicts_on_the_frame(forest):
    (X, _), exported, view = table(1), forest.to_sklearn(), forest.estimators_[2]
    assert type(exported).__name__ == type(forest).__name__
    np.testing.assert_allclose(values(exported, X), values(forest, X), atol=1e-9)
    np.testing.assert_allclose(values(view.to_sklearn(), X), values(view, X), atol=1e-9)


@pytest.mark.parametrize("as_category", [False, True])
def test_scikit_learn_is_not_given_times(as_category):
    days = pd.to_datetime(["2020-01-01", "2021-01-01"] * 5)
    X = pd.DataFrame({"day": pd.Categorical(days) if as_category else days})
    forest = RandomForestRegressor(1, device="cpu").fit(X, [0, 1] * 5)
    with pytest.raises(ValueError, match="day holds times"):
        forest.to_sklearn(float32_rows=True)
