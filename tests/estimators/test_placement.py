"""Devices, memory budgets and the cached predictor."""

import pickle
import re

import numpy as np
import pytest

from gpu_rf import RandomForestClassifier, RandomForestRegressor
from gpu_rf.backends.cuda.growing.grower import CudaGrower
from gpu_rf.backends.numpy.backend import NumpyBackend
from gpu_rf.backends.selection import GpuUnavailableError
from tests.conftest import HAS_STAND_IN
from tests.estimators.support import assert_same_trees, run_python


@pytest.fixture
def predictors_made(monkeypatch):
    """The thread count of each NumPy predictor that gets made."""

    def counted(backend, forest):
        made.append(backend.n_threads)
        return make(backend, forest)

    made, make = [], NumpyBackend.predictor
    monkeypatch.setattr(NumpyBackend, "predictor", counted)
    return made


def test_the_predictor_is_kept_until_its_settings_change(data, predictors_made):
    X, y = data
    forest = RandomForestClassifier(2, device="cpu").fit(X, y)
    for method in forest.predict, forest.predict_proba, forest.apply:
        method(X)
    assert predictors_made == [1]
    forest.set_params(n_jobs=3).predict(X)
    assert predictors_made == [1, 3]


def test_a_new_forest_gets_a_new_predictor(backend):
    X = [[0], [1]]
    tree = backend.tree(RandomForestRegressor)
    assert tree.fit(X, [1, 2]).predict(X).tolist() == [1, 2]
    earlier = tree.forest_
    assert tree.fit(X, [3, 4]).predict(X).tolist() == [3, 4]
    tree.forest_ = earlier
    assert tree.predict(X).tolist() == [1, 2]


def test_predicting_adds_nothing_to_the_pickle(backend, data):
    forest = backend.forest(RandomForestClassifier, 2).fit(*data)
    before = pickle.dumps(forest)
    forest.predict(data[0])
    assert pickle.dumps(forest) == before


def test_prediction_follows_the_device_parameter(emulated_cuda, data):
    X, y = data
    forest = RandomForestClassifier(2, device="cpu").fit(X, y)
    shares = forest.predict_proba(X)
    assert not emulated_cuda.launches

    np.testing.assert_array_equal(forest.set_params(device="cuda").predict_proba(X), shares)
    assert emulated_cuda.live_bytes > 0
    forest.set_params(device="cpu").predict(X)
    assert emulated_cuda.live_bytes == 0
    with pytest.raises(GpuUnavailableError):
        forest.set_params(device="cuda:5").predict(X)
    assert forest.device_ == "cpu"


def test_a_dropped_estimator_frees_its_device_memory_at_once(emulated_cuda, data):
    RandomForestClassifier(2, device="cuda").fit(*data).predict(data[0])
    assert emulated_cuda.peak_bytes > 0
    assert emulated_cuda.live_bytes == 0


WITHOUT_CUPY = """
import pickle, sys
import numpy as np
sys.modules["cupy"] = None
from gpu_rf.backends.selection import GpuUnavailableError
with open(sys.argv[1], "rb") as file:
    forest, X, y, shares = pickle.load(file)
assert np.array_equal(forest.predict_proba(X), shares)
try:
    forest.fit(X, y)
except GpuUnavailableError:
    print(forest.device, np.array_equal(forest.predict_proba(X), shares))
"""


def test_a_gpu_model_predicts_without_cupy_but_does_not_refit(cuda, data, tmp_path):
    X, y = data
    forest = RandomForestClassifier(3, device="cuda").fit(X, y)
    (tmp_path / "model").write_bytes(pickle.dumps((forest, X, y, forest.predict_proba(X))))
    assert run_python(WITHOUT_CUPY, tmp_path / "model") == "cuda True\n"


def test_a_model_from_another_gpu_predicts_on_this_one(emulated_cuda, data):
    X, y = data
    forest = RandomForestClassifier(2, device="cpu").fit(X, y)
    shares = forest.predict_proba(X)
    loaded = pickle.loads(pickle.dumps(forest.set_params(device="cuda:5")))
    np.testing.assert_array_equal(loaded.predict_proba(X), shares)
    assert emulated_cuda.launches


class TestMemory:
    X = np.random.default_rng(0).integers(8, size=(3000, 2), dtype=np.uint8)
    y = X.sum(axis=1) % 2

    def fit(self, n_trees=12, **parameters):
        forest = RandomForestClassifier(n_trees, max_depth=2, random_state=0, **parameters)
        return forest.fit(self.X, self.y)

    def room_for_a_few_trees(self, emulator):
        peaks = []
        for n_trees in 1, 12:
            emulator.reset_counts()
            self.fit(n_trees, device="cuda")
            peaks.append(emulator.peak_bytes)
        emulator.reset_counts()
        assert peaks[0] < peaks[1]
        return peaks[0] + (peaks[1] - peaks[0]) // 4

    def test_a_budget_is_kept_and_changes_no_tree(self, emulated_cuda):
        budget = self.room_for_a_few_trees(emulated_cuda)
        assert_same_trees(self.fit(device="cuda", max_device_memory=budget), self.fit(device="cpu"))
        assert 0 < emulated_cuda.peak_bytes <= budget

    def test_a_batch_that_runs_out_shrinks(self, emulated_cuda, monkeypatch):
        emulated_cuda.capacity = self.room_for_a_few_trees(emulated_cuda)
        monkeypatch.setattr(CudaGrower, "trees_per_batch", lambda self, n_trees: n_trees)
        assert_same_trees(self.fit(device="cuda"), self.fit(device="cpu"))
        assert emulated_cuda.live_bytes == 0


def full_depth_tree(**parameters):
    """Its growth takes several times the memory of its binning."""
    rng = np.random.default_rng(0)
    X, y = rng.integers(200, size=(3000, 2), dtype=np.uint8), rng.random(3000)
    return RandomForestRegressor(1, random_state=0, **parameters).fit(X, y)


@pytest.mark.parametrize(
    "budget", [1000, 30_000, 200_000], ids=["for the codes", "for binning", "for a tree"]
)
def test_too_small_a_budget_says_how_much_is_needed(cuda, budget):
    with pytest.raises(MemoryError, match=r"needs about .* MiB") as raised:
        full_depth_tree(device="cuda", max_device_memory=budget)
    needed = float(re.search(r"about ([\d.]+) MiB", str(raised.value))[1])
    enough = f"{needed + 0.05}MiB"  # The message rounds to tenths.
    forest = full_depth_tree(device="cuda", max_device_memory=enough)
    assert_same_trees(forest, full_depth_tree(device="cpu"))


def test_a_full_gpu_says_how_much_is_needed(emulated_cuda):
    emulated_cuda.capacity = 200_000
    with pytest.raises(MemoryError, match=r"needs about .* MiB"):
        full_depth_tree(device="cuda")
    assert emulated_cuda.live_bytes == 0


@pytest.mark.gpu
@pytest.mark.skipif(HAS_STAND_IN, reason="2**31 values are too many for the emulator")
def test_more_values_than_32_bits_can_count():
    import cupy

    n_rows, n_features = 2**21 + 2**16, 1024
    X = cupy.zeros((n_rows, n_features), np.uint8)
    # The last rows, which lie past 2**31 values, are the only ones of the third class.
    y = np.arange(n_rows) % 2
    y[-1000:] = 2
    X[:, -1] = cupy.asarray(y)
    tree = RandomForestClassifier(1, bootstrap=False, max_features=None, device="cuda").fit(X, y)
    assert tree.forest_.feature.tolist() == [n_features - 1] * 2
    np.testing.assert_array_equal(tree.predict(X).get(), y)
