"""Check the shapes and types of what the caller passes.

An array that a backend can read is neither scanned nor copied. Backends find infinite values as
they read them.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse
from sklearn.utils import check_array, column_or_1d

from gpu_rf.backends.interface import Matrix
from gpu_rf.backends.selection import as_matrix, is_on_gpu, to_host
from gpu_rf.caller import warn
from gpu_rf.core.values import value_dtype
from gpu_rf.data.levels import Unseen
from gpu_rf.data.parquet import ParquetTable
from gpu_rf.data.parquet_rows import ChunkReader, ParquetRows, summarise_parquet
from gpu_rf.data.schema import Schema
from gpu_rf.data.summary import Reading, TableSummary, merge, summarise
from gpu_rf.data.tables import ArrayTable, SparseTable, Table, frame_table, text_levels
from gpu_rf.data.targets import TextLabels
from gpu_rf.limits import MAX_FEATURES, MAX_ROWS
from gpu_rf.row_sources import (
    ChangedRows,
    RowSource,
    SparseRows,
    as_row_source,
    binning_rows,
    numbered_chunks,
)

READABLE_DTYPES = frozenset(np.dtype(code) for code in "?fd" + np.typecodes["AllInteger"])
Tabular = Table | RowSource | ParquetTable


def read_table(X: Any, device: str = "cpu", may_hold_text: bool = True) -> Table:
    """Read a data frame or a dense array. One on a GPU stays there if `device` can read it."""
    if type(X) is np.ndarray and _is_readable(X):
        return ArrayTable(X)
    if frame := frame_table(X):
        if 0 in frame.shape:
            check_array(np.empty(frame.shape))
        return frame
    if may_hold_text and (objects := _host_objects(X)) is not None:
        return ArrayTable(objects)
    return ArrayTable(_readable_matrix(X, device))


def training_table(X: Any, device: str, may_hold_text: bool = False) -> Tabular:
    source = X if isinstance(X, ParquetTable) else as_row_source(X)
    table = source or read_table(X, device, may_hold_text)
    n_rows, n_features = table.shape
    if n_rows > MAX_ROWS:
        raise ValueError(f"X has {n_rows:,} rows, and the limit is {MAX_ROWS:,}.")
    if n_features > MAX_FEATURES:
        raise ValueError(f"X has {n_features:,} features, and the limit is {MAX_FEATURES:,}.")
    return table


def summarise_table(
    table: Tabular, reading: Reading, weights: NDArray[np.float64] | None, is_whole: bool = False
) -> TableSummary:
    """Find each column's kind, and count its levels. Rows of weight 0 add no levels."""
    counted = None if weights is None or weights.all() else weights > 0
    if isinstance(table, ParquetTable):
        return summarise_parquet(table, reading, counted)
    if isinstance(table, SparseRows):
        table = SparseTable(table.stored)
    if not isinstance(table, RowSource):
        return summarise(table, reading, counted, is_whole)
    if reading.categorical_features is None:
        outline = reading.outline(table.shape[1], None)
        return TableSummary(replace(outline, dtype=value_dtype(table.dtype).name), {})
    return merge(
        summarise(ArrayTable(chunk), reading, None if counted is None else counted[at])
        for at, chunk in numbered_chunks(table, binning_rows(table))
    )


def training_matrix(schema: Schema, table: Tabular) -> Matrix:
    """The table as a backend takes it: an array or a `RowSource`."""
    return _matrix(schema, table, lambda _, chunk: schema.matrix(chunk))


def matching_table(schema: Schema, X: Any, device: str, owner: str) -> Tabular:
    """X, once its columns are found to be those that the estimator named `owner` was fitted on."""
    source = as_row_source(X)
    if source:
        table: Table = ArrayTable(np.empty((0, source.shape[1])))
    elif isinstance(X, ParquetTable):
        table = ArrayTable(np.empty((0, X.shape[1])), X.names)
    else:
        table = read_table(X, device, schema.expects_text)
    if table.names and not schema.names:
        warn(f"X has feature names, but {owner} was fitted without feature names")
    elif schema.names and not table.names:
        warn(f"X does not have valid feature names, but {owner} was fitted with feature names")
    table = schema.aligned(table, owner)
    return X.select(table.names or ()) if isinstance(X, ParquetTable) else source or table


def prediction_matrix(schema: Schema, X: Any, device: str, owner: str) -> Matrix:
    """X as a predictor takes it, or a `RowSource` of chunks that it takes."""
    table = matching_table(schema, X, device, owner)
    if schema.is_transparent and isinstance(table, ArrayTable) and table.is_numeric:
        return table.array
    unseen: Unseen | None = Unseen()

    def read(end: int, chunk: Table) -> Matrix:
        nonlocal unseen
        matrix = schema.matrix(chunk, unseen)
        if unseen and end == table.shape[0]:
            unseen.warn(schema.describe)
            unseen = None
        return matrix

    return _matrix(schema, table, read, np.float64)


