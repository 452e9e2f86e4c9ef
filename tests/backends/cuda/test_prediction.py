from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpu_rf.backends.cuda.predicting.packing import pack_forest
from gpu_rf.backends.cuda.predicting.prediction import CudaPredictor
from gpu_rf.backends.cuda.shapes import LaunchShapes
from gpu_rf.backends.numpy.predicting.prediction import NumpyPredictor
from tests.backends.test_prediction import random_rows
from tests.reference.random_forests import (
    SET_SIZES,
    all_results,
    forest_of,
    naive_apply,
    random_forest,
    with_level_rows,
    with_levels,
)


def random_shapes(rng):
    choices = {
        "block_threads": [32, 128],
        "walk_threads": [32, 64, 256],
        "tile_key_bytes": [0, 200, 16384],
        "tile_vote_bytes": [0, 1024, 16384],
        "tiles_per_multiprocessor": [1, 100],
        "predict_chunk_bytes": [2000, 2**23],
        "predict_vote_bytes": [2000, 2**27],
        "compact_node_bits": [0, 30, 30],
    }
    return LaunchShapes(**{name: int(rng.choice(values)) for name, values in choices.items()})


@pytest.mark.parametrize("seed", range(60))
def test_equals_numpy_bit_for_bit(device, seed):
    rng = np.random.default_rng(seed)
    n_features, on_device = int(rng.choice([1, 4, 13])), seed % 2
    forest = random_forest(
        rng,
        n_trees=rng.choice([1, 3, 21, 150]),
        n_features=n_features,
        n_classes=[0, 0, 2, 3, 37][seed % 5],
        most_splits=rng.choice([0, 8, 30]),
        thresholds=rng.normal(size=50).astype(rng.choice(["f4", "f8"])),
        most_weight=rng.choice([3, 100, 2**28]),
    )
    X = rng.normal(size=(rng.choice([1, 5, 140]), n_features)).astype(rng.choice(["f4", "f8"]))
    X[rng.random(X.shape) < 0.1] = np.nan
    expected = all_results(NumpyPredictor(forest, 1), forest, X)
    with device.activate():
        predictor = CudaPredictor(device, random_shapes(rng), forest)
        results = all_results(predictor, forest, device.upload(X) if on_device else X)
        results = [device.download(result) for result in results] if on_device else results
    for result, wanted in zip(results, expected, strict=True):
        assert_array_equal(result, wanted, strict=True)


@pytest.mark.parametrize("seed", range(12))
def test_sets_are_walked_in_any_launch_shape(device, seed):
    rng = np.random.default_rng(seed)
    forest = random_forest(rng, 21, n_classes=[0, 2, 3, 37][seed % 4], most_splits=30)
    forest = with_levels(rng, forest, SET_SIZES[seed % 3])
    X = with_level_rows(rng, random_rows(rng), forest)
    shapes = replace(random_shapes(rng), compact_node_bits=30 * (seed < 6))
    with device.activate():
        results = all_results(CudaPredictor(device, shapes, forest), forest, X)
    assert_array_equal(results[0], naive_apply(forest, X))
    np.testing.assert_equal(results, all_results(NumpyPredictor(forest, 1), forest, X))


def test_device_rows_are_read_where_they_lie(device):
    rng = np.random.default_rng(0)
    forest, wide = random_forest(rng), rng.integers(-5, 6, (90, 9), np.int16)
    part = np.s_[::-2, 1::2]
    with device.activate():
        predictor, X = CudaPredictor(device, LaunchShapes(), forest), device.upload(wide)[part]
        for labels in (np.array([True, False, True]), np.float32([0.5, 1, 2]), np.array([*"abc"])):
            picked = predictor.predict_class(X, "soft", labels)
            assert isinstance(picked, np.ndarray) == (labels.dtype.kind == "U")
            picked = picked if isinstance(picked, np.ndarray) else device.download(picked)
            expected = NumpyPredictor(forest, 1).predict_class(wide[part], "soft", labels)
            assert_array_equal(picked, expected, strict=True)


@pytest.mark.parametrize("n_splits, node_bytes", [(1023, 8), (1024, 16)])
def test_nodes_widen_only_when_a_link_outgrows_its_bits(device, n_splits, node_bytes):
    n_features = 2**20
    forest = forest_of(
        [[True] * n_splits + [False] * (n_splits + 1)], np.arange(n_splits + 1.0), 0,
        n_features, n_features - 1, np.float32(0),
    )  # fmt: skip
    X = np.zeros((1, n_features), np.int8)
    with device.activate():
        assert (
            pack_forest(device, LaunchShapes(), forest).nodes.nbytes == node_bytes * forest.n_nodes
        )
        leaves = CudaPredictor(device, LaunchShapes(), forest).apply(X)
    assert_array_equal(leaves, NumpyPredictor(forest, 1).apply(X))


def test_rows_and_their_votes_may_outgrow_the_device(emulator):
    rng = np.random.default_rng(0)
    forest = random_forest(rng, n_features=200, n_classes=1000)
    X, labels = rng.normal(size=(400, 200)), np.arange(1000)
    emulator.capacity = X.nbytes // 2
    picked = CudaPredictor(emulator, LaunchShapes(), forest).predict_class(X, "soft", labels)
    assert_array_equal(picked, NumpyPredictor(forest, 1).predict_class(X, "soft", labels))


def test_the_forest_stays_packed_between_calls(emulator):
    predictor = CudaPredictor(emulator, LaunchShapes(), random_forest(np.random.default_rng(0)))
    held = emulator.live_bytes
    emulator.reset_counts()
    predictor.predict_proba(np.zeros((1, 4)), "soft")
    assert emulator.launches == {"count_votes": 1, "share_votes": 1}
    assert emulator.live_bytes == held
