"""Matrices that are read a chunk of rows at a time, and never held whole as dense values.

    source = as_row_source(X)                    None unless X is sparse, mapped or a source already
    codes = backend.encode(source)               the codes of the whole matrix
    result = map_chunks(predict, source)         `predict` of the whole matrix

Anything with the three members of `RowSource` is one.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

# The dense values that are held at once. No size changes a result.
CHUNK_BYTES = 16 * 2**20
# Merging a chunk's summary costs about as much as summarising this many rows.
WORTHWHILE_ROWS = 2**19


@runtime_checkable
class RowSource(Protocol):
    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of every chunk: boolean, integer, float32 or float64."""

    def chunks(self, max_rows: int) -> Iterator[NDArray[Any]]:
        """All rows in order, 1 to `max_rows` at a time. Each call starts from the first row."""


class ArrayRows:
    """An array, such as a memory map, whose rows are best read in order."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.shape, self.dtype = _checked_shape(array), _readable_dtype(array.dtype)
        self._array = np.asarray(array)

    def chunks(self, max_rows: int) -> Iterator[NDArray[Any]]:
        for start in range(0, self.shape[0], max_rows):
            yield self._array[start : start + max_rows].astype(self.dtype, copy=False)


class SparseRows:
    """A SciPy sparse matrix or array. What it does not store is 0, and duplicates add up."""

    def __init__(self, matrix: Any) -> None:
        self.shape, self.dtype = _checked_shape(matrix), _readable_dtype(matrix.dtype)
        stored = matrix if matrix.format == "csc" else matrix.tocsr()
        # A new wrapper, since the check may recast its indices. SciPy's loops trust them.
        stored = type(stored)((stored.data, stored.indices, stored.indptr), shape=self.shape)
        stored.check_format()
        if not stored.has_canonical_format:
            stored = stored.copy()
            stored.sum_duplicates()
        self.stored = stored.astype(self.dtype, copy=False)

    def chunks(self, max_rows: int) -> Iterator[NDArray[Any]]:
        by_row = self.stored.tocsr()
        for start in range(0, self.shape[0], max_rows):
            yield by_row[start : start + max_rows].toarray()


@dataclass
class ChangedRows:
    """Another source's rows, each chunk passed through `change(rows, chunk)` as it is read."""

    source: RowSource
    change: Callable[[slice, NDArray[Any]], NDArray[Any]]
    shape: tuple[int, int]
    dtype: np.dtype[Any]

    def chunks(self, max_rows: int) -> Iterator[NDArray[Any]]:
        for rows, chunk in numbered_chunks(self.source, max_rows):
            yield self.change(rows, chunk).astype(self.dtype, copy=False)


def as_row_source(X: Any) -> RowSource | None:
    """X as a source, if it is sparse, memory-mapped or a source already. Otherwise None."""
    if isinstance(X, np.ndarray):
        return ArrayRows(X) if isinstance(X, np.memmap) and X.dtype.kind in "biuf" else None
    if sparse.issparse(X):
        return SparseRows(X)
    # Dask's and other arrays have `chunks` too, as a tuple.
    return X if isinstance(X, RowSource) and callable(X.chunks) else None


def numbered_chunks(source: RowSource, max_rows: int) -> Iterator[tuple[slice, NDArray[Any]]]:
    """Each chunk and its rows. A source that strays from its shape or dtype raises `ValueError`."""
    (n_rows, n_features), start = source.shape, 0
    for chunk in source.chunks(max_rows):
        if (chunk.shape[1:], chunk.dtype) != ((n_features,), source.dtype):
            raise ValueError(
                f"X has {n_features:,} columns of {source.dtype}, but gave a chunk with the shape "
                f"{chunk.shape} and the dtype {chunk.dtype}."
            )
        rows = slice(start, start := start + len(chunk))
        if start > n_rows:
            break
        if len(chunk):
            yield rows, chunk
        del chunk
    if start != n_rows:
        raise ValueError(f"X no longer has its {n_rows:,} rows. Did it change while it was read?")


def binning_rows(source: RowSource) -> int:
    """How many rows to bin at once. Past `CHUNK_BYTES`, a chunk is no larger than the codes."""
    n_worthwhile = min(WORTHWHILE_ROWS, source.shape[0] // (2 * source.dtype.itemsize))
    return max(_rows_in_chunk(source), n_worthwhile)


def map_chunks(predict: Callable[[NDArray[Any]], NDArray[Any]], source: RowSource) -> NDArray[Any]:
    """Call `predict` on each chunk, and join its results: host arrays with an entry a row."""
    result = np.empty(0)
    for rows, chunk in numbered_chunks(source, _rows_in_chunk(source)):
        part = predict(chunk)
        if rows.start == 0:
            result = np.empty((source.shape[0], *part.shape[1:]), part.dtype)
        result[rows] = part
    return result


def _rows_in_chunk(source: RowSource) -> int:
    return max(1, CHUNK_BYTES // (source.shape[1] * source.dtype.itemsize))


def _checked_shape(X: Any) -> tuple[int, int]:
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array, and X has the shape {X.shape}. Reshape your data.")
    for length, items in zip(X.shape, ("sample(s)", "feature(s)"), strict=True):
        if length == 0:
            raise ValueError(
                f"Found array with 0 {items} (shape={X.shape}) while a minimum of 1 is required."
            )
    return int(X.shape[0]), int(X.shape[1])


def _readable_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind == "c":
        raise ValueError("Complex data not supported in X.")
    if dtype.kind not in "biuf":
        raise ValueError(f"X must hold numbers, and it has the dtype {dtype}.")
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return dtype.newbyteorder("=")
