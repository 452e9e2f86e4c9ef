"""A `ParquetTable` through a `Schema`: learning one from it, and reading it as a `RowSource`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpu_rf import row_sources
from gpu_rf.data.parquet import ParquetTable
from gpu_rf.data.schema import Schema
from gpu_rf.data.summary import Reading, TableSummary, merge, summarise
from gpu_rf.data.tables import Table, frame_table

# Each chunk costs some Python calls for each column, so wide tables get no fewer rows than this.
FEWEST_ROWS = 4096

# Makes the matrix of a chunk, given the number of rows up to its end.
ChunkReader = Callable[[int, Table], Any]


class ParquetRows:
    """A table with the schema's columns, as a `RowSource`. By default `dtype` holds every value."""

    def __init__(
        self,
        table: ParquetTable,
        schema: Schema,
        dtype: DTypeLike | None = None,
        read: ChunkReader | None = None,
    ) -> None:
        self._table, self._schema, self._read = table, schema, read
        self.shape, self.dtype = table.shape, np.dtype(dtype or self._whole_dtype())

    def chunks(self, max_rows: int) -> Iterator[NDArray[Any]]:
        end = 0
        for table in _tables(self._table, max_rows):
            end += table.shape[0]
            matrix = self._read(end, table) if self._read else self._schema.matrix(table)
            yield matrix.astype(self.dtype, copy=False)
            del matrix

    def _whole_dtype(self) -> str:
        """The dtype that holds every value. A warm start may bring some the schema has not seen."""
        schema, table = self._schema, self._table
        unsure = [
            column
            for column, field in enumerate(table.outline().schema)
            if schema.kind(column) not in ("category", "empty")
            and field.type not in ("float32", "bool")
        ]
        if schema.dtype == "float64" or not unsure:
            return schema.dtype
        chosen, narrow = table.select([table.names[c] for c in unsure]), schema.select(unsure)
        matrices = map(narrow.matrix, _tables(chosen, _chunk_rows(chosen)))
        return "float64" if any(matrix.dtype == np.float64 for matrix in matrices) else "float32"


def summarise_parquet(
    table: ParquetTable, reading: Reading | None = None, counted: NDArray[np.bool_] | None = None
) -> TableSummary:
    n_rows = _chunk_rows(table)
    starts = range(0, table.shape[0], n_rows)
    return merge(
        summarise(part, reading, None if counted is None else counted[at : at + n_rows])
        for at, part in zip(starts, _tables(table, n_rows), strict=True)
    )


def _chunk_rows(table: ParquetTable) -> int:
    return max(FEWEST_ROWS, row_sources.CHUNK_BYTES // (8 * table.shape[1]))


def _tables(table: ParquetTable, max_rows: int) -> Iterator[Table]:
    return filter(None, map(frame_table, table.frames(max_rows)))
