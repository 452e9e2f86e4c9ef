"""Codes that stay on the host give the forest of codes on the GPU, within a budget."""

import re
from dataclasses import replace

import numpy as np
import pytest

from gpu_rf import RandomForestClassifier, RandomForestRegressor
from gpu_rf.backends.cuda import transfer
from gpu_rf.backends.cuda.backend import CudaBackend
from gpu_rf.backends.cuda.codes import StreamedCodes
from gpu_rf.backends.cuda.growing.memory import MemoryNeed
from gpu_rf.backends.cuda.out_of_bag import streamed_tally
from gpu_rf.backends.cuda.shapes import LaunchShapes
from gpu_rf.backends.numpy.backend import NumpyBackend
from gpu_rf.core.criteria import Criterion
from gpu_rf.core.held_out import Groups, HeldOut, Loss
from gpu_rf.core.rules import GrowthRules
from gpu_rf.row_sources import ArrayRows
from gpu_rf.training.growth import grow_forest
from tests.backends.cuda.test_grower import LOWERED
from tests.backends.cuda.test_grower_options import OPTIONS, problem_with

CPU = NumpyBackend(1)


def noisy_problem(n_rows, n_features, criterion, **settings):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features)).astype(np.float32)
    y = X[:, 0] + rng.normal(size=n_rows)
    if criterion != Criterion.VARIANCE:
        y = np.digitize(y, [-1, 1]).astype(np.uint16)
    return X, y, GrowthRules(5, criterion, 3 * (y.dtype == np.uint16), 2, **settings)


def fit(backend, X, y, rules, n_trees):
    with backend.activate():
        return grow_forest(backend.encode(X, rules).grower(y, rules), range(n_trees))


def assert_same_forest(actual, expected):
    for name, array in expected.arrays().items():
        np.testing.assert_array_equal(getattr(actual, name), array, err_msg=name, strict=True)


