"""Work goes on in smaller chunks when the GPU has less room than `free_memory` said."""

import numpy as np
import pytest

import gpu_rf
from gpu_rf.backends.cuda.chunks import map_chunks
from gpu_rf.backends.selection import to_host
from tests.emulator import EmulatedDevice

RNG = np.random.default_rng(0)
X = RNG.integers(8, size=(1000, 4)).astype(np.float32)
Y = X[:, 0] * X[:, 1] + RNG.random(1000)

CALLS = {
    "predict": lambda forest, X: forest.predict_trees(X),
    "quantiles": lambda forest, X: forest.predict(X, [0.1, 0.5, 0.9]),
    "out-of-bag quantiles": lambda forest, X: forest.oob_quantiles(np.linspace(0, 1, 20)),
    "SHAP": lambda forest, X: gpu_rf.shap_values(forest, X).values,
    "proximities": lambda forest, X: gpu_rf.proximities(forest, X).toarray(),
    "importance": lambda forest, X: gpu_rf.oob_permutation_importance(forest, X, Y).importances,
    "interactions": lambda forest, X: gpu_rf.interaction_strength(forest, X, Y),
}


@pytest.fixture(scope="module")
def forest():
    forest = gpu_rf.QuantileForestRegressor(24, max_depth=3, random_state=0, device="cpu")
    return forest.fit(X, Y)


@pytest.fixture
def fragmented(emulated_cuda, monkeypatch):
    """It has plenty of memory, but no block of over `largest` bytes. `n_refused` counts those."""

    def empty(shape, dtype):
        if np.prod(shape) * np.dtype(dtype).itemsize > emulated_cuda.largest:
            emulated_cuda.n_refused += 1
            raise MemoryError("the allocator's own words")
        return EmulatedDevice.empty(emulated_cuda, shape, dtype)

    emulated_cuda.largest, emulated_cuda.n_refused = 2**30, 0
    monkeypatch.setattr(emulated_cuda, "empty", empty)
    return emulated_cuda


@pytest.mark.parametrize("call", CALLS)
def test_results_are_the_same_in_fragmented_memory(forest, fragmented, call):
    expected = CALLS[call](forest.set_params(device="cpu"), X)
    # The index of the rows in each leaf is one block of 96,000 bytes.
    fragmented.largest = 100_000 if "quantiles" in call or call == "proximities" else 30_000
    np.testing.assert_array_equal(CALLS[call](forest.set_params(device="cuda"), X), expected)
    assert fragmented.n_refused


def test_rows_on_the_gpu_shrink_too(forest, fragmented):
    expected = forest.set_params(device="cpu").predict(X, 0.5)
    fragmented.largest = 100_000
    found = forest.set_params(device="cuda").predict(fragmented.user_array(X), 0.5)
    np.testing.assert_array_equal(to_host(found), expected)


def test_out_of_bag_scores_shrink_too(fragmented):
    forest = gpu_rf.RandomForestRegressor(24, max_depth=3, random_state=0, oob_score=True)
    expected = forest.set_params(device="cpu").fit(X, Y).oob_curve_
    fragmented.largest = 60_000
    np.testing.assert_array_equal(forest.set_params(device="cuda").fit(X, Y).oob_curve_, expected)


@pytest.mark.parametrize("call", ["predict", "SHAP"])
def test_a_forest_with_no_room_says_so(forest, fragmented, call):
    forest.set_params(device="cpu").predict(X)
    fragmented.largest = 100
    with pytest.raises(MemoryError, match=r'no room for the forest\..*device="cpu"'):
        CALLS[call](forest.set_params(device="cuda"), X)


def test_chunks_go_on_from_the_one_that_failed():
    def work(items):
        if items.stop > 8 and items.stop - items.start > 2:
            raise MemoryError
        return items.start, items.stop

    assert map_chunks(13, 8, work, "one") == [(0, 8), (8, 10), (10, 12), (12, 13)]