def _matrix(
    schema: Schema, table: Tabular, read: ChunkReader, parquet_dtype: DTypeLike | None = None
) -> Matrix:
    if isinstance(table, ParquetTable):
        return ParquetRows(table, schema, parquet_dtype, read)
    if not isinstance(table, RowSource):
        return read(table.shape[0], table)
    if not schema.kinds and not schema.missing_values:
        return table
    dtype = value_dtype(table.dtype)
    return ChangedRows(
        table, lambda at, chunk: read(at.stop, ArrayTable(chunk)), table.shape, dtype
    )


def as_targets(y: Any, n_rows: int) -> NDArray[Any]:
    """Check y. It comes back as (rows,) or (rows, outputs), on the host, in its own dtype."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(y, str):
        raise ValueError(
            f"y is the name {y!r}, and only a ParquetTable's columns can be named. Pass the values."
        )
    if sparse.issparse(y):
        raise ValueError("sparse multilabel-indicator for y is not supported.")
    targets = host_array(y, "y")
    if targets.ndim > 2:
        raise ValueError(f"y must be a 1d array or a 2d one, and it has the shape {targets.shape}.")
    if targets.ndim == 0 or targets.shape[1:] in ((0,), (1,)):
        targets = column_or_1d(targets, warn=True)
    check_length(targets, "y", n_rows)
    return targets


def as_labels(y: Any, n_rows: int) -> NDArray[Any] | TextLabels:
    """As `as_targets`, but a frame's column of text stays factorised, for `encode_outputs`."""
    if not isinstance(y, np.ndarray) and (found := text_levels(y)):
        check_length(found.codes, "y", n_rows)
        return TextLabels(found)
    return as_targets(y, n_rows)


def as_weights(sample_weight: Any, n_rows: int) -> NDArray[np.float64] | None:
    """Check the weights, and copy them to the host. One number is the weight of every row."""
    if sample_weight is None:
        return None
    weights = host_array(sample_weight, "sample_weight").astype(np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.ndim != 1:
        raise ValueError(f"sample_weight must be 1-D, and it has the shape {weights.shape}.")
    check_length(weights, "sample_weight", n_rows)
    if not (weights.min() >= 0 and 0 < weights.max() < np.inf):
        raise ValueError("sample_weight must be finite, not negative, and not all zero.")
    return weights


def host_array(values: Any, name: str) -> NDArray[Any]:
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries. Drop those rows.")
    array = np.asarray(_from_host_tensor(to_host(values)))
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        # NumPy turns a number or NaN among strings into text.
        given = np.array(values, object)
        if not all(isinstance(value, str) for value in given.flat):
            array = given
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())


def check_length(values: NDArray[Any], name: str, n_rows: int) -> None:
    if len(values) != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {n_rows:,} rows, and {name} has "
            f"{len(values):,}."
        )


def _readable_matrix(X: Any, device: str) -> Matrix:
    matrix = as_matrix(X, device)
    if is_on_gpu(matrix):
        if not _is_readable(matrix):
            raise ValueError(
                "X on a GPU must be 2-D, not empty, and of float32, float64, integers or booleans. "
                f"It has the shape {matrix.shape} and the dtype {matrix.dtype}."
            )
        return matrix
    return matrix if type(matrix) is np.ndarray and _is_readable(matrix) else _convert(matrix)


def _is_readable(array: Matrix) -> bool:
    return array.ndim == 2 and array.size > 0 and array.dtype in READABLE_DTYPES


def _convert(X: Any) -> NDArray[Any]:
    """Make host data readable, or say why it can't be."""
    array = np.asarray(check_array(_from_host_tensor(X), ensure_all_finite=False, input_name="X"))
    if array.dtype.kind not in "biufO":
        raise ValueError(f"X must hold numbers, and it has the dtype {array.dtype}.")
    if array.dtype not in READABLE_DTYPES:
        array = array.astype(np.float32 if array.dtype.itemsize <= 4 else np.float64)
    return np.where(X.mask, np.nan, array) if np.ma.is_masked(X) else array


def _from_host_tensor(values: Any) -> Any:
    """Convert a tensor that offers only DLPack, which NumPy would read as one opaque object."""
    only_dlpack = hasattr(type(values), "__dlpack__") and not hasattr(values, "__array__")
    return np.from_dlpack(values) if only_dlpack else values


def _host_objects(X: Any) -> NDArray[Any] | None:
    """X as a 2-D array of objects or text, if that is what it holds."""
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "OSU":
        X = np.array(X, object)
    is_table = type(X) is np.ndarray and X.ndim == 2 and X.size > 0
    return X if is_table and X.dtype.kind in "OSUT" else None