@pytest.mark.parametrize("seed", range(18))
def test_streamed_trees_are_the_resident_ones_under_every_option(device, seed, monkeypatch):
    monkeypatch.setattr(transfer, "PIECE_BYTES", 4096)
    rng = np.random.default_rng(seed)
    options = {OPTIONS[seed % 6], *(name for name in OPTIONS if rng.random() < seed / 30)}
    X, y, rules, weights = problem_with(options, seed, list(Criterion)[seed % len(Criterion)])
    if seed % 4:
        rules = replace(rules, n_draws=len(X) * (seed % 4) // 4)
    y = y.astype(np.float64 if rules.is_regression else np.uint16)
    gpu = CudaBackend(device, LOWERED)
    resident = gpu.encode(X)
    expected, streamed = (
        grow_forest(codes.grower(y, rules, weights), range(3, 5))
        for codes in (resident, resident.streamed())
    )
    assert_same_forest(streamed, expected)


@pytest.mark.parametrize("criterion", [Criterion.GINI, Criterion.VARIANCE])
def test_a_budget_of_less_than_a_byte_a_row_is_kept(emulator, criterion):
    X, y, rules = noisy_problem(300_000, 8, criterion, n_draws=300)
    budget = 250_000
    assert budget < len(X) and 30 * budget < X.nbytes
    forest = fit(CudaBackend(emulator.within(budget)), ArrayRows(X), y, rules, 5)
    assert emulator.launches["open_roots"] > 1
    assert emulator.peak_bytes <= budget
    assert_same_forest(forest, fit(CPU, X, y, rules, 5))


@pytest.mark.parametrize("kind", [RandomForestClassifier, RandomForestRegressor])
def test_an_estimator_scores_out_of_bag_within_a_small_budget(emulated_cuda, kind, tmp_path):
    X, y, _ = noisy_problem(30_000, 10, Criterion.GINI, n_draws=None)
    np.save(tmp_path / "X.npy", X)
    settings = {"max_samples": 200, "oob_score": True, "random_state": 0}
    model = kind(3, device="cuda", max_device_memory=200_000, **settings)
    model.fit(np.load(tmp_path / "X.npy", mmap_mode="r"), y)
    assert emulated_cuda.peak_bytes <= 200_000 and emulated_cuda.live_bytes == 0
    expected = kind(3, device="cpu", **settings).fit(X, y)
    assert_same_forest(model.forest_, expected.forest_)
    for name in ("oob_curve_", "oob_decision_function_", "oob_prediction_", "fingerprint_"):
        np.testing.assert_array_equal(vars(model).get(name), vars(expected).get(name))


def out_of_bag(codes, y, rules, weights, forest):
    """All that the out-of-bag stages find."""
    held_out = HeldOut(codes, y, weights, rules)
    tally = codes.tally(held_out, "soft")
    terms = [tally.add(forest.trees(first, first + 2), first) for first in (0, 2)]
    features = np.arange(forest.n_features)
    groups = Groups(features.astype(np.int32), features.astype(np.uint32))
    loss = Loss.SQUARED_ERROR if rules.is_regression else Loss.MISMATCH
    shuffler = codes.shuffler(held_out, groups, loss, held_out.row_values)
    marks = [c.fingerprint() for c in (codes, codes.select_features(features[1::2]))]
    assert codes.trees_at_once(forest) >= 1
    return [terms, tally.predictions(), *shuffler.shuffle_groups(forest, 0), str(marks)]


@pytest.mark.parametrize("seed", range(6))
def test_out_of_bag_results_are_the_resident_ones(device, seed, monkeypatch):
    monkeypatch.setattr(streamed_tally, "MAX_CHUNK_BYTES", 20_000)
    options = OPTIONS[seed // 2 : seed + 1]
    X, y, rules, weights = problem_with(
        options, seed, [Criterion.GINI, Criterion.VARIANCE][seed % 2]
    )
    y, rules = y.astype("f8" if rules.is_regression else "u2"), replace(rules, n_draws=100)
    gpu = CudaBackend(device)
    resident = gpu.encode(X)
    forest = grow_forest(resident.grower(y, rules, weights), range(4))
    expected, streamed = (
        out_of_bag(codes, y, rules, weights, forest) for codes in (resident, resident.streamed())
    )
    np.testing.assert_equal(streamed, expected)


@pytest.mark.parametrize("on_device", [False, True])
def test_the_gpu_bins_codes_that_it_cannot_keep(emulator, on_device):
    X, _, rules = noisy_problem(3000, 70, Criterion.GINI, n_draws=100)
    X = np.round(X * 4)
    gpu = CudaBackend(emulator.within(300_000), LaunchShapes(tile_threads=32, column_threads=32))
    codes = gpu.encode(emulator.user_array(X) if on_device else X, rules)
    assert isinstance(codes, StreamedCodes) and emulator.launches["find_codes"] > 1
    np.testing.assert_array_equal(
        codes.on_host().columns, CPU.encode(X).on_host().columns, strict=True
    )


@pytest.mark.parametrize("has_few_leaves", [True, False])
def test_codes_are_streamed_only_once_a_tree_shows_that_they_must_be(emulator, has_few_leaves):
    X, y, rules = noisy_problem(6000, 32, Criterion.VARIANCE, n_draws=6000)
    y = np.sign(X[:, 0], dtype=np.float64) if has_few_leaves else y
    rules = replace(rules, max_features=32 if has_few_leaves else 1)
    need = MemoryNeed.at_most(LaunchShapes(), rules, X)
    budget = need.for_all_trees(False) + need.for_a_tree(False, 1) + 100_000
    assert need.should_stream(budget)
    forest = fit(CudaBackend(emulator.within(budget)), X, y, rules, 2)
    assert emulator.launches["count_draws"] == (2 if has_few_leaves else 1)
    assert_same_forest(forest, fit(CPU, X, y, rules, 2))


def test_a_fit_that_cannot_work_is_refused_unread_with_settings_that_do(emulator):
    X, y, rules = noisy_problem(20_000, 10, Criterion.GINI, n_draws=20_000, max_depth=3)
    unreadable, budget = ArrayRows(X), 200_000
    unreadable.chunks = None
    with pytest.raises(MemoryError, match=r"needs about .* MiB") as raised:
        CudaBackend(emulator.within(budget)).encode(unreadable, rules)
    assert not emulator.launches

    enough = float(re.search(r"about ([\d.]+) MiB", str(raised.value))[1]) * 2**20
    forest = fit(CudaBackend(emulator.within(int(enough))), X, y, rules, 2)
    assert_same_forest(forest, fit(CPU, X, y, rules, 2))
    fewer = replace(rules, n_draws=int(re.search(r"max_samples=(\d+)", str(raised.value))[1]))
    assert fewer.n_draws > 1000
    forest = fit(CudaBackend(emulator.within(budget)), X, y, fewer, 2)
    assert_same_forest(forest, fit(CPU, X, y, fewer, 2))


@pytest.mark.parametrize("streamed", [False, True])
def test_the_estimate_is_just_enough_for_the_worst_tree(emulator, streamed):
    X = np.arange(4096, dtype=np.float32)[:, None]
    y, rules = X[:, 0].astype(np.float64), GrowthRules(0, Criterion.VARIANCE, 0, 1, None)
    gpu = CudaBackend(emulator)
    codes = gpu.encode(X).streamed() if streamed else gpu.encode(X)
    emulator.reset_counts()
    forest = grow_forest(codes.grower(y, rules), range(1))
    assert forest.tree_size[0] == 2 * len(X) - 1
    estimate = MemoryNeed.at_most(gpu.shapes, rules, X).total(streamed)
    assert emulator.peak_bytes <= estimate < 1.25 * emulator.peak_bytes
