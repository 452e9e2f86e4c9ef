"""A folder or glob of CSV files, as one table."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

import pyarrow as pa

from gpu_rf.cli.tables.delimited import DelimitedFile, EmptyFileError
from gpu_rf.cli.tables.dialect import Dialect, find_columns, loose
from gpu_rf.data.parts import Part


class DelimitedParts:
    """CSV files that all have the same columns, in any order."""

    def __init__(self, parts: Sequence[Part], dialect: Dialect, expected: Sequence[str]) -> None:
        keys = list(dict.fromkeys(key for part in parts for key in part.keys))
        expected = [name for name in expected if loose(name) not in map(loose, keys)]
        # Each file, its names for the first one's columns, and the values from its folders.
        self._files: list[tuple[DelimitedFile, dict[str, str], Part]] = []
        for part in parts:
            with suppress(EmptyFileError):
                file = DelimitedFile(part.path, dialect, expected, is_part=True)
                first, _, first_part = self._files[0] if self._files else (file, {}, part)
                find_columns(file.columns, first.columns, f"Unlike {part.path}, {first_part.path}")
                names = find_columns(first.columns, file.columns, part.path)
                self._files.append((file, dict(zip(first.columns, names, strict=True)), part))
                expected = [name for name in first.columns if name not in first.unnamed]
        if not self._files:
            raise ValueError(f"{parts[0].path} is empty, and so is every other part.")
        self.columns, self.unnamed = list(dict.fromkeys([*first.columns, *keys])), first.unnamed

    def whole(self, columns: Sequence[str]) -> pa.Table:
        return pa.concat_tables(self._tables(columns, lambda file: [file.whole(file.columns)]))

    def pieces(self, columns: Sequence[str], n_rows: int) -> Iterator[pa.Table]:
        return self._tables(columns, lambda file: file.pieces(file.columns, n_rows))

    def _tables(
        self, columns: Sequence[str], read: Callable[[DelimitedFile], Iterable[pa.Table]]
    ) -> Iterator[pa.Table]:
        for file, names, part in self._files:
            for table in read(file):
                cells = [
                    table[names[name]]
                    if name in names
                    else pa.repeat(pa.scalar(part.keys.get(name) or None, pa.string()), len(table))
                    for name in columns
                ]
                yield pa.table(cells, names=list(columns))
