"""Turn a matrix into codes: summarise its columns, then encode them against the summary."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.encoding.lookup import find_codes
from gpu_rf.core.arrays import even_slices, slices
from gpu_rf.core.edges import Values
from gpu_rf.core.host_codes import TRANSPOSED_ROWS, HostCodes, check_matches, empty_codes
from gpu_rf.core.host_memory import require_host_memory
from gpu_rf.core.summary import Summary, merge, side_by_side, summarise
from gpu_rf.core.values import CODE_LIMITS, CodeLimits, infinity_error, value_dtype
from gpu_rf.row_sources import RowSource, binning_rows, numbered_chunks

# A thread works on a tile: a group of columns over a chunk of rows. No size changes a result.
CHUNK_ROWS = 2**19
TILE_VALUES = 2**17  # Short columns are grouped up to this many values.
CACHE_LINE_BYTES = 64

HostRows = NDArray[Any] | RowSource


def encode(X: HostRows, n_threads: int, *, _limits: CodeLimits = CODE_LIMITS) -> HostCodes:
    """Bin X. An infinite value raises `ValueError`."""
    require_host_memory(X.shape)
    return encode_against(summarise_matrix(X, n_threads, _limits), X, n_threads)


def summarise_matrix(X: HostRows, n_threads: int, limits: CodeLimits) -> Summary:
    if X.shape[0] == 0:
        no_flags = np.zeros(X.shape[1], np.bool_)
        no_values = np.empty(0, value_dtype(X.dtype))
        return Summary(no_values, no_flags.astype(np.int32), no_flags, no_flags)
    parts: dict[int, Summary] = {}

    def summarise_group(_: slice, chunk: NDArray[Any], group: slice) -> None:
        for _, tile in _tiles(chunk, group):
            part, earlier = summarise(tile, limits), parts.get(group.start)
            parts[group.start] = part if earlier is None else merge(earlier, part, limits)

    _for_each_group(summarise_group, X, n_threads)
    return checked_finite(side_by_side([parts[first] for first in sorted(parts)]))


def checked_finite(summary: Summary) -> Summary:
    # An infinity is an extreme, so the summary keeps it.
    infinite = np.flatnonzero(np.isinf(summary.representatives))
    if infinite.size:
        raise infinity_error(int(np.searchsorted(summary.starts, infinite[0], "right")) - 1)
    return summary


def encode_against(
    summary: Summary, X: HostRows, n_threads: int, by_row: bool = False
) -> HostCodes:
    """Encode rows that are among those summarised. `by_row` keeps each row's codes together."""
    check_matches(summary, X)
    columns = empty_codes(summary, X.shape[0], by_row).T

    def encode_group(rows: slice, chunk: NDArray[Any], group: slice) -> None:
        for part, tile in _tiles(chunk, group):
            find_codes(summary, group, tile, columns[group, rows][:, part])

    _for_each_group(encode_group, X, n_threads)
    return HostCodes(columns, summary)


def _for_each_group(
    work: Callable[[slice, NDArray[Any], slice], None], X: HostRows, n_threads: int
) -> None:
    """Call `work(rows, chunk, group)`, a chunk at a time. An array is one chunk."""
    n_rows, n_features = X.shape
    # A whole cache line of each row is best, while all the threads' tiles stay a small part of X.
    line_width = min(CACHE_LINE_BYTES // max(X.dtype.itemsize, 4), n_features // (4 * n_threads))
    width = max(1, line_width, TILE_VALUES // max(n_rows, 1))
    groups = list(slices(n_features, width))
    chunks: Iterable[tuple[slice, NDArray[Any]]] = (
        [(slice(None), X)] if isinstance(X, np.ndarray) else numbered_chunks(X, binning_rows(X))
    )
    with ThreadPoolExecutor(n_threads) as pool:
        each = map if n_threads == 1 or len(groups) == 1 else pool.map
        for rows, chunk in chunks:
            list(each(partial(work, rows, chunk), groups))
            del chunk


def _tiles(X: NDArray[Any], group: slice) -> Iterator[tuple[slice, Values]]:
    """Each chunk of rows, and a (features, rows) copy of its values."""
    for rows in even_slices(len(X), CHUNK_ROWS):
        source = X[rows, group].T
        tile = np.empty(source.shape, value_dtype(X.dtype))
        step = max(TRANSPOSED_ROWS, 16 * TRANSPOSED_ROWS // len(tile))
        for at in range(0, tile.shape[1], step):
            tile[:, at : at + step] = source[:, at : at + step]
        yield rows, tile
