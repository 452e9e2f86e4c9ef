"""Sharing a GPU's memory with the rest of a program. These fill the card, so it is a stand-in."""

import numpy as np
import pytest

import gpu_rf
from gpu_rf.backends.cuda import cupy_device, cupy_memory
from gpu_rf.backends.cuda.growing.grower import CudaBatch
from tests.through_cupy.support import small

pytestmark = pytest.mark.stand_in

MIB = 2**20


def driver_free(cupy):
    return cupy.cuda.runtime.memGetInfo()[0]


def free_memory(max_memory=None):
    with (device := cupy_device.open_device(0, max_memory)).activate():
        return device.free_memory()


@pytest.fixture
def foreign_pool(cupy):
    """An allocator that has taken the whole card and is not a pool to CuPy, as RMM's is not."""
    pool = cupy.cuda.MemoryPool()
    pool.malloc(driver_free(cupy))
    with cupy.cuda.using_allocator(lambda n_bytes: pool.malloc(n_bytes)):
        yield pool
    pool.free_all_blocks()


@pytest.mark.parametrize("budget", [None, 100 * MIB])
def test_a_fit_takes_its_memory_from_another_librarys_pool(cupy, data, foreign_pool, budget):
    assert driver_free(cupy) == 0
    assert 0.9 <= free_memory(budget) / (budget or foreign_pool.total_bytes()) <= 1
    forest = small(device="cuda", max_device_memory=budget).fit(*data)
    expected = small(device="cpu").fit(*data)
    np.testing.assert_array_equal(forest.predict_proba(data[0]), expected.predict_proba(data[0]))
    assert foreign_pool.used_bytes() > 0


def test_what_is_in_use_of_another_pool_is_not_free(cupy, foreign_pool):
    held = cupy.empty(foreign_pool.total_bytes() - 100 * MIB, np.uint8)
    assert 90 * MIB <= free_memory() <= 100 * MIB
    del held


def test_with_no_pool_a_full_card_is_a_memory_error(cupy):
    with cupy.cuda.using_allocator(None):
        held = cupy.empty(driver_free(cupy) - 10 * MIB, np.uint8)
        assert free_memory() == 10 * MIB
        with (device := cupy_device.open_device(0)).activate(), pytest.raises(MemoryError):
            device.empty(11 * MIB, np.uint8)
        del held


def test_of_a_pools_fragments_only_one_counts(cupy):
    n_bytes = cupy.empty(driver_free(cupy), np.uint8).nbytes
    arrays = [cupy.empty(8 * MIB, np.uint8) for _ in range(n_bytes // (8 * MIB))]
    del arrays[::2]
    assert 4 * MIB <= free_memory() <= 16 * MIB
    del arrays[1:]
    assert free_memory() >= 400 * MIB


def test_a_pools_limit_counts(cupy):
    with cupy.cuda.using_allocator((pool := cupy.cuda.MemoryPool()).malloc):
        pool.set_limit(20 * MIB)
        held = cupy.empty(5 * MIB, np.uint8)
        assert free_memory() == 15 * MIB
        del held


CALLS = {
    "fit": lambda forest, X, y: forest.fit(X, y),
    "predict": lambda forest, X, y: forest.predict(X, [0.5]),
    "out-of-bag quantiles": lambda forest, X, y: forest.oob_quantiles(0.5),
    "SHAP": lambda forest, X, y: gpu_rf.shap_values(forest, X),
    "proximities": lambda forest, X, y: gpu_rf.proximities(forest, X),
    "importance": gpu_rf.oob_permutation_importance,
    "interactions": gpu_rf.interaction_strength,
    "selection": lambda forest, X, y: gpu_rf.OOBFeatureSelector(forest, step=4).fit(X, y),
}


@pytest.mark.parametrize("device", ["cuda", "cuda:all"])
@pytest.mark.parametrize("call", CALLS)
def test_working_memory_goes_back_to_the_driver(cupy, data, monkeypatch, call, device):
    monkeypatch.setattr(cupy_memory, "KEPT_BYTES", 0)
    forest = small(gpu_rf.QuantileForestRegressor, device=device).fit(*data)
    result = CALLS[call](forest, *data)
    for index in range(2):
        with cupy.cuda.Device(index):
            before = driver_free(cupy)
            cupy.get_default_memory_pool().free_all_blocks()
            assert driver_free(cupy) == before
    del result


def test_a_fit_leaves_nothing_in_the_pool_even_if_it_is_interrupted(cupy, data, monkeypatch):
    def interrupt(batch):
        raise KeyboardInterrupt

    monkeypatch.setattr(cupy_memory, "KEPT_BYTES", 0)
    pool, forest = cupy.get_default_memory_pool(), small(device="cuda", oob_score=True)
    forest.fit(*data)
    assert pool.total_bytes() == 0 < cupy_device.peak_bytes(0)
    monkeypatch.setattr(CudaBatch, "partition", interrupt)
    with pytest.raises(KeyboardInterrupt) as kept:
        forest.fit(*data)
    assert kept.traceback and pool.total_bytes() == 0


def test_a_small_fit_leaves_the_callers_cached_blocks_alone(cupy, data):
    cupy.empty(2 * cupy_memory.KEPT_BYTES // 5, np.uint8)
    size = cupy.get_default_memory_pool().total_bytes()
    small(device="cuda").fit(*data).predict(data[0])
    assert cupy.get_default_memory_pool().total_bytes() >= size
