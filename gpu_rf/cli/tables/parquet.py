"""Parquet, through the library's `ParquetTable`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpu_rf.data.parquet import ParquetTable

Cleaner = Callable[[pa.Table, NDArray[np.int64]], pa.Table]


class ParquetFiles(ParquetTable):
    def __init__(self, data: str, parts_by_text: bool) -> None:
        self._parts_by_text = parts_by_text
        try:
            super().__init__(data)
        except pa.ArrowInvalid as error:
            raise ValueError(f"{data} can't be read as Parquet: {error}") from None
        self.columns: list[str] = self._dataset.schema.names
        self.unnamed = sorted(set(self.columns).difference(self.names))
        self._cleaning: tuple[NDArray[np.int64], Cleaner] | None = None

    def whole(self, columns: Sequence[str]) -> pa.Table:
        return self._dataset.to_table(list(columns))

    def pieces(self, columns: Sequence[str], n_rows: int) -> Iterator[pa.Table]:
        return self.select(columns).frames(n_rows)

    def cleaned(self, columns: Sequence[str], rows: NDArray[np.int64], clean: Cleaner) -> Any:
        """An X of these columns and ascending rows. `clean` gets each piece and its rows."""
        table: ParquetFiles = self.select(columns)
        table._cleaning, table._n_rows = (rows, clean), len(rows)
        return table

    def _row_groups(self) -> Iterator[pa.Table]:
        if self._cleaning is None:
            yield from super()._row_groups()
            return
        (kept, clean), start = self._cleaning, 0
        for group in super()._row_groups():
            first, end = np.searchsorted(kept, [start, start + len(group)])
            rows = kept[first:end]
            yield clean(group if len(rows) == len(group) else group.take(rows - start), rows)
            start += len(group)
