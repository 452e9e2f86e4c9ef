import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from gpu_rf.backends.numpy.encoding.binning import encode
from gpu_rf.backends.numpy.growing import (
    bit_columns,
    classes,
    collect,
    features,
    groups,
    grower,
    inputs,
    node_orders,
    random_cuts,
    sampling,
    search,
    search_histogram,
    search_sorted,
    sparse_columns,
    variation,
)
from gpu_rf.backends.numpy.growing.grower import NumpyGrower
from gpu_rf.core import streams
from gpu_rf.core.criteria import Criterion
from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.sampler import Sampler
from gpu_rf.training.growth import finish, grow_batch, grow_forest
from tests.reference.naive_forest import CRITERIA, PLACE_OF, assert_same_forest, naive_forest

# Settings that take small problems down every path.
LIMITS = [
    [],
    [
        (search, "HISTOGRAM_ROWS_PER_CELL", 0),
        (search_histogram, "SPARSE_SHARE", 2),
        (groups, "NARROW_WIDTH", 0),
        (groups, "WIDE_WIDTH", 8),
        (groups, "TILE_ELEMENTS", 80),
    ],
    [
        (search, "HISTOGRAM_ROWS_PER_CELL", 0),
        (search, "MOST_BINARY_BITS", 0),
        (inputs, "CONTINUOUS_SHARE", -1),
        (bit_columns, "LEAST_SPARSE_COLUMNS", 0),
        (bit_columns, "WORDS_AT_ONCE", 1),
    ],
    [(search, "HISTOGRAM_ROWS_PER_CELL", np.inf), (groups, "NARROW_WIDTH", 0)],
    [
        (classes, "WORD_BITS", 0),
        (bit_columns, "WORDS_PER_SCAN", 0.1),
        (search_sorted, "NARROW_KEY_BITS", 0),
        (random_cuts, "SEARCH_WIDTH", 0),
        (sparse_columns, "LEAST_SURPLUS", -np.inf),
        (sparse_columns, "LISTED_SHARE", 1),
        (sparse_columns, "HISTOGRAM_COST", 0),
    ],
    [
        (groups, "TILE_ELEMENTS", 64),
        (groups, "FREE_PADDING", 8),
        (features, "LEAST_LOOKS", 0),
        (variation, "PROBES", ()),
        (bit_columns, "LEAST_SPARSE_COLUMNS", 2),
        (streams, "CELLS_LOOKED_UP", 4),
        (sampling, "ROWS_AT_ONCE", 50),
        (node_orders, "ROWS_AT_ONCE", 31),
        (sparse_columns, "LEAST_SURPLUS", -np.inf),
        (sparse_columns, "HISTOGRAM_COST", 1),
        (sparse_columns, "CODES_AT_ONCE", 1),
        (random_cuts, "PROBES_AT_ONCE", 0),
        (collect, "THRESHOLDS_AT_ONCE", 3),
    ],
]


def random_column(rng, n_rows, fine):
    kinds = [
        lambda: np.zeros(n_rows),
        lambda: rng.random(n_rows) < 0.1,
        lambda: rng.integers(0, 4, n_rows),
        lambda: rng.integers(0, 200, n_rows) * (rng.random(n_rows) < 0.3),
        lambda: rng.integers(0, 200, n_rows),
    ]
    if fine:
        kinds += [lambda: rng.normal(size=n_rows)] * 3
    return kinds[rng.integers(len(kinds))]().astype(np.float32)


