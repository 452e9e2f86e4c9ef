"""Read a CSV's first row, and refuse it as a header unless something shows that it is one."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from gpu_rf.cli.tables.dialect import Dialect, listed, loose
from gpu_rf.cli.tables.lines import LineError, Lines, read_lines
from gpu_rf.cli.tables.quotes import row_ends
from gpu_rf.data.spelling import NO_NUMBER, tidy

# A tie goes to the first, since a comma is the likeliest to be part of a cell.
DELIMITERS = "\t;|,"
HEAD_LINES = 40


class EmptyFileError(ValueError):
    """A file has not even a header."""


class Header(NamedTuple):
    dialect: Dialect  # with its delimiter
    names: list[str]
    above: list[str]  # all lines above the data
    text: str  # as written, or nothing if a row of data may well equal it


def read_header(path: Path, dialect: Dialect, expected: Sequence[str]) -> Header:
    """`expected` are names that the table should have."""
    lines = read_lines(path, dialect.encoding)
    above = list(islice(lines, dialect.skip_rows))
    while (line := next(lines, "")).isspace():
        above.append(line)
    if not line:
        raise EmptyFileError(f"{path} is empty.")
    if "\0" in line:
        raise UnicodeError
    head = [line, *islice(lines, HEAD_LINES)]
    known = _with_delimiter(dialect, head)
    rows = _rows(head, known)
    first, written = list(map(tidy, next(rows))), head[: rows.line_num]
    if len(written) > 1:
        row_ends(Lines("".join([*written, "\n"]).encode(), len(above) + 1), known, len(first), True)
    wanted, reads = set(map(loose, expected)), f"line {len(above) + 1} reads {listed(first)}"

    if not dialect.header:
        names = [f"column{number}" for number in range(1, len(first) + 1)]
        if absent := [name for name in expected if loose(name) not in names]:
            raise LineError(
                f"has no column {listed(absent, 3)}. With --no-header they are column1 to "
                f"{names[-1]}, since {reads}. If that is no data, see --skip-rows and --delimiter."
            )
        return Header(known, names, above, "")
    if not wanted and not _are_names(first, list(rows)):
        spaces = " --delimiter ' '" if len(first) == 1 and " " in first[0] else ""
        raise LineError(
            f"may have no header: {reads}. If that is data, pass --no-header{spaces}. If it is "
            f"names, pass --skip-rows {len(above) + 1} --no-header{spaces}."
        )
    if wanted and wanted.isdisjoint(map(loose, first)):
        for n, line in enumerate(head, len(above)):
            if wanted & set(map(loose, next(_rows([line], _with_delimiter(dialect, [line]))))):
                raise LineError(f"seems to have its header on line {n + 1}. Pass --skip-rows {n}.")
        raise LineError(
            f"has no column {listed(expected, 3)}: {reads}. If that is no header, see "
            "--skip-rows, --no-header and --delimiter."
        )
    if repeated := [name for name, n in Counter(first).items() if name and n > 1]:
        raise LineError(f"has several columns named {listed(repeated)}. Rename them.")
    text = "" if all(map(_is_value, first[1:])) else "".join(written).rstrip("\r\n")
    return Header(known, first, above + written, text)


def _with_delimiter(dialect: Dialect, head: Sequence[str]) -> Dialect:
    """The one that splits the first row, and most of the next rows into as many cells."""

    def merit(choice: Dialect) -> tuple[int, int]:
        widths = map(len, _rows(head, choice))
        first = next(widths)
        return (1 + list(widths).count(first), first) if first > 1 else (0, choice.delimiter == ",")

    return max((replace(dialect, delimiter=d) for d in dialect.delimiter or DELIMITERS), key=merit)


def _is_value(cell: str) -> bool:
    """Whether a cell is made of numbers or marks a missing one, as no name is likely to."""
    return cell in NO_NUMBER or not re.search(r"[^\W\d_]", re.sub(r"(?i)\de|\binf\b", "", cell))


def _are_names(first: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a row is all words, none of them repeated below, and stands over some number."""
    pairs = [(n, tidy(cell)) for row in below for n, cell in zip(first, row, strict=False) if n]
    if any(map(_is_value, filter(None, first))) or any(name == cell for name, cell in pairs):
        return False
    return not pairs or any(cell and _is_value(cell) for _, cell in pairs)


def _rows(head: Sequence[str], dialect: Dialect) -> Any:
    csv.field_size_limit(2**31 - 1)
    return csv.reader(
        head,
        delimiter=dialect.separator.decode(),
        quoting=csv.QUOTE_NONE if dialect.quotes == "none" else csv.QUOTE_MINIMAL,
        escapechar="\\" if dialect.quotes == "backslash" else None,
        skipinitialspace=dialect.delimiter != " ",
    )
