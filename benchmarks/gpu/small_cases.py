"""A few fits on the card, small enough for compute-sanitizer, each checked against NumPy's.

Together they launch every kernel.
"""

import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.datasets.dataset import Dataset, Metric
from benchmarks.gpu.backend_fit import BackendFit, open_card
from benchmarks.timing.leaf_index import index_outputs
from gpu_rf.analysis.additive import additive_residuals
from gpu_rf.backends.cuda.backend import CudaBackend
from gpu_rf.backends.cuda.device import Device
from gpu_rf.backends.cuda.shapes import LaunchShapes
from gpu_rf.backends.interface import Backend
from gpu_rf.backends.numpy.backend import NumpyBackend
from gpu_rf.core.held_out import Groups, HeldOut, Loss, carry
from gpu_rf.core.shapley import ShapPlan
from gpu_rf.forest import Forest

N_ROWS = 700
# Lowered, so that these few rows pass through the kernels for every size of node.
MEASURED_ROWS = 200
SHAPES = LaunchShapes(
    chunk_rows=64,
    small_rows=64,
    medium_rows=128,
    slab_rows=128,
    binning_rows=512,
    neighbour_tile_members=32,
)
# What a wide table with many classes gets: rows and votes in global memory, and 16-byte nodes.
CRAMPED_SHAPES = replace(SHAPES, tile_key_bytes=0, tile_vote_bytes=0, compact_node_bits=0)
CRAMPED_CASE = "two class outputs, weights without bootstrap"

Results = Iterator[tuple[str, Any]]


def small_fits() -> Iterator[tuple[str, BackendFit]]:
    """Each criterion, option and width of code, with missing values and a constant feature."""
    rng = np.random.default_rng(0)
    exact = rng.normal(size=(N_ROWS + 100, 6))
    exact[:, 4] = rng.integers(0, 7, len(exact))
    signal = exact[:, 0] + exact[:, 1] * exact[:, 2] + exact[:, 4] % 2 - 0.5
    signal += rng.normal(scale=0.3, size=len(exact))
    exact[rng.random(len(exact)) < 0.1, 1] = np.nan
    exact[:, 5] = 1
    fine = exact.astype(np.float32)
    coarse, classes = np.round(4 * fine), np.digitize(signal, [-1, 0, 1])
    weights = rng.integers(0, 4, N_ROWS).astype(np.float64)

    yield "two classes, 16-bit codes", _fit(fine, signal > 0)
    yield "four classes, 8-bit codes", _fit(coarse, classes)
    yield "regression, float64 input", _fit(exact, signal)
    yield "entropy, 8-bit codes", _fit(coarse, classes, criterion="entropy")
    counts = np.round(np.exp(signal / 2))
    fit = _fit(fine, counts, criterion="poisson", categorical_features=[4])
    yield "Poisson, categories, weights", replace(fit, weights=weights)
    fit = _fit(fine, classes, class_weight="balanced_subsample", categorical_features=[4])
    yield "balanced bags, categories", fit
    fit, groups = _fit(coarse, classes, max_depth=3), np.arange(N_ROWS, dtype=np.uint32) % 50
    rules = replace(fit.rules, n_draws=30, with_replacement=False, n_groups=50)
    yield "groups without replacement", replace(fit, rules=rules, weights=weights, groups=groups)
    fit = _fit(fine, np.column_stack([signal, counts]))
    yield "two outputs, extra trees", replace(fit, rules=replace(fit.rules, random_thresholds=True))
    fit = _fit(coarse, np.column_stack([classes, counts > 1]), bootstrap=False)
    yield CRAMPED_CASE, replace(fit, weights=weights)


def check(device: Device) -> bool:
    """Whether every result equals NumPy's."""
    all_same = True
    with device.activate():
        for name, fit in small_fits():
            cuda = CudaBackend(device, CRAMPED_SHAPES if name == CRAMPED_CASE else SHAPES)
            pairs = zip(_results(cuda, fit), _results(NumpyBackend(1), fit), strict=True)
            # The first to differ, since later stages build on it.
            stage = next((stage for (stage, a), (_, b) in pairs if not _is_same(a, b)), None)
            verdict = f"DIFFERS from NumPy's in {stage}" if stage else "equals NumPy's"
            print(f"{name}: {verdict}", flush=True)
            all_same &= stage is None
    return all_same


def _fit(X: NDArray[Any], y: NDArray[Any], **params: Any) -> BackendFit:
    metric: Metric = "RMSE" if y.dtype.kind == "f" else "accuracy"
    data = Dataset(X[:N_ROWS], y[:N_ROWS], X[N_ROWS:], y[N_ROWS:], metric)
    fit = BackendFit.of(data, {"n_estimators": 2, "max_depth": 7, **params})
    return replace(fit, rules=replace(fit.rules, measured_rows=MEASURED_ROWS))


def _is_same(ours: Any, theirs: Any) -> bool:
    return np.array_equal(ours, theirs, equal_nan=True)


def _results(backend: Backend, fit: BackendFit) -> Results:
    forest, X = fit.grow(backend), fit.data.X_test
    yield from ((f"the forest's {name}", array) for name, array in forest.arrays().items())
    predictor = backend.predictor(forest)
    yield "leaves", predictor.apply(X)
    yield "predictions", fit.predict(predictor)
    yield "each tree's predictions", predictor.predict_trees(X)
    if forest.n_classes:
        yield "labels", predictor.predict_class(X, "hard", np.arange(forest.n_classes))
    yield "SHAP values", backend.explainer(ShapPlan.of(forest, "soft")).shap_values(X[:40])
    yield from (("the leaf index", found) for found in index_outputs(backend, forest, fit))
    if fit.rules.bootstrap:
        yield from _out_of_bag_results(backend, forest, fit)


def _out_of_bag_results(backend: Backend, forest: Forest, fit: BackendFit) -> Results:
    codes, features = backend.encode(fit.data.X_train), np.array([0, 1, 2, 4])
    yield "the fingerprint", codes.fingerprint()
    yield "selected features", codes.select_features(features).fingerprint()

    held_out = HeldOut(codes, fit.targets, fit.weights, fit.rules, fit.groups)
    tally = codes.tally(held_out, "soft")
    yield "out-of-bag scores", tally.add(forest, 0)
    yield "out-of-bag predictions", tally.predictions()
    if forest.n_classes:
        yield "the error of the shares", tally.share_error()

    groups = Groups.alone(features, forest.n_features)
    loss = Loss.SHARE_ERROR if forest.n_classes else Loss.SQUARED_ERROR
    shuffler = codes.shuffler(held_out, groups, loss, held_out.row_values)
    for shuffle in (shuffler.shuffle_groups, shuffler.shuffle_pairs):
        losses, n_rows = shuffle(forest, 0)
        yield shuffle.__name__, carry(losses)
        yield "the shuffled rows", n_rows

    targets = np.nan_to_num(fit.data.X_train[:, :1] * 1000).astype(np.int64)
    residuals = codes.residuals(held_out, targets.copy())
    yield "additive residuals", additive_residuals(residuals, [0, 1], held_out.scored(targets))


if __name__ == "__main__":
    card = open_card(ArgumentParser(prog="python -m benchmarks.gpu.small_cases"))
    # A pool would hide an overrun, or a read of unset memory, inside a block that it reuses.
    import_module("cupy").cuda.set_allocator(None)
    sys.exit(not check(card))
