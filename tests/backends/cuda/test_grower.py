"""The CUDA backend grows NumPy's forest, bit for bit, through every kernel."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_digits

from gpu_rf.backends.cuda.backend import CudaBackend
from gpu_rf.backends.cuda.shapes import LaunchShapes
from gpu_rf.backends.numpy.backend import NumpyBackend
from gpu_rf.core.criteria import Criterion
from gpu_rf.core.rules import GrowthRules
from gpu_rf.training.growth import grow_batch
from tests.reference.naive_forest import PLACE_OF

# With these, and `measured_rows` at 120, a few hundred rows reach every kernel and every loop.
LOWERED = LaunchShapes(
    block_threads=64,
    chunk_rows=50,
    tiny_rows=12,
    tiny_warps=2,
    small_rows=30,
    medium_rows=70,
    staged_features=2,
    slab_rows=90,
    slab_threads=64,
    slab_features=2,
    histogram_bytes=10_000,
)
PLAIN_CRITERIA = [criterion for criterion in Criterion if criterion != Criterion.POISSON]
SEARCHES = {"search_tiny", "search_staged", "search_large"}


def grower_for(backend, X, y, rules, weights=None):
    targets = y.astype(np.float64 if rules.is_regression else np.uint16)
    grower = backend.encode(X).grower(targets, rules, weights)
    grower.trees_per_batch(1)  # It first loads the targets.
    return grower


def grow(backend, X, y, rules, trees=range(2), weights=None):
    with backend.activate():
        return grow_batch(grower_for(backend, X, y, rules, weights), trees)


def assert_backends_agree(device, X, y, rules, shapes=LOWERED, trees=range(2), weights=None):
    expected = grow(NumpyBackend(1), X, y, rules, trees, weights)
    actual = grow(CudaBackend(device, shapes), X, y, rules, trees, weights)
    for name, array in expected.arrays().items():
        np.testing.assert_array_equal(getattr(actual, name), array, err_msg=name, strict=True)
    return expected


def awkward_problem(seed, criterion):
    """Fine, coarse, sparse, constant, clustered and partly missing columns, under random rules."""
    rng = np.random.default_rng([seed, PLACE_OF[criterion]])
    n_rows = 700 if seed % 2 else 250
    signal = rng.normal(size=n_rows)
    columns = [
        signal + rng.normal(size=n_rows),
        np.round(signal + rng.normal(size=n_rows)),
        np.where(rng.random(n_rows) < 0.1, rng.random(n_rows), 0),
        np.where(signal + rng.normal(size=n_rows) > 1, np.nan, rng.random(n_rows)),
        np.where(rng.random(n_rows) < 0.3, np.nan, 1),
        np.full(n_rows, np.nan),
        *np.zeros((rng.choice([1, 40]), n_rows)),
    ]
    X = np.column_stack(columns).astype(rng.choice([np.float32, np.float64]))
    if criterion.is_regression:
        n_classes, y = 0, np.exp(3 * signal) + rng.choice([0, 1e9])
    else:
        n_classes = 2 if criterion == Criterion.TWO_CLASS_GINI else int(rng.choice([3, 7, 40]))
        y = signal.argsort().argsort() * n_classes // n_rows
    rules = GrowthRules(
        seed=int(rng.integers(2**64, dtype=np.uint64)),
        criterion=criterion,
        n_classes=n_classes,
        max_features=int(rng.choice([1, 3, X.shape[1]])),
        n_draws=[None, n_rows, n_rows, 300 * n_rows][rng.integers(4)],
        max_depth=3 if seed % 6 == 4 else None,
        min_samples_split=int(rng.choice([2, 2, 9])),
        min_samples_leaf=int(rng.choice([1, 1, 4])),
        min_impurity_decrease=rng.choice([0, 0, 1e-3]),
        measured_rows=120,
    )
    return X, y, rules


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("criterion", PLAIN_CRITERIA)
def test_awkward_data(device, criterion, seed):
    assert_backends_agree(device, *awkward_problem(seed, criterion), trees=range(5, 7))


def test_small_inputs_reach_every_kernel_on_either_kind_of_warp_reduction(emulator):
    X, y, rules = awkward_problem(1, Criterion.GINI)
    rules = replace(rules, max_depth=None, min_impurity_decrease=0)
    for emulator.architecture in (75, 90):
        emulator.reset_counts()
        assert_backends_agree(emulator, X, y, rules)
        assert SEARCHES | {"narrow_histograms"} <= emulator.launches.keys()


@pytest.mark.parametrize("criterion", [Criterion.GINI, Criterion.ENTROPY])
def test_digits(device, criterion):
    X, y = load_digits(return_X_y=True)
    rules = GrowthRules(0, criterion, 10, max_features=8, n_draws=len(X), measured_rows=500)
    assert_backends_agree(device, X, y, rules, LaunchShapes(), range(1))


def test_diabetes(device):
    X, y = load_diabetes(return_X_y=True)
    rules = GrowthRules(0, Criterion.VARIANCE, 0, 10, n_draws=len(X), measured_rows=120)
    assert_backends_agree(device, X, y, rules)


@pytest.mark.parametrize("criterion", PLAIN_CRITERIA)
def test_the_shipped_limits(device, criterion):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 6)).astype(np.float32)
    X[rng.random(len(X)) < 0.1, 0] = np.nan
    y = X[:, 1] + X[:, 2] * X[:, 3]
    n_classes = {Criterion.VARIANCE: 0, Criterion.TWO_CLASS_GINI: 2}.get(criterion, 3)
    if n_classes:
        y = np.digitize(y, [0, 1][: n_classes - 1])
    rules = GrowthRules(0, criterion, n_classes, 3, n_draws=len(X), max_depth=5)
    assert_backends_agree(device, X, y, rules, LaunchShapes(), range(1))


@pytest.mark.parametrize("max_features", [3, 70])
@pytest.mark.parametrize(("n_features", "fine"), [(90, False), (600, False), (300, True)])
def test_sparse_rows_of_any_length(device, n_features, fine, max_features):
    rng = np.random.default_rng(n_features)
    X = (rng.random((300, n_features)) < 0.01) * rng.integers(1, 4, (300, n_features)) * 1.0
    if fine:
        X[:, -1] = rng.random(len(X))
    rules = GrowthRules(0, Criterion.GINI, 3, max_features, 200, max_depth=7, measured_rows=120)
    assert_backends_agree(device, X, rng.integers(3, size=len(X)), rules, trees=range(1))


def test_a_large_node_in_one_inherited_bucket_is_measured(device):
    # The root splits on the first column, which leaves the second two codes of its thousand.
    rng = np.random.default_rng(0)
    clustered = np.arange(1400) < 400
    fine = np.where(clustered, rng.integers(2, size=1400) * 1e-9, np.arange(1400) - 899.5)
    X, y = np.column_stack([clustered, fine]), np.where(clustered, fine > 0, 2)
    rules = GrowthRules(0, Criterion.GINI, 3, max_features=2, n_draws=None, measured_rows=120)
    forest = assert_backends_agree(device, X, y, rules)
    assert forest.feature.tolist() == [0, 1, 0, 1]


def test_launches_and_syncs_per_level_do_not_grow_with_trees_or_nodes(emulator):
    rng = np.random.default_rng(0)
    X, y = rng.random((600, 4)), rng.integers(2, size=600)
    rules = GrowthRules(0, Criterion.TWO_CLASS_GINI, 2, 2, n_draws=600, measured_rows=120)
    grower = grower_for(CudaBackend(emulator, LOWERED), X, y, rules)

    def count(step):
        emulator.reset_counts()
        result = step()
        return result, emulator.launches.total(), emulator.n_syncs

    fixed_costs = []
    for n_trees in (1, 12):
        batch, *start_cost = count(lambda n_trees=n_trees: grower.draw_bags(range(n_trees)))
        widths = []
        while batch.n_open:
            widths.append(batch.n_open)
            _, n_launches, n_syncs = count(
                lambda batch=batch: (
                    batch.choose_features(),
                    batch.find_splits(),
                    batch.partition(),
                )
            )
            assert n_launches <= 15
            assert n_syncs == 1
        assert max(widths) > 8 * n_trees
        fixed_costs.append((start_cost, count(batch.collect)[1:]))
    assert fixed_costs[0] == fixed_costs[1]


@pytest.mark.parametrize("criterion", [Criterion.GINI, Criterion.VARIANCE])
def test_a_batch_sized_to_the_free_memory_fits_in_it(emulator, criterion):
    rng = np.random.default_rng(0)
    X, y = rng.random((1500, 2)), rng.integers(200, size=1500)
    n_classes = 0 if criterion == Criterion.VARIANCE else 200
    grower = grower_for(
        CudaBackend(emulator), X, y, GrowthRules(0, criterion, n_classes, 1, n_draws=1500)
    )
    emulator.capacity = emulator.live_bytes + 800_000
    n_trees = grower.trees_per_batch(100)
    emulator.reset_counts()
    assert grow_batch(grower, range(n_trees)).n_trees == n_trees > 1
    assert emulator.peak_bytes > emulator.capacity / 2
