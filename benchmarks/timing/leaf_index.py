"""Quantiles and proximities: the operations that the harness times, and a check for small cases."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.datasets.dataset import Dataset

ASKED_QUANTILES = [0.05, 0.5, 0.95]
QUERIES = 1000


def quantiles(model: Any, data: Dataset) -> object:
    return model.predict(data.X_test, quantiles=ASKED_QUANTILES)


def oob_quantiles(model: Any, data: Dataset) -> object:
    if hasattr(model, "oob_quantiles"):
        return model.oob_quantiles(ASKED_QUANTILES)
    return model.predict(data.X_train, quantiles=ASKED_QUANTILES, oob_score=True)


def neighbours(model: Any, data: Dataset) -> object:
    return import_module("gpu_rf").proximities(model, data.X_train, data.X_test[:QUERIES])


def outliers(model: Any, data: Dataset) -> object:
    gpu_rf = import_module("gpu_rf")
    return gpu_rf.outlier_scores(gpu_rf.proximities(model, data.X_train), data.y_train)


QUANTILES = {"3 quantiles": quantiles, "3 out-of-bag quantiles": oob_quantiles}
PROXIMITIES = {f"neighbours of {QUERIES:,} rows": neighbours, "outlier scores": outliers}


def index_outputs(backend: Any, forest: Any, fit: Any) -> Iterator[NDArray[Any]]:
    """Results for a `BackendFit` that take every kernel of the index, with weights and without."""
    from gpu_rf.core.leaf_index import LeafRows, leaf_dtype
    from gpu_rf.core.sampler import Sampler

    X, predictor, quantiles = (
        fit.data.X_train[:100],
        backend.predictor(forest),
        np.array(ASKED_QUANTILES),
    )
    leaves = np.empty((len(X), forest.n_trees), leaf_dtype(forest))
    backend.find_leaves(predictor, X, leaves)
    targets = fit.targets[: len(X)].astype(np.float64)
    for weights in (None, np.arange(len(X), dtype=np.uint32) % 3):
        index = backend.leaf_index(LeafRows.by_target(forest, leaves, targets, weights))
        yield np.nan_to_num(index.quantiles(predictor, fit.data.X_test[:10], quantiles))
    yield np.nan_to_num(index.left_out_quantiles(Sampler(0, len(X), len(X)), quantiles[:1]))
    yield np.sort(backend.leaf_index(LeafRows.by_number(forest, leaves)).nearest(leaves[:10], 3))
