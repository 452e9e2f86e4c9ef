"""One CSV file, or a folder or glob of them, as one table."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import pyarrow as pa

from gpu_rf.cli.tables.delimited import DelimitedFile
from gpu_rf.cli.tables.dialect import Dialect, find_columns, loose
from gpu_rf.cli.tables.header import EmptyFileError
from gpu_rf.data.parquet import in_pieces
from gpu_rf.data.parts import Part


class DelimitedParts:
    """CSV files that all have the same columns, in any order."""

    def __init__(
        self, parts: Sequence[Part], dialect: Dialect, expected: Sequence[str], is_lone: bool
    ) -> None:
        self._is_lone = is_lone
        self._keys = keys = list(dict.fromkeys(key for part in parts for key in part.keys))
        expected = [name for name in expected if loose(name) not in map(loose, keys)]
        # Each file, its names for the first one's columns, and the values from its folders.
        self._files: list[tuple[DelimitedFile, dict[str, str], Part]] = []
        for part in parts:
            with suppress(EmptyFileError):
                file = DelimitedFile(part.path, dialect, expected)
                first, _, first_part = self._files[0] if self._files else (file, {}, part)
                find_columns(file.columns, first.columns, f"Unlike {part.path}, {first_part.path}")
                names = find_columns(first.columns, file.columns, part.path)
                self._files.append((file, dict(zip(first.columns, names, strict=True)), part))
                expected = [name for name in first.columns if name not in first.unnamed]
        if not self._files:
            others = "" if is_lone else ", and so is every other part"
            raise ValueError(f"{parts[0].path} is empty{others}.")
        self.columns, self.unnamed = list(dict.fromkeys([*first.columns, *keys])), first.unnamed

    def whole(self, columns: Sequence[str]) -> pa.Table:
        return pa.concat_tables(self._tables(columns))

    def pieces(self, columns: Sequence[str], n_rows: int) -> Iterator[pa.Table]:
        return in_pieces(self._tables(columns), n_rows)

    def _tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        for file, names, part in self._files:
            for table in file.tables(is_part=not self._is_lone):
                for key in set(self._keys).difference(names):
                    value = pa.scalar(part.keys.get(key) or None, pa.string())
                    table = table.append_column(key, pa.repeat(value, len(table)))
                yield table.select([names.get(n, n) for n in columns]).rename_columns(columns)
