"""Markers and levels are applied to an array where it lies, and both backends agree."""

import numpy as np
import pytest

from gpu_rf import RandomForestClassifier
from gpu_rf.backends.selection import as_matrix, copy_changed, is_on_gpu, to_host
from gpu_rf.core.changes import Changes
from gpu_rf.core.values import value_dtype
from gpu_rf.data.markers import marked_numbers
from tests.estimators.support import assert_same_trees

RNG = np.random.default_rng(0)
VALUES = RNG.choice([0, 1, 2, 99, -7], (70, 8))
FLOATS = np.array([np.nan, -0.0, np.inf, -np.inf, 1e-45, 3e-45, -999.9, np.float32(-999.9)])


@pytest.mark.parametrize("dtype", "?bBhHiIqQfd")
@pytest.mark.parametrize("layout", [np.s_[:, :4], np.s_[::-1, ::2]], ids=["rows", "strided"])
def test_both_backends_give_one_copy(cuda, user_array, dtype, layout):
    X = VALUES.astype(dtype)
    if X.dtype.kind == "f":
        X[:8] = FLOATS[:, None]
    X = np.asfortranarray(X)[layout] if layout[0].step else X[layout]
    sets = {(-999.9, -7, 1e-45, 1, np.inf): [0, 3], (0,): [1]}
    markers = [
        (marked_numbers(own, value_dtype(dtype)), np.isin(range(4), columns))
        for own, columns in sets.items()
    ]
    levels = {2: np.where(VALUES[:, 0] > 1, np.nan, VALUES[:, 1]).astype(np.float32)}
    given, before = user_array(X), X.copy()
    for changes in Changes(markers, levels), Changes(markers, {}), Changes([], levels):
        found, wanted = copy_changed(as_matrix(given), changes), copy_changed(X, changes)
        assert is_on_gpu(found) and np.isnan(wanted).any()
        np.testing.assert_array_equal(to_host(found), wanted, strict=True)
    np.testing.assert_array_equal(to_host(given), before, strict=True)
    np.testing.assert_array_equal(X, before, strict=True)


@pytest.mark.parametrize("declared", [None, [2]])
def test_a_gpu_array_with_markers_never_comes_to_the_host(cuda, user_array, monkeypatch, declared):
    def fetch(self, array):
        assert len(array.shape) == 1, "only a categorical column is read on the host"
        return real(self, array)

    real = type(cuda).fetch
    X, y = VALUES.astype(np.float32), (VALUES[:, 0] == 99) * 1
    options = {"missing_values": 99, "categorical_features": declared, "random_state": 0}
    on_cpu = RandomForestClassifier(3, device="cpu", **options).fit(X, y)
    with monkeypatch.context() as patch:
        patch.setattr(type(cuda), "fetch", fetch)
        on_gpu = RandomForestClassifier(3, **options).fit(user_array(X), y)
        shares = on_gpu.predict_proba(user_array(X))
    assert_same_trees(on_gpu, on_cpu)
    np.testing.assert_array_equal(to_host(shares), on_cpu.predict_proba(X))
