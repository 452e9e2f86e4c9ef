"""CSV and TSV, parsed by pyarrow. Every cell is read as text, so that no guess can change it."""

import re
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from gpu_rf.cli.tables import totals
from gpu_rf.cli.tables.blocks import Block, is_blank, read_blocks
from gpu_rf.cli.tables.dialect import Dialect
from gpu_rf.cli.tables.header import read_header
from gpu_rf.cli.tables.lines import LineError, encoding_fault

# One thread cuts the blocks, and can keep about this many busy.
MOST_THREADS = 8


class DelimitedFile:
    def __init__(self, path: Path, dialect: Dialect, expected: Sequence[str]) -> None:
        self._path, self._dialect = path, dialect
        with self._explaining():
            self._dialect, names, self._above, self._header = read_header(path, dialect, expected)
        self.columns = [name or f"column{i}" for i, name in enumerate(names, 1)]
        self.unnamed = [self.columns[i] for i, name in enumerate(names) if not name]
        self._schema = pa.schema(dict.fromkeys(self.columns, pa.string()))

    def tables(self, is_part: bool) -> Iterator[pa.Table]:
        """All rows, in at least one table. A lone file's closing rows of empty cells are none."""
        dialect, recent = self._dialect, pa.Table.from_batches([], self._schema)
        yield recent
        with self._explaining():
            for block, table in self._parsed_blocks():
                recent = pa.concat_tables([recent, table])[-totals.WINDOW :]
                if dialect.footer and block.last_rows and totals.ends_in_totals(recent, dialect):
                    raise LineError(
                        f"seems to end with a row of totals, {block.place(block.last_rows[-1])}. "
                        f"Pass --skip-footer {dialect.skip_footer + 1}, or --no-footer if it is "
                        "data."
                    )
                if is_part or not (dialect.footer and block.is_empty):
                    yield table
                elif len(table):
                    warnings.warn(
                        f"Leaving out {len(table):,} row(s) of empty cells at the end of "
                        f"{self._path}. If they are data, pass --no-footer.",
                        stacklevel=1,
                    )

    def _parsed_blocks(self) -> Iterator[tuple[Block, pa.Table]]:
        blocks = read_blocks(self._path, self._dialect, self._above, len(self.columns))
        pending: deque[Future[tuple[Block, pa.Table]]] = deque()
        with ThreadPoolExecutor(n_threads := min(pa.cpu_count(), MOST_THREADS)) as pool:
            for block in filter(lambda block: block.text, blocks):
                pending.append(pool.submit(self._parse, block))
                if len(pending) > n_threads:
                    yield pending.popleft().result()
            yield from map(Future.result, pending)

    def _parse(self, block: Block) -> tuple[Block, pa.Table]:
        dialect, misfits = self._dialect, []

        def on_misfit(row: Any) -> str:
            if not is_blank(row.text.encode(), dialect):
                misfits.append(row)
            return "error" if misfits else "skip"

        if not block.text.isascii():
            block.text.decode()  # pyarrow's own check comes too late for `on_misfit`.
        if self._header and (at := _find_row(block, self._header)) is not None:
            raise LineError(
                f"repeats its header {block.place(at)}. Delete that line, or give the folder of "
                "the files that were joined."
            )
        read = pyarrow.csv.ReadOptions(
            column_names=self.columns, block_size=len(block.text), use_threads=False
        )
        parse = pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=dialect.quotes != "none" and '"',
            escape_char=dialect.quotes == "backslash" and "\\",
            # In a single column, an empty line is a missing value.
            ignore_empty_lines=len(self.columns) > 1,
            invalid_row_handler=on_misfit,
        )
        convert = pyarrow.csv.ConvertOptions(
            column_types=self._schema, null_values=[""], strings_can_be_null=True, check_utf8=False
        )
        try:
            return block, pyarrow.csv.read_csv(pa.py_buffer(block.text), read, parse, convert)
        except pa.ArrowInvalid as error:
            raise self._misfit(block, misfits[0]) if misfits else error from None

    def _misfit(self, block: Block, row: Any) -> LineError:
        at, cure = _find_row(block, row.text) or 0, ""
        if block.number(at) == len(self._above) + 1:
            cure = " If the table starts lower or splits otherwise, see --skip-rows, --delimiter."
        elif at in block.last_rows:
            n_rows = self._dialect.skip_footer + len(block.last_rows) - block.last_rows.index(at)
            cure = f" If the data ends above it, pass --skip-footer {n_rows}."
        return LineError(
            f"has {row.expected_columns} columns, split at {self._dialect.delimiter!r}, but this "
            f"row has {row.actual_columns}, {block.place(at)}. Mend that line.{cure}"
        )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except LineError as error:
            raise ValueError(f"{self._path} {error}") from None
        except UnicodeError:
            fault = encoding_fault(self._path, self._dialect.encoding)
            raise ValueError(f"{self._path} {fault}") from None
        except (pa.ArrowInvalid, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise ValueError(f"{self._path} can't be read as a table: {error}") from None


def _find_row(block: Block, row: str) -> int | None:
    """Its offset. Where files were joined, a byte-order mark may come before it."""
    if row.encode() not in block.text:  # This is far quicker than the search.
        return None
    found = re.search(f"(?<![^\r\n])(\ufeff)?{re.escape(row)}[\r\n]".encode(), block.text)
    return found.start() if found else None
