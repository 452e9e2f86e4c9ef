"""Arrays and data frames, read a column at a time."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, Protocol

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.interface import Matrix
from gpu_rf.backends.selection import to_host
from gpu_rf.data.columns import Levels, Numbers, Order, array_levels, array_numbers, as_level

# A pandas frame that has just one of these dtypes is read where it lies.
UNCOPIED_DTYPES = frozenset(np.dtype(code) for code in "?bBhHfd")
TEXT_DTYPES = (nw.String, nw.Categorical, nw.Enum)


class Table(Protocol):
    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def names(self) -> tuple[str, ...] | None:
        """None unless the columns are named by text."""

    def select(self, columns: list[int]) -> "Table": ...

    def numbers(self, column: int) -> Numbers | None:
        """None for a column that holds neither numbers nor times."""

    def levels(self, column: int) -> Levels: ...

    def is_categorical(self, column: int) -> bool:
        """Whether the column's dtype says so, even of numbers."""

    def orders(self, column: int) -> set[Order]:
        """The levels, least first, if the dtype orders them. Each Arrow chunk has its own."""

    def arrow_text(self, column: int) -> Any:
        """The column as Arrow holds it, if it is Arrow's and plain text. Otherwise None."""


class ArrayTable:
    """A matrix that a backend can read or, for text among the numbers, a host array of objects."""

    def __init__(self, array: Matrix, names: tuple[str, ...] | None = None) -> None:
        self.array, self.names, self.shape = array, names, array.shape
        self._levels: dict[int, Levels] = {}

    @property
    def is_numeric(self) -> bool:
        return self.array.dtype.kind in "biuf"

    def select(self, columns: list[int]) -> "ArrayTable":
        return ArrayTable(self.array[:, columns], _chosen(self.names, columns))

    def numbers(self, column: int) -> Numbers | None:
        if self.is_numeric:
            return array_numbers(self._values(column))
        found = array_levels(self._values(column))
        if (numbers := found.as_numbers()) is None:
            self._levels[column] = found
        return numbers

    def levels(self, column: int) -> Levels:
        if column not in self._levels:
            self._levels[column] = array_levels(self._values(column))
        return self._levels[column]

    def is_categorical(self, column: int) -> bool:
        return False

    def orders(self, column: int) -> set[Order]:
        return set()

    def arrow_text(self, column: int) -> Any:
        return None

    def _values(self, column: int) -> NDArray[Any]:
        return to_host(self.array[:, column])


class SparseTable(ArrayTable):
    """Only the columns that are asked for are made dense."""

    def _values(self, column: int) -> NDArray[Any]:
        return self.array[:, [column]].toarray()[:, 0]


class FrameTable:
    def __init__(self, columns: list[nw.Series[Any]], names: tuple[str, ...] | None) -> None:
        self._columns, self.names = columns, names
        self.shape = (len(columns[0]) if columns else 0, len(columns))
        self._levels: dict[int, Levels] = {}

    def select(self, columns: list[int]) -> "FrameTable":
        return FrameTable([self._columns[at] for at in columns], _chosen(self.names, columns))

    def numbers(self, column: int) -> Numbers | None:
        series = self._columns[column]
        if _holds_plain_numbers(series):
            return array_numbers(series.to_native().to_numpy())
        dtype = series.dtype
        if dtype in (nw.Boolean, nw.Decimal, nw.Int128, nw.UInt128):
            series = series.cast(nw.Float32 if dtype == nw.Boolean else nw.Float64)
        elif isinstance(dtype, nw.Datetime):
            if dtype.time_zone:
                series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        elif not (dtype.is_numeric() or dtype == nw.Date or dtype == nw.Duration):
            return self.levels(column).as_numbers()
        values = series.to_numpy()
        if values.dtype.kind not in "biufmM":
            return self.levels(column).as_numbers()
        numbers = array_numbers(values)._replace(is_whole=dtype.is_integer())
        is_zoned = numbers.kind == "datetime" and getattr(dtype, "time_zone", None)
        return numbers._replace(kind="zoned datetime") if is_zoned else numbers

    def levels(self, column: int) -> Levels:
        if column not in self._levels:
            series = self._columns[column]
            try:
                self._levels[column] = _factorised(series)
            except TypeError as error:
                raise ValueError(
                    f"Column {series.name!r} holds values that are neither numbers, times nor "
                    f"categories: {error}"
                ) from None
        return self._levels[column]

    def is_categorical(self, column: int) -> bool:
        series = self._columns[column]
        return not _holds_plain_numbers(series) and series.dtype in (nw.Categorical, nw.Enum)

    def orders(self, column: int) -> set[Order]:
        declared = _ordered_values(self._columns[column]) if self.is_categorical(column) else []
        return {tuple(v for v in map(as_level, values) if v is not None) for values in declared}

    def arrow_text(self, column: int) -> Any:
        series = self._columns[column]
        if not series.implementation.is_pyarrow() or _holds_plain_numbers(series):
            return None
        return series.to_native() if series.dtype == nw.String else None


