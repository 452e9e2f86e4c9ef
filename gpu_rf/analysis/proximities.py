"""How often rows share a leaf, and Breiman's outlier score from that."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpu_rf.backends.selection import gives_back_memory, is_on_gpu
from gpu_rf.core.leaf_index import LeafRows, row_chunks
from gpu_rf.data.inputs import as_targets
from gpu_rf.data.targets import encode_labels
from gpu_rf.estimators.base import BaseForest, require_forest
from gpu_rf.estimators.prediction import FittedForest
from gpu_rf.limits import MAX_ROWS
from gpu_rf.training.parameters import is_integer, refuse

# The leaves, and the places for neighbours, that are held at once. No size changes a result.
CELLS_AT_ONCE = 2**23


@gives_back_memory
def proximities(
    forest: BaseForest, X: Any, queries: Any = None, *, n_neighbors: int = 10
) -> sparse.csr_array:
    """For each query, the `n_neighbors` rows of X that most often share a leaf with it.

    X is usually the training data. Without `queries`, they are the rows of X, and none is its own
    neighbour. The result is (queries, rows of X), on the host, and holds the share of the trees in
    which the two meet. Ties go to the earlier row, and rows that never meet are not stored.
    """
    require_forest(forest)
    fitted = FittedForest.of(forest)
    if not (is_integer(n_neighbors) and n_neighbors >= 1):
        refuse("n_neighbors", n_neighbors, "an integer of at least 1")
    matrix, queries = fitted.matrix(X), None if queries is None else fitted.matrix(queries)
    if matrix.shape[0] > MAX_ROWS:
        raise ValueError(f"X has {matrix.shape[0]:,} rows, and the limit is {MAX_ROWS:,}.")

    source = LeafRows.by_number(fitted.forest, fitted.leaves(matrix))
    # The index goes where the queries are.
    backend, _ = fitted.predictor(queries if is_on_gpu(queries) else matrix)
    n_kept = min(int(n_neighbors), source.n_members)
    n_nearest = min(n_kept + (queries is None), source.n_members)
    step, parts = max(1, CELLS_AT_ONCE // (source.n_trees + n_nearest)), []
    with backend.activate():
        index = backend.leaf_index(source)
        for rows, chunk in row_chunks(source.leaves if queries is None else queries, step):
            keys = index.nearest(chunk if queries is None else fitted.leaves(chunk), n_nearest)
            parts.append(_as_shares(source, keys, n_kept, rows if queries is None else None))
    return sparse.vstack(parts, "csr")


def outlier_scores(proximity: Any, y: Any = None) -> NDArray[np.float64]:
    """Breiman's outlier score of each row, from `proximities(forest, X)` and the rows' classes.

    A row's raw score is 1 over the sum of its squared proximities to the other rows of its class.
    With no such neighbour, it counts as having one at the matrix's least proximity. Each class's
    scores are then centred on their median, and divided by their mean distance from it. Without y,
    all rows are one class.
    """
    proximity = sparse.csr_array(proximity, dtype=np.float64)
    n_rows = proximity.shape[0]
    if proximity.shape != (n_rows, n_rows) or not n_rows:
        raise ValueError(
            "outlier_scores needs the square matrix of proximities(forest, X), with no queries, "
            f"and this one has the shape {proximity.shape}."
        )
    if not ((proximity.data >= 0) & (proximity.data <= 1)).all():
        raise ValueError("Proximities must lie between 0 and 1.")
    labels = np.zeros(n_rows, int) if y is None else as_targets(y, n_rows)
    if labels.ndim > 1:
        raise ValueError(f"y must be one column of classes, and it has the shape {labels.shape}.")
    classes = encode_labels(labels)[1]

    rows, columns = np.arange(n_rows).repeat(np.diff(proximity.indptr)), proximity.indices
    is_classmate = (classes[rows] == classes[columns]) & (rows != columns)
    squares = proximity.data**2
    least = squares.min(where=squares > 0, initial=1)
    raw = least / np.maximum(np.bincount(rows, squares * is_classmate, n_rows), least)
    sizes, ordered = np.bincount(classes), raw[np.lexsort((raw, classes))]
    starts = np.cumsum(sizes) - sizes
    medians = (ordered[starts + (sizes - 1) // 2] + ordered[starts + sizes // 2]) / 2
    centred = raw - medians[classes]
    spreads = np.bincount(classes, np.abs(centred)) / sizes
    return np.asarray(centred / np.where(spreads > 0, spreads, 1)[classes])


def _as_shares(
    source: LeafRows, keys: NDArray[np.uint64], n_kept: int, own_rows: slice | None
) -> sparse.csr_array:
    """Decode each query's `n_kept` greatest keys into proximities, less the query's own row."""
    last_member = (1 << source.member_bits) - 1
    if own_rows is not None:
        own = np.arange(own_rows.start, own_rows.stop, dtype=np.uint64)[:, None]
        keys[~keys & last_member == own] = 0
    keys = np.sort(keys)[:, -n_kept:]
    ends = np.cumsum(np.count_nonzero(keys, axis=1))
    keys = keys[keys > 0].view(np.int64)
    shares = (keys >> source.member_bits) / source.n_trees
    entries = shares, ~keys & last_member, np.concatenate([[0], ends])
    return sparse.csr_array(entries, shape=(len(ends), source.n_members)).sorted_indices()
