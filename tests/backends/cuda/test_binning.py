from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpu_rf.backends.cuda.encoding.binning import encode, padded_row_bytes
from gpu_rf.backends.cuda.shapes import LaunchShapes
from gpu_rf.backends.numpy.encoding import binning as numpy_binning
from gpu_rf.core.values import CODE_LIMITS
from tests.backends.binning_cases import (
    INPUT_DTYPES,
    LAYOUTS,
    LOW_LIMITS,
    hard_matrix,
    some_splits,
    with_distinct_values,
)

SHAPES = LaunchShapes()


def assert_matches_numpy(device, X, limits=LOW_LIMITS, shapes=SHAPES, given=None):
    expected = numpy_binning.encode(X, 1, _limits=limits)
    splits = some_splits(expected.n_codes)
    with device.activate():
        codes = encode(device, shapes, X if given is None else given, _limits=limits)
        matrix, n_codes = device.download(codes.matrix), device.download(codes.n_codes)
        thresholds = device.download(codes.thresholds(*map(device.upload, splits)))
    assert (codes.n_rows, codes.n_features) == X.shape
    assert codes.has_missing == expected.has_missing.any()
    assert_array_equal(n_codes, expected.n_codes)
    assert_array_equal(matrix[:, : X.shape[1]], expected.columns.T, strict=True)
    assert not matrix[:, X.shape[1] :].any()
    assert thresholds.dtype == codes.value_dtype == expected.summary.representatives.dtype
    assert thresholds.tobytes() == expected.summary.thresholds(*splits).tobytes()


@pytest.mark.parametrize("limits", [LOW_LIMITS, CODE_LIMITS], ids=["sampled", "exact"])
@pytest.mark.parametrize("dtype", INPUT_DTYPES)
def test_every_dtype_matches_numpy(device, dtype, limits):
    assert_matches_numpy(device, hard_matrix(dtype, 300), limits)


@pytest.mark.parametrize("shape", [(1, 1), (1, 70), (128, 32), (129, 33), (5, 61), (700, 1)])
def test_every_shape_matches_numpy(device, shape):
    assert_matches_numpy(device, np.random.default_rng(0).normal(size=shape), CODE_LIMITS)


@pytest.mark.parametrize(
    ("n_distinct", "n_missing"), [(0, 5), (256, 0), (255, 1), (256, 1), (65_535, 1), (65_536, 1)]
)
def test_the_limits_of_code_widths_match_numpy(device, n_distinct, n_missing):
    shapes = replace(SHAPES, tile_threads=32)
    assert_matches_numpy(device, with_distinct_values(n_distinct, n_missing), CODE_LIMITS, shapes)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_sampling_at_the_real_limit_matches_numpy(device, dtype):
    X = np.random.default_rng(0).normal(size=(90_000, 1)).astype(dtype)
    assert_matches_numpy(device, X, CODE_LIMITS, replace(SHAPES, tile_threads=32))


@pytest.mark.parametrize("seed", range(6))
def test_chunks_groups_and_threads_change_nothing(device, seed):
    rng = np.random.default_rng(seed)
    shapes = replace(
        SHAPES,
        binning_rows=[25, 150, 700][seed % 3],
        sorted_values=int(rng.integers(700, 5000)),
        tile_threads=32 * int(rng.integers(1, 9)),
        column_threads=32 * int(rng.integers(1, 3)),
    )
    X = hard_matrix(["f4", "f8"][seed % 2], [100, 400, 700][seed % 3], seed)
    assert_matches_numpy(device, X, shapes=shapes)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_host_memory_order_changes_nothing(device, layout):
    X = hard_matrix("f4", 200)
    shapes = replace(SHAPES, binning_rows=150, sorted_values=1500)
    assert_matches_numpy(device, X, shapes=shapes, given=LAYOUTS[layout](X))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["i2", "f8"])
def test_a_device_array_is_read_where_it_lies(emulator, dtype, layout):
    X = hard_matrix(dtype, 200)
    given = emulator.user_array(LAYOUTS[layout](X))
    assert_matches_numpy(emulator, X, shapes=replace(SHAPES, binning_rows=150), given=given)
    assert emulator.read(given).tobytes() == X.tobytes()


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_matrix_larger_than_memory_is_binned_in_two_passes(emulator, order):
    X = np.asarray(hard_matrix("f8", 2000), order=order)
    emulator.capacity = X.nbytes * 3 // 4
    assert_matches_numpy(emulator, X, shapes=replace(SHAPES, tile_threads=32))
    assert emulator.launches["find_codes"] > 1


def test_binning_starts_again_after_running_out_of_memory(emulator, monkeypatch):
    X = hard_matrix("f4", 1000)
    emulator.capacity = 4 * X.nbytes
    monkeypatch.setattr(emulator, "sort", _failing_once(emulator.sort))
    assert_matches_numpy(emulator, X, shapes=replace(SHAPES, tile_threads=32))
    assert emulator.launches["find_codes"] == 1
    assert emulator.live_bytes == 0


def _failing_once(function):
    errors = [MemoryError]

    def call(*args):
        if errors:
            raise errors.pop()
        return function(*args)

    return call


def test_codes_that_cannot_fit_are_refused_before_any_work(emulator):
    emulator.capacity = 10_000
    with pytest.raises(MemoryError, match="at least 20,000 bytes"):
        encode(emulator, SHAPES, hard_matrix("f4", 1000))
    assert not emulator.launches


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_many_features_take_one_sync_and_no_launch_twice(emulator, dtype):
    encode(emulator, SHAPES, np.random.default_rng(0).normal(size=(10, 300)).astype(dtype))
    assert emulator.n_syncs == 1
    assert set(emulator.launches.values()) == {1}


@pytest.mark.parametrize(("dtype", "infinity"), [("f4", np.inf), ("f4", -np.inf), ("f8", np.inf)])
def test_infinity_is_refused_with_its_first_column(device, dtype, infinity):
    X = hard_matrix(dtype, 200)
    X[3, 17] = X[150, 18] = infinity
    with device.activate(), pytest.raises(ValueError, match="infinity in column 17"):
        encode(device, replace(SHAPES, binning_rows=100), X, _limits=LOW_LIMITS)


def test_padding_is_the_least_in_whole_pieces_and_saves_every_spare_sector():
    def most_sectors(n_bytes, stride):
        return max((row * stride % 32 + n_bytes - 1) // 32 + 1 for row in range(32))

    for n_bytes in range(1, 200):
        fewest = -(-n_bytes // 32)
        best = next(
            s for s in range(0, 300, 16) if s >= n_bytes and most_sectors(n_bytes, s) == fewest
        )
        assert padded_row_bytes(n_bytes) == best