def arrow_numbers(values: Any) -> Numbers | None:
    """From an Arrow column of numbers or times."""
    return FrameTable([nw.from_native(values, series_only=True)], None).numbers(0)


def frame_table(X: Any) -> Table | None:
    """None unless X is a data frame."""
    if nw.dependencies.is_polars_lazyframe(X):
        raise TypeError("X is a lazy frame. Pass X.collect().")
    if (arrow := nw.dependencies.get_pyarrow()) and isinstance(X, arrow.RecordBatch):
        X = arrow.table(X)
    if not nw.dependencies.is_into_dataframe(X):
        return None
    frame = nw.from_native(X, eager_only=True)
    are_text = {isinstance(name, str) for name in frame.columns}
    if len(are_text) > 1:
        raise TypeError(
            "Only some of X's column names are text. Make them all text, as with "
            "X.columns = X.columns.astype(str)."
        )
    names = tuple(map(str, frame.columns)) if True in are_text else None
    if frame.implementation.is_pandas():
        dtypes = set(frame.to_native().dtypes)
        if len(dtypes) == 1 and dtypes <= UNCOPIED_DTYPES:
            return ArrayTable(frame.to_native().to_numpy(), names)
    return FrameTable(list(frame.iter_columns()), names)


def text_levels(y: Any) -> Levels | None:
    """None unless y is a frame's column of text, with none missing."""
    series = nw.from_native(y, pass_through=True, series_only=True)
    if not isinstance(series, nw.Series) or series.dtype not in TEXT_DTYPES:
        return None
    with suppress(TypeError):
        found = _factorised(series)
        if set(map(type, found.distinct)) == {str} and (found.codes >= 0).all():
            return found
    return None


def _holds_plain_numbers(series: nw.Series[Any]) -> bool:
    """As most of pandas' and Arrow's columns do. Asking narwhals for the dtype takes far longer."""
    if series.implementation.is_pyarrow():
        return series.to_native().type in ("float32", "float64")
    dtype = series.to_native().dtype if series.implementation.is_pandas() else None
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _factorised(series: nw.Series[Any]) -> Levels:
    """narwhals has no call for this, so each library gets its own."""
    native = series.to_native()
    if series.dtype.is_nested() or getattr(getattr(native, "dtype", None), "kind", None) == "c":
        raise TypeError(f"its dtype is {series.dtype}")
    if series.implementation.is_pandas_like():
        codes, distinct = series.to_pandas().factorize()
        return Levels(codes.astype(np.int32), distinct.tolist())
    if series.implementation.is_pyarrow():
        if series.dtype == nw.Categorical:
            native = _mergeable(native)
        # This also merges the dictionaries of the chunks.
        encoded = native.dictionary_encode().combine_chunks()
        codes = encoded.indices.cast("int32").fill_null(-1)
        return Levels(codes.to_numpy(), encoded.dictionary.to_pylist())
    if series.dtype in (nw.Object, nw.Unknown):
        return array_levels(np.fromiter(native, object, len(native)))
    distinct = native.drop_nulls().unique()
    if not len(distinct):
        return Levels(np.full(len(native), -1), [])
    codes = native.replace_strict(distinct, np.arange(len(distinct), dtype=np.int32), default=-1)
    return Levels(codes.to_numpy(), distinct.to_list())


def _mergeable(column: Any) -> Any:
    """Arrow can't merge dictionaries that hold a null, or that together outgrow their indices."""
    values = column.type.value_type
    if any(chunk.dictionary.null_count for chunk in column.chunks):  # as for a file with no values
        return column.cast(values)
    return column.cast(nw.dependencies.get_pyarrow().dictionary("int32", values))


def _ordered_values(series: nw.Series[Any]) -> list[Sequence[Any]]:
    """The values that a categorical column's dtype puts in order, whether or not a row has them."""
    if isinstance(series.dtype, nw.Enum):  # as narwhals also calls pandas' ordered categoricals
        return [series.dtype.categories]
    native = series.to_native()
    if series.implementation.is_pandas() and hasattr(native.dtype, "pyarrow_dtype"):
        native = native.array.__arrow_array__()
    elif not series.implementation.is_pyarrow():
        return []
    dictionaries = (chunk.dictionary for chunk in native.chunks if native.type.ordered)
    # Chunks mostly repeat one dictionary, which may be long.
    return [dictionary.to_pylist() for dictionary, _ in groupby(dictionaries)]


def _chosen(names: tuple[str, ...] | None, columns: list[int]) -> tuple[str, ...] | None:
    return names and tuple(names[column] for column in columns)
