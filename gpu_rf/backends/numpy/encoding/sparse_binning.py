"""Bin a sparse matrix from its stored values. Only the filling of the codes visits its zeros."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.encoding.binning import TILE_VALUES, checked_finite
from gpu_rf.backends.numpy.encoding.lookup import find_codes
from gpu_rf.core.edges import Indices
from gpu_rf.core.host_codes import HostCodes, empty_codes
from gpu_rf.core.host_memory import require_host_memory
from gpu_rf.core.summary import Summary, side_by_side, summarise
from gpu_rf.core.values import CODE_LIMITS, CodeLimits, value_dtype
from gpu_rf.row_sources import SparseRows


def encode_sparse(
    X: SparseRows, n_threads: int, by_row: bool = False, *, _limits: CodeLimits = CODE_LIMITS
) -> HostCodes:
    """Bin X into the codes that its dense form would get. Infinity raises `ValueError`."""
    require_host_memory(X.shape)
    stored, n_rows = X.stored.tocsc(), X.shape[0]
    n_stored = np.diff(stored.indptr).astype(np.int64)
    order = np.argsort(n_stored, kind="stable")
    groups = list(_groups_of_like_length(order, n_stored[order]))

    def tile_of(features: Indices) -> tuple[NDArray[Any], Indices, NDArray[np.bool_]]:
        """Each feature's stored values, where they are stored, and which cells hold one."""
        steps = np.arange(n_stored[features[-1]] + 1)
        is_stored = steps < n_stored[features, None]
        positions = (stored.indptr[features, None] + steps)[is_stored]
        tile = np.zeros(is_stored.shape, value_dtype(X.dtype))
        tile[is_stored] = stored.data[positions]
        # Each feature ends in a zero, unless it has none.
        is_full = n_stored[features] == n_rows
        tile[is_full, -1] = tile[is_full, 0]
        return tile, positions, is_stored

    def encode_group(features: Indices, part: Summary) -> None:
        tile, positions, is_stored = tile_of(features)
        codes = np.empty(tile.shape, rows.dtype)
        find_codes(part, slice(0, len(features)), tile, codes)
        rows[stored.indices[positions], np.repeat(features, n_stored[features])] = codes[is_stored]

    with ThreadPoolExecutor(n_threads) as pool:
        parts = list(pool.map(lambda group: summarise(tile_of(group)[0], _limits), groups))
        summary = checked_finite(side_by_side(parts).take(np.argsort(order)))
        rows = empty_codes(summary, n_rows, by_row)
        rows[:] = _codes_of_zero(summary, rows.dtype)
        list(pool.map(encode_group, groups, parts))
    return HostCodes(rows.T, summary)


def _groups_of_like_length(features: Indices, lengths: Indices) -> Iterator[Indices]:
    """Group features by their ascending `lengths`, so that padding at most doubles a group."""
    start = 0
    while start < len(features):
        longest = 2 * int(lengths[start]) + 1
        end = int(np.searchsorted(lengths, longest, "right"))
        end = min(end, start + max(1, TILE_VALUES // longest))
        yield features[start:end]
        start = end


def _codes_of_zero(summary: Summary, dtype: np.dtype[Any]) -> NDArray[Any]:
    n_features = len(summary.n_codes)
    zeros = np.zeros((n_features, 1), summary.representatives.dtype)
    codes = np.empty(zeros.shape, dtype)
    find_codes(summary, slice(0, n_features), zeros, codes)
    return codes[:, 0]
