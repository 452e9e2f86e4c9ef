"""CSV and TSV, parsed by pyarrow. Every cell is read as text, so that no guess can change it."""

import csv
import mmap
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpu_rf.cli.tables import lines, totals
from gpu_rf.cli.tables.dialect import Dialect, listed
from gpu_rf.cli.tables.header import check_header, delimiter_of, is_value

HEAD_LINES = 40
# The reader takes this much at a time, and a row must fit.
BLOCK_BYTES = 2**22


class EmptyFileError(ValueError):
    """A file has not even a header."""


class DelimitedFile:
    """One CSV. With `is_part`, rows of empty cells at its end are data, since more may follow."""

    def __init__(
        self, path: Path, dialect: Dialect, expected: Sequence[str], is_part: bool = False
    ) -> None:
        self._path, self._dialect, self._is_part = path, dialect, is_part
        self._n_misfits = 0
        with self._explaining():
            text = enumerate(lines.read_lines(path, dialect.encoding))
            top = next(((n, line) for n, line in text if self._may_start(n, line)), None)
            if top is None:
                raise EmptyFileError(f"{path} is empty.")
            above, head = top[0], [top[1], *(line for _, line in islice(text, HEAD_LINES))]
            if "\0" in head[0]:
                raise UnicodeError
            self._dialect = replace(dialect, delimiter=delimiter_of(head, dialect))
            first = next(lines.read_rows(path, self._dialect, above))
            lines.check_quotes(first, len(first.cells), self._dialect)
        self._n_above = above + len(first.text) * dialect.header
        self._block_bytes = max(BLOCK_BYTES, 16 * max(map(len, head)))
        names = check_header(path, above, head, dialect, expected)
        if repeated := [name for name, n in Counter(names).items() if name and n > 1]:
            raise ValueError(f"{path} has several columns named {listed(repeated)}. Rename them.")
        # A row may well equal a header of numbers, or one of a single word.
        is_unique = dialect.header and not all(map(is_value, names[1:]))
        self._header = first.cells if is_unique else []
        self.columns = [name or f"column{i}" for i, name in enumerate(names, 1)]
        self.unnamed = [self.columns[i] for i, name in enumerate(names) if not name]

    def whole(self, columns: Sequence[str]) -> pa.Table:
        return pa.concat_tables(self._read(None)).select(columns)

    def pieces(self, columns: Sequence[str], n_rows: int) -> Iterator[pa.Table]:
        for table in self._read(n_rows):
            chosen = table.select(columns)
            yield from (chosen[at : at + n_rows] for at in range(0, len(table), n_rows))

    def _may_start(self, number: int, line: str) -> bool:
        return number >= self._dialect.skip_rows and bool(line.strip())

    def _read(self, n_rows: int | None) -> Iterator[pa.Table]:
        """Yield the rows above the footer, about `n_rows` at a time, and at least one table."""
        dialect, n_given, self._n_misfits = self._dialect, 0, 0
        held = pa.Table.from_batches([], pa.schema(dict.fromkeys(self.columns, pa.string())))
        with self._explaining():
            for table in self._parse(n_rows):
                # The last rows wait until it is known that they are no footer.
                held = pa.concat_tables([held, table])
                n_ready = _n_rows_in_use(held) - dialect.skip_footer - totals.WINDOW - 1
                if n_rows and n_ready > 0:
                    yield held[:n_ready]
                    held, n_given = held[n_ready:], n_given + n_ready
            if self._n_misfits:
                held = held[: max(self._n_rows - n_given, 0)]
            elif dialect.skip_footer:
                held = held[: max(_n_rows_in_use(held) - dialect.skip_footer, 0)]
        yield self._checked_end(held, n_given)

    def _checked_end(self, held: pa.Table, n_given: int) -> pa.Table:
        """The last rows, less a spreadsheet's empty ones. A row of totals is refused."""
        dialect, n_used = self._dialect, _n_rows_in_use(held)
        last = held[max(n_used - totals.WINDOW - 1, 0) : n_used]
        if dialect.footer and totals.ends_in_totals(last, len(last) == n_given + n_used, dialect):
            raise self._totals_fault(n_given + n_used)
        if n_used < len(held) and dialect.footer and not self._is_part:
            warnings.warn(
                f"Leaving out {len(held) - n_used:,} row(s) of empty cells at the end of "
                f"{self._path}. If they are data, pass --no-footer.",
                stacklevel=1,
            )
            return held[:n_used]
        return held

    def _parse(self, n_rows: int | None) -> Iterator[pa.Table]:
        has_quotes = self._dialect.quotes != "none" and (bool(n_rows) or self._may_have_quotes())
        options = self._options(has_quotes)
        # pyarrow refuses a file that ends with its header.
        text = lines.read_lines(self._path, self._dialect.encoding)
        if not any(islice(text, self._n_above, None)):
            return
        with self._finding_line(), lines.open_bytes(self._path) as stream:
            if n_rows:
                tables = _gathered(pyarrow.csv.open_csv(stream, *options), n_rows)
            else:
                tables = iter([pyarrow.csv.read_csv(stream, *options)])
            for table in tables:
                if (
                    self._n_misfits
                    or self._has_header(table)
                    or (has_quotes and _may_be_misquoted(table, self._dialect.delimiter))
                ):
                    _ = self._n_rows
                yield table

    @cached_property
    def _n_rows(self) -> int:
        """Count the rows line by line. It is slow, so it waits until pyarrow's are in doubt."""
        rows = lines.read_rows(self._path, self._dialect, self._n_above)
        return lines.count_rows(rows, len(self.columns), self._header, self._dialect)

    def _may_have_quotes(self) -> bool:
        """Below the header. With none, the reader need not scan for the ends of rows in series."""
        if self._path.suffix.lower() in lines.COMPRESSIONS or self._dialect.encoding != "utf-8":
            return True
        with self._path.open(encoding="latin-1", newline="") as file:
            start = sum(map(len, islice(file, self._n_above)))
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return content.find(b'"', start) >= 0

    def _options(self, has_quotes: bool) -> tuple[Any, ...]:
        read = pyarrow.csv.ReadOptions(
            column_names=self.columns,
            skip_rows=self._n_above,
            encoding=self._dialect.encoding,
            block_size=self._block_bytes,
        )
        parse = pyarrow.csv.ParseOptions(
            delimiter=self._dialect.delimiter,
            quote_char=has_quotes and '"',
            escape_char=self._dialect.quotes == "backslash" and "\\",
            newlines_in_values=has_quotes,
            # In a single column, an empty line is a missing value.
            ignore_empty_lines=len(self.columns) > 1,
            invalid_row_handler=self._on_misfit,
        )
        convert = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(self.columns, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        )
        return read, parse, convert

    def _on_misfit(self, row: Any) -> str:
        """A row of another width may be blank, or part of the footer."""
        if row.text.replace(self._dialect.delimiter, "").strip():
            self._n_misfits += 1
        return "skip" if self._n_misfits <= self._dialect.skip_footer else "error"

    def _has_header(self, table: pa.Table) -> bool:
        pairs = zip(table.columns[1:], self._header[1:], strict=False)
        return bool(self._header) and all(pc.index(c, n).as_py() >= 0 for c, n in pairs if n)

    def _totals_fault(self, n_rows: int) -> ValueError:
        rows = lines.read_rows(self._path, self._dialect, self._n_above)
        width = len(self.columns)
        row = next(islice((r for r in rows if (len(r.cells) or 1) == width), n_rows - 1, None))
        n_skipped = self._dialect.skip_footer
        return ValueError(
            f"{self._path} seems to end with a row of totals, on line {row.line:,}: "
            f"{row.text[0].rstrip()[:200]!r}. Pass --skip-footer {n_skipped + 1}, or --no-footer "
            "if it is data."
        )

    @contextmanager
    def _finding_line(self) -> Iterator[None]:
        """pyarrow's errors name no line, so let the count of the rows fail in their place."""
        try:
            yield
        except pa.ArrowInvalid:
            _ = self._n_rows
            raise

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except lines.LineError as error:
            raise ValueError(f"{self._path} {error}") from None
        except UnicodeError:
            fault = lines.encoding_fault(self._path, self._dialect.encoding)
            raise ValueError(f"{self._path} {fault}") from None
        except (pa.ArrowInvalid, csv.Error, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise ValueError(f"{self._path} can't be read as a table: {error}") from None


def _may_be_misquoted(table: pa.Table, delimiter: str | None) -> bool:
    """Whether a cell has what a misread quote leaves: a line break and a row, or a backslash."""
    for chunk in chain.from_iterable(column.chunks for column in table.columns):
        codes = np.frombuffer(chunk.buffers()[2] or b"", np.uint8)
        # Numbers have no byte as low as a quote or a line break, and need no copy to show it.
        text = codes.tobytes() if codes.min(initial=255) <= ord('"') else b""
        if b"\\" in text and b'"' in text:
            return True
        if b"\n" in text or b"\r" in text:
            is_wide = pc.greater_equal(pc.count_substring(chunk, delimiter), table.num_columns - 1)
            has_rows = pc.any(pc.match_substring_regex(chunk.filter(is_wide), "[\r\n]")).as_py()
            # A quote that opens in the file's last cell takes just the line's end.
            if has_rows or (table.columns[-1][-1].as_py() or "").endswith(("\n", "\r")):
                return True
    return False


def _gathered(batches: Iterable[pa.RecordBatch], n_rows: int) -> Iterator[pa.Table]:
    """A block of a wide file has few rows, and each table costs some calls for every column."""
    pending: list[pa.RecordBatch] = []
    for batch in batches:
        if pending and sum(map(len, pending)) + len(batch) >= n_rows:
            yield pa.Table.from_batches(pending)
            pending = []
        pending.append(batch)
    if pending:
        yield pa.Table.from_batches(pending)


def _n_rows_in_use(table: pa.Table) -> int:
    """All but the rows of bare separators that a spreadsheet leaves at the end."""
    n_rows = len(table)
    if table.num_columns == 1 or not n_rows or any(c[-1].is_valid for c in table.columns):
        return n_rows
    valid = (column.is_valid().to_numpy().nonzero()[0] for column in table.columns)
    return max((int(rows[-1]) + 1 for rows in valid if len(rows)), default=0)
