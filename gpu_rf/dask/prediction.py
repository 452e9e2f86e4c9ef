"""Predict lazily, a partition at a time."""

from typing import Any

import dask
import dask.array as da
import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.selection import to_host
from gpu_rf.dask.allocator import reusing_memory
from gpu_rf.dask.clusters import current_client
from gpu_rf.dask.gpu_chunks import let_cupy_chunks_move
from gpu_rf.dask.tasks import place
from gpu_rf.estimators.base import BaseForest
from gpu_rf.estimators.prediction import FittedForest, Walk


def map_partitions(
    model: BaseForest, walk: Walk, X: Any, empty: NDArray[Any], client: Any = None
) -> Any:
    """A Dask array of what `walk` finds in each partition of whole rows.

    `empty` is the result for no rows. With no client, the graph holds the model, and any Dask
    scheduler computes it.
    """
    if client := client or current_client():
        let_cupy_chunks_move(client)
    shared = place(client, model) if client else dask.delayed(model, pure=False, traverse=False)
    if isinstance(X, da.Array):
        parts, lengths = X.to_delayed().ravel(), X.chunks[0]
    else:
        parts = X.to_delayed()
        lengths = [np.nan] * len(parts)
    return da.concatenate(
        [
            da.from_delayed(
                dask.delayed(_predict)(part, shared, walk, empty),
                (n_rows, *empty.shape[1:]),
                meta=empty,
            )
            for part, n_rows in zip(parts, lengths, strict=True)
        ]
    )


def _predict(part: Any, model: BaseForest, walk: Walk, empty: NDArray[Any]) -> Any:
    with reusing_memory():
        return to_host(FittedForest.of(model).predict(part, walk)) if part.shape[0] else empty
