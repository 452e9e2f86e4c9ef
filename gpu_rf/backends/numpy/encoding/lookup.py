"""Find the codes of values. A binary search is slow in NumPy, so long columns avoid it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.edges import Values, midpoint
from gpu_rf.core.summary import Summary, ordered_keys

# From this many rows, a column is worth some Python calls of its own.
LONG_COLUMN_ROWS = 1024
# A hash table has 2**SPARE_BITS slots a value or more, so that few values share one.
SPARE_BITS = 4
MIN_TABLE_BITS = 14
SHARED_SLOT = 2**16 - 1


def find_codes(summary: Summary, group: slice, tile: Values, codes: NDArray[Any]) -> None:
    """Fill `codes` for a (features, rows) tile of summarised values."""
    if tile.shape[1] < LONG_COLUMN_ROWS:
        codes[:] = _search_together(summary, group, tile)
    else:
        for feature, column, out in zip(range(group.start, group.stop), tile, codes, strict=True):
            values = summary.of_feature(feature)
            if len(values) <= 1:
                out[:] = 0
            elif summary.is_sampled[feature] or len(values) > len(column) // 4:
                by_sorting = _sort_among_edges if tile.dtype == np.float32 else _cut_at_edges
                out[:] = by_sorting(midpoint(values[:-1], values[1:]), column)
            else:
                out[:] = _look_up(values, column)
    if summary.has_missing[group].any():
        np.copyto(codes, summary.n_codes[group, None], "unsafe", where=np.isnan(tile))


def _search_together(summary: Summary, group: slice, tile: Values) -> NDArray[np.intp]:
    """One binary search, in step over all the columns."""
    first = summary.starts[group.start]
    values = summary.representatives[first : summary.starts[group.stop]]
    # Each code's lower edge. A feature's first is never the one that decides.
    floors = np.concatenate([values[:1], midpoint(values[:-1], values[1:]), [0]], dtype=tile.dtype)
    starts = summary.starts[group, None] - first
    span = summary.n_codes[group, None].astype(np.intp)
    found = np.repeat(starts, tile.shape[1], axis=1)
    for _ in range(int(span.max() - 1).bit_length()):
        half = span >> 1
        found += half * (floors.take(found + half) <= tile)
        span -= half
    found -= starts
    return found


def _look_up(values: Values, column: Values) -> NDArray[np.uint16]:
    """Codes through a hash table, for a column whose every value is a representative."""
    table_bits = max(MIN_TABLE_BITS, len(values).bit_length() + SPARE_BITS)
    slots, own_codes = _slots(values, table_bits), np.arange(len(values), dtype=np.uint16)
    table = np.zeros(2**table_bits, np.uint16)
    table[slots] = own_codes
    shared = slots[table[slots] != own_codes]
    table[shared] = SHARED_SLOT
    codes = table.take(_slots(column, table_bits), mode="wrap")
    if shared.size:
        unsure = np.flatnonzero(codes == SHARED_SLOT)
        codes[unsure] = np.searchsorted(values, column[unsure])
    return codes


def _slots(values: Values, table_bits: int) -> NDArray[Any]:
    bits = (values + 0.0).view(f"u{values.itemsize}")  # -0.0 becomes 0.0.
    width = 8 * values.itemsize
    bits *= 0x9E3779B97F4A7C15 >> (64 - width) | 1
    bits >>= width - table_bits
    return bits


def _sort_among_edges(edges: Values, column: Values) -> NDArray[np.uint16]:
    """Sort the rows and the edges together: a row's code is the number of edges before it."""
    keys = ordered_keys(np.concatenate([edges, column]))
    # Edges have the lowest indices, so each comes before the rows that equal it.
    packed = np.left_shift(keys, 32, dtype=np.uint64)
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    packed &= 0xFFFFFFFF
    order = packed.view(np.int64)
    codes = np.empty(len(keys), np.uint16)
    codes[order] = np.cumsum(order < len(edges), dtype=np.uint16)
    return codes[len(edges) :]


def _cut_at_edges(edges: Values, column: Values) -> NDArray[np.uint16]:
    """Sort the rows and cut them into runs, for float64, which has no room to pack an index."""
    order = ordered_keys(column).argsort()  # Floats sort slowly beside a NaN.
    ends = np.searchsorted(ordered_keys(column[order]), ordered_keys(edges))
    runs = np.diff(ends, prepend=0, append=len(column))
    codes = np.empty(len(column), np.uint16)
    codes[order] = np.repeat(np.arange(len(runs), dtype=np.uint16), runs)
    return codes