def random_problem(seed, criterion):
    """X, targets and rules. Wide codes come from many rows, of which a tree draws few."""
    rng = np.random.default_rng([seed, PLACE_OF[criterion]])
    fine = seed % 2 == 1
    n_rows = int(rng.integers(600, 5000) if fine else rng.integers(2, 120))
    n_features = int(rng.integers(1, 10))
    X = np.stack([random_column(rng, n_rows, fine) for _ in range(n_features)], axis=1)
    signal = X @ (rng.normal(size=n_features) / (X.std(axis=0) + 1)) + rng.normal(size=n_rows) / 2
    if seed % 3 == 0:
        X[rng.random(X.shape) < rng.choice([0, 0.05, 0.5, 1], n_features, p=[0.3] * 3 + [0.1])] = (
            np.nan
        )
    if criterion == Criterion.VARIANCE:
        n_classes = 0
        targets = signal.round(rng.choice([0, 9])) * rng.choice([1, 1e-9, 1e100]) + 0.0
    else:
        n_classes = 2 if criterion == Criterion.TWO_CLASS_GINI else int(rng.choice([3, 7, 60]))
        targets = (signal.argsort().argsort() * n_classes // n_rows).astype(np.uint16)

    def sometimes(value, default):
        return value if rng.random() < 0.25 else default

    rules = GrowthRules(
        seed=int(rng.integers(2**64, dtype=np.uint64)),
        criterion=criterion,
        n_classes=n_classes,
        max_features=int(rng.integers(1, n_features + 1)),
        n_draws=int(rng.integers(40, 150)) if fine else [None, n_rows, 9000][rng.integers(3)],
        max_depth=sometimes(int(rng.integers(1, 6)), None),
        min_samples_split=sometimes(int(rng.integers(3, 12)), 2),
        min_samples_leaf=sometimes(int(rng.integers(2, 6)), 1),
        min_impurity_decrease=sometimes(0.005, 0.0),
        measured_rows=int(rng.choice([1, 8, 40, 4096])),
    )
    return X, targets, rules


def assert_naive_by_every_search(monkeypatch, codes, targets, rules, trees, weights=None):
    expected = finish(naive_forest(codes, targets, rules, trees, weights), rules)
    for limits in LIMITS:
        with monkeypatch.context() as patch:
            for module, name, value in limits:
                patch.setattr(module, name, value)
            forest = grow_batch(NumpyGrower(codes, targets, rules, 1, weights), trees)
            assert_same_forest(forest, expected)


@pytest.mark.parametrize("criterion", CRITERIA, ids=lambda criterion: criterion.name)
@pytest.mark.parametrize("seed", range(18))
def test_equals_the_naive_forest_by_every_search(seed, criterion, monkeypatch):
    X, targets, rules = random_problem(seed, criterion)
    assert_naive_by_every_search(monkeypatch, encode(X, 1), targets, rules, range(seed, seed + 2))


@pytest.mark.parametrize("criterion", CRITERIA, ids=lambda criterion: criterion.name)
def test_equals_the_naive_forest_around_the_real_measuring_limit(criterion):
    rng = np.random.default_rng(PLACE_OF[criterion])
    X = rng.integers(0, 6, (8600, 2)) * 100.0 + rng.integers(0, 60, (8600, 2))
    X[:, 0] = np.where(rng.random(len(X)) < 0.1, np.nan, X[:, 0])
    signal = (X[:, 1] > 300) + rng.random(len(X))
    n_classes = [2, 5, 5, 0][PLACE_OF[criterion]]
    targets = (signal * n_classes / 2).astype(np.uint16) if n_classes else signal
    codes, rules = encode(X, 1), GrowthRules(1, criterion, n_classes, 1, None, max_depth=2)
    forest = grow_batch(NumpyGrower(codes, targets, rules, 1), range(1))
    assert_same_forest(forest, naive_forest(codes, targets, rules, range(1)))


@pytest.mark.parametrize("max_features", [1, 12])
def test_equals_the_naive_forest_on_many_sparse_flags(max_features):
    rng = np.random.default_rng(max_features)
    X = (rng.random((60, 150)) < 0.02) * rng.integers(1, 3, (60, 150)) ** (np.arange(150) % 9 == 0)
    X = np.where((X == 1) & (np.arange(150) % 7 == 0), np.nan, X)
    codes, targets = encode(X, 1), rng.integers(0, 3, 60).astype(np.uint16)
    rules = GrowthRules(2, Criterion.GINI, 3, max_features, 60)
    forest = grow_batch(NumpyGrower(codes, targets, rules, 1), range(2))
    assert_same_forest(forest, naive_forest(codes, targets, rules, range(2)))


def test_two_rows_that_score_differently_when_mirrored_try_every_slot():
    X = np.array([[0.0, 1.0], [1.0, 0.0]])
    codes, rng, n_mirrored = encode(X, 1), np.random.default_rng(0), 0
    for _ in range(40):
        targets, rules = rng.random(2), GrowthRules(3, Criterion.VARIANCE, 0, 2, 3)
        expected = naive_forest(codes, targets, rules, range(12))
        assert_same_forest(grow_batch(NumpyGrower(codes, targets, rules, 1), range(12)), expected)
        n_mirrored += len(set(expected.feature)) == 1
    assert n_mirrored


@pytest.mark.parametrize("scale", [5e-324, 1e-300, 1e139])
def test_equals_the_naive_forest_on_extreme_targets(scale):
    rng = np.random.default_rng(0)
    codes, targets = encode(rng.random((40, 2)), 1), rng.integers(-9, 10, 40) * scale + 0.0
    rules = GrowthRules(4, Criterion.VARIANCE, 0, 2, 40)
    forest = grow_batch(NumpyGrower(codes, targets, rules, 1), range(2))
    assert_same_forest(forest, naive_forest(codes, targets, rules, range(2)))


@pytest.mark.parametrize("criterion", CRITERIA, ids=lambda criterion: criterion.name)
@pytest.mark.parametrize("n_draws", [2**15 - 1, 2**16 - 1, 2**19 - 1, 2**20 - 1, 2**31 - 1])
def test_equals_the_naive_forest_as_sums_outgrow_their_words(n_draws, criterion, monkeypatch):
    rng = np.random.default_rng(PLACE_OF[criterion])
    counts = 1 + rng.multinomial(n_draws - 70, rng.dirichlet(np.full(70, 0.03)))
    monkeypatch.setattr(Sampler, "row_weights", lambda *_: counts.astype(np.uint32))
    monkeypatch.setattr(
        "tests.reference.naive_forest.bag", lambda *_: dict(enumerate(counts.tolist()))
    )
    n_classes = [2, 5, 5, 0][PLACE_OF[criterion]]
    targets = rng.integers(0, n_classes, 70).astype(np.uint16) if n_classes else rng.random(70)
    codes = encode(rng.integers(0, 20, (70, 3)), 1)
    rules = GrowthRules(5, criterion, n_classes, 2, n_draws, min_samples_leaf=2)
    expected = naive_forest(codes, targets, rules, range(1))
    for rows_per_cell in (0, np.inf):
        monkeypatch.setattr(search, "HISTOGRAM_ROWS_PER_CELL", rows_per_cell)
        assert_same_forest(grow_batch(NumpyGrower(codes, targets, rules, 1), range(1)), expected)


@pytest.mark.parametrize("criterion", CRITERIA, ids=lambda criterion: criterion.name)
def test_batch_size_and_threads_change_nothing(criterion, monkeypatch):
    X, targets, rules = random_problem(3, criterion)
    codes = encode(X, 1)
    rules = replace(rules, n_draws=codes.n_rows, max_depth=None, min_impurity_decrease=0)
    together = grow_batch(NumpyGrower(codes, targets, rules, 1), range(5))
    monkeypatch.setattr(grower, "LEAST_BATCH_ROWS", 1)
    for batch_rows, n_threads in [(1, 1), (2 * codes.n_rows, 2), (2**20, 4)]:
        monkeypatch.setattr(grower, "BATCH_ROWS", batch_rows)
        forest = grow_forest(NumpyGrower(codes, targets, rules, n_threads), range(5))
        assert_same_forest(forest, together)


@pytest.mark.parametrize(("n_trees", "most", "expected"), [(20, 3, 2), (20, 7, 5), (9, 9, 5)])
def test_two_threads_get_even_shares_of_the_trees(n_trees, most, expected, monkeypatch):
    monkeypatch.setattr(grower, "BATCH_ROWS", 100 * most)
    monkeypatch.setattr(grower, "BATCH_COST", 10)
    monkeypatch.setattr(grower, "LEAST_BATCH_ROWS", 1)
    codes, rules = encode(np.zeros((100, 1)), 1), GrowthRules(0, Criterion.VARIANCE, 0, 1, None)
    assert NumpyGrower(codes, np.zeros(100), rules, 2).trees_per_batch(n_trees) == expected


@pytest.mark.parametrize(("n_dense", "is_listed"), [(10, True), (150, False)])
def test_only_mostly_sparse_data_gets_lists(n_dense, is_listed):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 300))
    X[:, n_dense:] *= rng.random((500, 300 - n_dense)) < 0.01
    rules = GrowthRules(0, Criterion.VARIANCE, 0, 17, 500)
    lists = sparse_columns.SparseColumns.of(encode(X, 1), rules)
    assert (lists is not None) == is_listed
    if is_listed:
        np.testing.assert_array_equal(lists.rows, X[:, n_dense:].T.nonzero()[1])


