"""A CSV's rows with their line numbers, which pyarrow does not give. They explain its faults."""

import codecs
import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from gpu_rf.cli.tables.dialect import Dialect

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
# Rows of another width are called a footer only this close to the end.
LONGEST_FOOTER = 20


class LineError(ValueError):
    """A line is no row of the table. The message reads on from the file's name."""


class Row(NamedTuple):
    line: int  # the first, counted from 1
    cells: list[str]
    text: list[str]  # its lines


def open_bytes(path: Path) -> pa.NativeFile:
    return pa.input_stream(pa.OSFile(str(path)), COMPRESSIONS.get(path.suffix.lower()))


def read_lines(path: Path, encoding: str, errors: str = "strict") -> Iterator[str]:
    encoding = "utf-8-sig" if encoding == "utf-8" else encoding
    with io.TextIOWrapper(open_bytes(path), encoding, errors, newline="") as text:
        yield from text


def split(lines: Iterable[str], dialect: Dialect, **options: bool) -> Iterator[list[str]]:
    csv.field_size_limit(2**31 - 1)
    return csv.reader(
        lines,
        delimiter=dialect.delimiter or ",",
        quoting=csv.QUOTE_NONE if dialect.quotes == "none" else csv.QUOTE_MINIMAL,
        escapechar="\\" if dialect.quotes == "backslash" else None,
        **options,  # type: ignore[arg-type]
    )


def read_rows(path: Path, dialect: Dialect, n_above: int) -> Iterator[Row]:
    """The rows below the first `n_above` lines."""
    text: list[str] = []

    def noted() -> Iterator[str]:
        for line in islice(read_lines(path, dialect.encoding), n_above, None):
            text.append(line)
            yield line

    for cells in split(noted(), dialect):
        yield Row(n_above + 1, cells, text)
        n_above, text = n_above + len(text), []


def count_rows(rows: Iterable[Row], width: int, header: Sequence[str], dialect: Dialect) -> int:
    """Count the rows above the footer. Raise `LineError` at a line that is no row of the table."""
    n_rows = n_used = 0
    misfit, n_before = None, 0
    for row in rows:
        if len(row.text) > 1 or '"' in row.text[0]:
            check_quotes(row, width, dialect)
        if (len(row.cells) or 1) != width:
            if not "".join(row.cells).strip():
                continue
            if not misfit:
                misfit, n_before = row, n_rows
        # A byte-order mark may come with it.
        elif header and row.cells[1:] == header[1:] and row.cells[0].strip('\ufeff"') == header[0]:
            raise LineError(
                f"repeats its header on line {row.line:,}. Delete that line, or give the folder of "
                "the files that were joined."
            )
        n_rows += 1
        n_used = n_rows if any(row.cells) else n_used
        if misfit and n_used - n_before > dialect.skip_footer + LONGEST_FOOTER:
            break
    if misfit and (n_below := n_used - n_before) > dialect.skip_footer:
        cure = "Mend that line."
        if not n_before:
            cure += " If the table starts lower or splits otherwise, see --skip-rows, --delimiter."
        elif n_below <= dialect.skip_footer + LONGEST_FOOTER:
            cure += f" If the data ends above it, pass --skip-footer {n_below}."
        raise LineError(
            f"has {width} columns, split at {dialect.delimiter!r}, but on line {misfit.line:,} "
            f"this row has {len(misfit.cells)}: {misfit.text[0].rstrip()[:200]!r}. {cure}"
        )
    return max(n_used - dialect.skip_footer, 0) if dialect.skip_footer else n_rows


def encoding_fault(path: Path, encoding: str) -> str:
    """Say where a file stops being text in this encoding, and what to try."""
    with open_bytes(path) as stream:
        start = stream.read(4096)
    # The mark of UTF-32 begins as that of UTF-16 does.
    for name in "utf-32", "utf-16":
        if start.startswith(tuple("\ufeff".encode(f"{name}-{end}") for end in ("le", "be"))):
            if name != encoding:
                return f"is not {encoding} text, by the mark on line 1. Pass --encoding {name}."
            return f"is damaged {name} text."
    if b"\0" in start or codecs.lookup(encoding).name in ("utf-16", "utf-32"):
        return (
            f"is not {encoding} text. If it is compressed, end its name in one of "
            f"{', '.join(COMPRESSIONS)}. Otherwise name its encoding, as in --encoding utf-16-le."
        )
    lines = enumerate(read_lines(path, encoding, "replace"), 1)
    line = next((number for number, text in lines if "\ufffd" in text), 1)
    other = "cp1252" if encoding == "utf-8" else "utf-8"
    return f"is not {encoding} text on line {line:,}. Name its encoding, as in --encoding {other}."


def check_quotes(row: Row, width: int, dialect: Dialect) -> None:
    """Refuse a stray quote, which takes the rows below it into one cell."""
    is_escaped = not dialect.quotes and any('\\"' in line for line in row.text)
    if len(row.text) == 1 and not is_escaped and not row.cells[-1].endswith(("\n", "\r")):
        return
    where = f"on line {row.line:,}: {row.text[0].rstrip()[:200]!r}"
    cure = "If quotes are part of the text, pass --quotes none."
    try:
        next(split(row.text, dialect, strict=True))
    except csv.Error:
        if is_escaped:
            cure = 'If \\" stands for a quote, as Spark writes it, pass --quotes backslash.'
        raise LineError(
            f"has a quote that is never closed at a cell's end, {where}. {cure}"
        ) from None
    widths = {line.count(dialect.delimiter or ",") + 1 for line in row.text if line.strip()}
    if len(row.text) > 1 and not dialect.quotes and widths and min(widths) >= width:
        raise LineError(
            f"has a quote that joins {len(row.text):,} lines, each as wide as a row, {where}. "
            f"{cure} If they are one row, pass --quotes doubled."
        )
