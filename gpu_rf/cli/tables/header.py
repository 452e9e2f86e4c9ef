"""Read a CSV's first row, and refuse it as a header unless something shows that it is one."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow.csv

from gpu_rf.cli.tables.dialect import Dialect, listed, loose
from gpu_rf.cli.tables.lines import split
from gpu_rf.data.spelling import tidy

# A tie goes to the first, since a comma is the likeliest to be part of a cell.
DELIMITERS = "\t;|,"
MARKERS = frozenset(pyarrow.csv.ConvertOptions().null_values)


def delimiter_of(head: Sequence[str], dialect: Dialect) -> str:
    """The delimiter that splits the first row, and most of the next rows into as many cells."""

    def merit(delimiter: str) -> tuple[int, int]:
        widths = map(len, _rows(head, replace(dialect, delimiter=delimiter)))
        first = next(widths)
        return (1 + list(widths).count(first), first) if first > 1 else (0, delimiter == ",")

    return dialect.delimiter or max(DELIMITERS, key=merit)


def check_header(
    path: Path, n_above: int, head: Sequence[str], dialect: Dialect, expected: Sequence[str]
) -> list[str]:
    """Return the columns' names. `head` are the lines below the first `n_above`."""
    rows = _rows(head, replace(dialect, delimiter=delimiter_of(head, dialect)))
    first = list(map(tidy, next(rows)))
    wanted, reads = set(map(loose, expected)), f"line {n_above + 1} reads {listed(first)}"
    if not dialect.header:
        names = [f"column{number}" for number in range(1, len(first) + 1)]
        if absent := [name for name in expected if loose(name) not in names]:
            raise ValueError(
                f"{path} has no column {listed(absent, 3)}. With --no-header they are column1 to "
                f"{names[-1]}, since {reads}. If that is no data, see --skip-rows and --delimiter."
            )
        return names
    if wanted.intersection(map(loose, first)) or (not wanted and _are_names(first, rows)):
        return first
    if not wanted:
        spaces = " --delimiter ' '" if len(first) == 1 and " " in first[0] else ""
        raise ValueError(
            f"{path} may have no header: {reads}. If that is data, pass --no-header{spaces}. If it "
            f"is names, pass --skip-rows {n_above + 1} --no-header{spaces}."
        )
    for number, line in enumerate(head, n_above):
        cells = next(_rows([line], replace(dialect, delimiter=delimiter_of([line], dialect))))
        if wanted.intersection(map(loose, cells)):
            raise ValueError(
                f"{path} does not begin with its header. That seems to be on line {number + 1}: "
                f"pass --skip-rows {number}."
            )
    raise ValueError(
        f"{path} has no column {listed(expected, 3)}: {reads}. If that is no header, see "
        "--skip-rows, --no-header and --delimiter."
    )


def is_value(cell: str) -> bool:
    """Whether a cell is made of numbers or marks a missing one, as no name is likely to."""
    return cell in MARKERS or not re.search(r"[^\W\d_]", re.sub(r"(?i)\de|\binf\b", "", cell))


def _are_names(first: Sequence[str], below: Iterable[Sequence[str]]) -> bool:
    """Whether a row is all words, none of them repeated below, and stands over some number."""
    pairs = [(n, tidy(cell)) for row in below for n, cell in zip(first, row, strict=False) if n]
    if any(map(is_value, filter(None, first))) or any(name == cell for name, cell in pairs):
        return False
    return not pairs or any(cell and is_value(cell) for _, cell in pairs)


def _rows(head: Sequence[str], dialect: Dialect) -> Iterator[list[str]]:
    return split(head, dialect, skipinitialspace=dialect.delimiter != " ")