def test_a_tree_may_be_over_a_thousand_levels_deep():
    codes, targets = encode(np.eye(1100, dtype=np.bool_), 1), np.arange(1100, dtype=np.uint16)
    rules = GrowthRules(0, Criterion.GINI, 1100, 1, None)
    forest = grow_batch(NumpyGrower(codes, targets, rules, 1), range(1))
    # Each split peels off one row.
    np.testing.assert_array_equal(forest.weight[forest.is_split], np.arange(1100, 1, -1))


@pytest.mark.parametrize(
    "options",
    [{}, {"min_samples_leaf": 2}, {"n_outputs": 5}, {"categorical": ((0, 999),)}],
    ids=str,
)
def test_a_growing_tree_stays_within_its_stated_memory(options, monkeypatch):
    monkeypatch.setattr(groups, "TILE_ELEMENTS", 2**12)
    monkeypatch.setattr(grower, "TILE_BYTES", 2**20)
    rng = np.random.default_rng(0)
    X = rng.integers(0, 999, (300_000, 2), np.int16)
    rules = GrowthRules(0, Criterion.VARIANCE, 0, 2, len(X), max_depth=3, **options)
    targets = rng.random((len(X), rules.n_outputs)).squeeze()
    codes = encode(X, 1)
    tracemalloc.start()
    try:
        trees = NumpyGrower(codes, targets, rules, 1)
        grow_batch(trees, range(1))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    peak += codes.columns.nbytes + targets.nbytes
    assert peak < trees.bytes_needed() < 1.5 * peak
