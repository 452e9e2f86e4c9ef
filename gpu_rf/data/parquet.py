"""Parquet files as one table that is read a chunk at a time. It needs the extra `parquet`."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpu_rf.data.parts import FilePath, find_parts


class ParquetTable:
    """An X that stays on disk: `forest.fit(ParquetTable("sales/"), "price")`.

    With it, `y`, `sample_weight` and `sample_group` may name columns, which are then not features.

    Parameters
    ----------
    source : path or list of paths
        A file, a folder, a glob pattern or a list of files. Rows come in the order of the list, or
        else of the paths, with `part.2` before `part.10`. Folders like `year=2024` give columns.
    columns : list of str or None, default=None
        The features. None is every column, except a pandas index.
    """

    _parts_by_text = False  # as for `find_parts`

    def __init__(
        self, source: FilePath | Sequence[FilePath], columns: Sequence[str] | None = None
    ) -> None:
        self._dataset = _open(source, self._parts_by_text)
        self._n_rows = int(self._dataset.count_rows())
        schema = self._dataset.schema
        if columns is None:
            index = (schema.pandas_metadata or {}).get("index_columns", [])
            columns = [name for name in schema.names if name not in index]
        self.names = self._checked(columns)

    @property
    def shape(self) -> tuple[int, int]:
        return self._n_rows, len(self.names)

    def select(self, names: Sequence[str]) -> Self:
        """The same rows, with any of the files' columns."""
        chosen = copy.copy(self)
        chosen.names = self._checked(names)
        return chosen

    def outline(self) -> Any:
        """An Arrow table with these columns and no rows."""
        return self._dataset.schema.empty_table().select(self.names)

    def frames(self, max_rows: int) -> Iterator[Any]:
        """All rows in order, as Arrow tables. One row group is held beside the last of them."""
        return in_pieces(self._row_groups(), max_rows)

    def read(self, names: str | Sequence[str]) -> NDArray[Any]:
        """One whole column as (rows,), or several as (rows, columns)."""
        if isinstance(names, str):
            chunks = self.select([names]).frames(2**20)
            return np.concatenate([_as_array(frame.column(0)) for frame in chunks])
        columns = [self.read(name) for name in names]
        are_alike = len({column.dtype for column in columns}) == 1
        return np.stack(columns, axis=1, dtype=None if are_alike else object)

    def __repr__(self) -> str:
        n_rows, n_columns, n_files = *self.shape, len(self._dataset.files)
        return f"<ParquetTable: {n_rows:,} rows, {n_columns:,} columns, {n_files:,} files>"

    def _row_groups(self) -> Iterator[Any]:
        for file in self._dataset.get_fragments():
            for group in file.split_by_row_group():
                yield group.to_table(self._dataset.schema, columns=list(self.names))

    def _checked(self, names: Sequence[str]) -> tuple[str, ...]:
        known = set(self._dataset.schema.names)
        if missing := [name for name in names if name not in known]:
            raise ValueError(f"The Parquet files have no column {missing[0]!r}.")
        if not names:
            raise ValueError("The Parquet table has 0 feature(s), and a minimum of 1 is required.")
        if len(set(names)) < len(names):
            raise ValueError(f"A column is named twice in {list(names)}.")
        return tuple(names)


def in_pieces(tables: Iterable[Any], max_rows: int) -> Iterator[Any]:
    """The rows of these Arrow tables, `max_rows` at a time."""
    import pyarrow as pa

    pending, n_pending = [], 0
    for table in tables:
        pending.append(table)
        n_pending += len(table)
        del table
        while n_pending >= max_rows:
            rows = pa.concat_tables(pending)
            yield rows.slice(0, max_rows)
            pending, n_pending = [rows.slice(max_rows)], n_pending - max_rows
            del rows
        if not n_pending:
            pending = []
    if n_pending:
        yield pa.concat_tables(pending)


def named_columns(X: Any, *arguments: Any) -> tuple[Any, ...]:
    """X and the arguments. Those that name columns of a `ParquetTable` are moved out of it."""
    if not isinstance(X, ParquetTable):
        return X, *arguments
    taken: set[str] = set()
    values = []
    for argument in arguments:
        names = [argument] if isinstance(argument, str) else argument
        # A list of text with an entry for each row holds labels.
        is_list = isinstance(names, list | tuple) and 0 < len(names) != X.shape[0]
        if isinstance(argument, str) or (is_list and all(isinstance(n, str) for n in names)):
            taken.update(names)
            argument = X.read(argument)
        values.append(argument)
    return X.select([name for name in X.names if name not in taken]), *values


def _open(source: FilePath | Sequence[FilePath], by_text: bool) -> Any:
    if not find_spec("pyarrow"):
        raise ModuleNotFoundError("ParquetTable needs an extra. Run: pip install 'gpu-rf[parquet]'")
    from gpu_rf.data.parquet_dataset import open_dataset

    if not (parts := find_parts(source, by_text)):
        raise FileNotFoundError(f"There is no Parquet file at {source!r}.")
    files = open_dataset(parts)
    if not files.count_rows():
        raise ValueError(f"The Parquet files at {source!r} have no rows.")
    return files


def _as_array(column: Any) -> NDArray[Any]:
    """Rows with the same text share one Python string."""
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_primitive(column.type):
        return column.to_numpy()
    encoded = column.dictionary_encode(null_encoding="encode").combine_chunks()
    return encoded.dictionary.to_numpy(zero_copy_only=False)[encoded.indices.to_numpy()]
