"""Both indexes against the definitions, on leaves that are made up."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from gpu_rf.backends.cuda.backend import CudaBackend
from gpu_rf.backends.cuda.shapes import LaunchShapes
from gpu_rf.backends.numpy.analysis import leaf_index, neighbours, quantiles
from gpu_rf.backends.numpy.backend import NumpyBackend
from gpu_rf.core.criteria import Criterion
from gpu_rf.core.leaf_index import LeafRows, slackened
from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.sampler import Sampler
from tests.backends.test_prediction import random_rows
from tests.reference.naive_leaves import naive_proximities, naive_quantiles
from tests.reference.random_forests import SET_SIZES, naive_apply, with_level_rows
from tests.reference.shaped_forests import shaped_forest

QUANTILES = [0, 0.1, 0.5, 0.75, 1]
SLACKENED = slackened(np.array(QUANTILES))
SMALL = LaunchShapes(
    sorted_values=500,
    leaf_chunk_bytes=6000,
    neighbour_threads=64,
    neighbour_tile_members=16,
    neighbour_blocks_per_multiprocessor=1,
)
# Rows that are their own leaves.
PASS_THROUGH = SimpleNamespace(apply=lambda X: X)
# rows, trees, the most leaves in a tree, the type of a leaf
SHAPES = [
    (1, 1, 1, np.uint8),
    (40, 1, 4, np.uint8),
    (60, 7, 30, np.uint16),
    (200, 3, 2, np.uint32),
    (14, 140, 4, np.uint8),
]


@pytest.fixture
def backends(device, monkeypatch):
    monkeypatch.setattr(leaf_index, "PAIRS_AT_ONCE", 200)
    monkeypatch.setattr(quantiles, "AT_ONCE", 300)
    monkeypatch.setattr(neighbours, "COUNTS_AT_ONCE", 300)
    return NumpyBackend(2), CudaBackend(device, SMALL)


def made_up(rng, n_rows, n_trees, most_leaves, dtype):
    forest = SimpleNamespace(tree_size=rng.integers(1, most_leaves + 1, n_trees))
    forest.tree_size[0] = most_leaves
    train, new = (rng.integers(0, forest.tree_size, (n, n_trees)) for n in (n_rows, 9))
    return forest, train.astype(dtype), new


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_quantiles_equal_the_definition(backends, monkeypatch, shape, is_weighted):
    rng = np.random.default_rng(shape[:3])
    forest, train, new = made_up(rng, *shape)
    n_rows, n_trees = train.shape
    y = np.stack([rng.normal(size=n_rows), rng.integers(0, 4, n_rows)], axis=1)
    weights = None
    if is_weighted:  # Large enough that a running sum over the trees wraps around.
        weights = (rng.integers(0, 4, n_rows) * (2**29 // n_rows)).astype(np.uint32)
        weights[0] = 2**29 // n_rows
    rules = GrowthRules(5, Criterion.VARIANCE, 0, 1, n_rows)
    sampler = Sampler.of(rules, n_rows, None if weights is None else weights.astype(float))
    drawn = [np.unique(rows) for rows in sampler.samples(range(n_trees))]
    expected, left_out = (
        np.stack([naive_quantiles(train, own, leaves, QUANTILES, weights, b) for own in y.T], 1)
        for leaves, b in ((new, None), (train, drawn))
    )

    cpu, cuda = backends
    for backend, sorted_leaf_size in ((cpu, 0), (cpu, 1), (cpu, 1000), (cuda, 0)):
        monkeypatch.setattr(quantiles, "SORTED_LEAF_SIZE", sorted_leaf_size)
        index = backend.leaf_index(LeafRows.by_target(forest, train, y, weights))
        np.testing.assert_array_equal(index.quantiles(PASS_THROUGH, new, SLACKENED), expected)
        np.testing.assert_array_equal(index.left_out_quantiles(sampler, SLACKENED), left_out)


@pytest.mark.parametrize("n_levels", SET_SIZES, ids=str)
def test_quantiles_of_rows_that_walk_through_sets(backends, n_levels):
    rng = np.random.default_rng(n_levels)
    forest = shaped_forest(rng, (0,), n_levels)
    X, y = with_level_rows(rng, random_rows(rng), forest), rng.normal(size=60)
    train = naive_apply(forest, X)
    expected = naive_quantiles(train, y, train[:20], QUANTILES)
    for backend in backends:
        index = backend.leaf_index(LeafRows.by_target(forest, train.astype(np.uint8), y, None))
        found = index.quantiles(backend.predictor(forest), X[:20], SLACKENED)
        np.testing.assert_array_equal(found[:, 0], expected)


@pytest.mark.parametrize("n_nearest", [1, 5, 300])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_nearest_equal_the_definition(backends, shape, n_nearest):
    forest, train, new = made_up(np.random.default_rng(shape[:3]), *shape)
    source, n_nearest = LeafRows.by_number(forest, train), min(n_nearest, len(train))
    counts = np.rint(naive_proximities(train, new, n_nearest) * source.n_trees).astype(int)
    keys = counts << source.member_bits | 2**source.member_bits - 1 - np.arange(len(train))
    expected = np.sort(keys * (counts > 0))[:, -n_nearest:]
    for backend in backends:
        found = backend.leaf_index(source).nearest(new.astype(train.dtype), n_nearest)
        np.testing.assert_array_equal(np.sort(found), expected)


def test_huge_leaves_take_little_memory_on_numpy():
    rng = np.random.default_rng(0)
    forest = SimpleNamespace(tree_size=np.full(8, 2))
    train = rng.integers(0, 2, (100_000, 8), np.uint8)
    y = np.arange(len(train), dtype=float)
    by_target = NumpyBackend(1).leaf_index(LeafRows.by_target(forest, train, y, None))
    by_number = NumpyBackend(1).leaf_index(LeafRows.by_number(forest, train))
    tracemalloc.start()
    medians = by_target.quantiles(PASS_THROUGH, train[:2000], np.array([0.5]))
    keys = by_number.nearest(train[:100], 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # The leaves of 100 rows alone hold 40 million members.
    assert peak < 48 * 2**20
    assert np.abs(medians - 50_000).max() < 500
    assert (keys >> len(train).bit_length() == 8).all()


def test_huge_leaves_take_no_more_of_the_device_than_small_ones(emulator):
    peaks = []
    for n_leaves in (200, 1):
        forest = SimpleNamespace(tree_size=np.full(4, 200))
        train = np.random.default_rng(0).integers(0, n_leaves, (3000, 4), np.uint8)
        backend = CudaBackend(emulator)
        with backend.activate():
            index = backend.leaf_index(LeafRows.by_target(forest, train, np.arange(3000.0), None))
            medians = index.quantiles(PASS_THROUGH, train[:20], SLACKENED)[:, 0, 2]
            index.nearest(train[:4], 5)
        del index
        peaks.append(emulator.peak_bytes)
    assert (medians == 1499).all()
    assert peaks[1] == peaks[0]
