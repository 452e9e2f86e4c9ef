"""Export of forests for which some numbers stand for a missing value."""

import numpy as np
import pandas as pd
import pytest

from gpu_rf import RandomForestRegressor

MARKERS = {"depth": [-999, 0.1], "count": 0, "code": -1, "plain": "unknown"}


def table(seed, dtype=np.float32, n_rows=400):
    """The target is high where a marker stands. -999 is an ordinary value of `plain`."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "depth": rng.choice([-999, 0.1, np.nan, *rng.normal(size=6)], n_rows),
            "count": rng.integers(-3, 4, n_rows),
            "plain": rng.choice([-999, 0, 1, np.nan], n_rows),
        }
    ).astype(dtype)
    is_missing = frame["depth"].isin(np.array([-999, 0.1, np.nan], dtype)) | (frame["count"] == 0)
    frame["code"] = rng.integers(-1, 4, n_rows).astype(dtype)
    return frame, 5.0 * is_missing + (frame["plain"] == -999) + (frame["code"] == -1)


def fitted(markers=MARKERS, dtype=np.float32, **parameters):
    forest = RandomForestRegressor(5, missing_values=markers, random_state=0, device="cpu")
    return forest.set_params(**parameters).fit(*table(0, dtype))


@pytest.mark.parametrize("fit_dtype", [np.float32, np.float64])
@pytest.mark.parametrize("row_dtype", [np.float32, np.float64])
def test_onnx_reads_markers_in_raw_rows(fit_dtype, row_dtype):
    onnxruntime, (X, _) = pytest.importorskip("onnxruntime"), table(1, row_dtype)
    forest = fitted(dtype=fit_dtype, categorical_features=["code"])
    session = onnxruntime.InferenceSession(forest.to_onnx(dtype=row_dtype).SerializeToString())
    for rows in (X.to_numpy(), forest.export_matrix(X).astype(row_dtype)):
        np.testing.assert_allclose(session.run(None, {"X": rows})[0], forest.predict(X), atol=1e-14)


def test_treelite_takes_markers_as_nan():
    treelite, (X, _), forest = pytest.importorskip("treelite"), table(1), fitted()
    with pytest.raises(ValueError, match=r"-999 .* missing value in depth.*markers_as_nan"):
        forest.to_treelite()
    exported = forest.to_treelite(markers_as_nan=True)
    theirs = treelite.gtil.predict(exported, forest.export_matrix(X), nthread=1)
    np.testing.assert_allclose(theirs.squeeze(), forest.predict(X), atol=1e-9)


def test_scikit_learn_takes_markers_as_nan():
    (X, _), forest = table(1), fitted()
    with_nan = pd.DataFrame(forest.export_matrix(X), columns=X.columns)
    for ours in (forest, forest.estimators_[1]):
        with pytest.raises(ValueError, match="scikit-learn would read it as a number"):
            ours.to_sklearn()
        theirs = ours.to_sklearn(markers_as_nan=True)
        np.testing.assert_allclose(theirs.predict(with_nan), ours.predict(X), atol=1e-9)


def test_markers_of_categories_and_text_need_no_promise():
    treelite, (X, _) = pytest.importorskip("treelite"), table(1)
    forest = fitted({"code": -1, "plain": "unknown"}, categorical_features=["code"])
    theirs = treelite.gtil.predict(forest.to_treelite(), X.to_numpy(), nthread=1)
    np.testing.assert_allclose(theirs.squeeze(), forest.predict(X), atol=1e-9)
