import numpy as np
import pytest

from gpu_rf.io.export import leaves as limits
from gpu_rf.io.export import to_treelite, treelite_format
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

treelite = pytest.importorskip("treelite")


@pytest.mark.parametrize("classes", [*CLASSES, (1, 1), (1, 3)], ids=str)
@pytest.mark.parametrize("categorical", [False, True])
@pytest.mark.parametrize("threshold_dtype", [np.float32, np.float64])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_treelite_predicts_alike(classes, categorical, threshold_dtype, dtype):
    for forest in forests(classes, threshold_dtype, categorical):
        X = rows_for(forest, dtype, 500)
        given = with_level_values(X, forest)
        for voting in ["soft", "hard"] if forest.n_classes else ["soft"]:
            stored = to_treelite(estimator_of(forest, voting)).serialize_bytes()
            model = treelite.Model.deserialize_bytes(stored)
            reached = treelite.gtil.predict_leaf(model, given, nthread=1)
            np.testing.assert_array_equal(reached, leaves(forest, X))
            theirs = treelite.gtil.predict(model, given, nthread=1)
            for output, ours in enumerate(expected(forest, X, voting)):
                np.testing.assert_allclose(theirs[:, output, : ours.shape[1]], ours, atol=1e-9)


def test_what_treelite_cannot_hold_is_refused(monkeypatch):
    forest = next(forests((2,), np.float32, categorical=True))
    with pytest.raises(ValueError, match="voting='confidence'"):
        to_treelite(estimator_of(forest, "confidence"))
    for shift in (0.5, -1, 2**24):
        with pytest.raises(ValueError, match=r"whole numbers.*feature_0"):
            to_treelite(estimator_of(forest, levels=[LEVELS[0] + shift, LEVELS[1]]))
    monkeypatch.setattr(treelite_format, "MAX_CELLS", 100)
    with pytest.raises(ValueError, match="lists the levels"):
        to_treelite(estimator_of(forest))
    monkeypatch.setattr(limits, "MAX_CELLS", 100)
    with pytest.raises(ValueError, match="every class in every leaf"):
        to_treelite(estimator_of(forest))
