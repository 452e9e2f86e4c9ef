"""Tell a closing row of totals from data, by its numbers and its shape, in any language."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_rf.cli.tables.dialect import Dialect

# The last row is compared with this many rows above it.
WINDOW = 1000
NEAR_ROWS = 16
# Rounded terms need not add up to their rounded sum.
TOLERANCE = 1e-3
NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def ends_in_totals(table: pa.Table, is_whole: bool, dialect: Dialect) -> bool:
    """`table` has a file's last rows as text, and `is_whole` says that they are all of its rows."""
    if len(table) < 3:
        return False
    above, n_near = table[:-1].columns, min(len(table), NEAR_ROWS)
    near = pa.concat_arrays(
        [chunk for column in table[-n_near:].columns for chunk in column.chunks]
    )
    last = [(cell or "").strip() for cell in near[n_near - 1 :: n_near].to_pylist()]
    filled = [at for at, cell in enumerate(last) if cell]
    has_gap = any(not cell and not rest.null_count for cell, rest in zip(last, above, strict=True))
    has_label = bool(filled) and _is_label(last[filled[0]], above[filled[0]])
    if has_gap and has_label:
        return True

    n_numbers, n_terms = 0, []
    numbers = _numbers(near, dialect).reshape(-1, n_near)
    totals = numbers[:, -1]
    # Of a wide table, only some columns are added up: the first, and those that end high.
    is_high = abs(totals) * (1 + TOLERANCE) >= abs(numbers[:, :-1]).sum(axis=1)
    for at in np.flatnonzero((totals != 0) & (is_high | (np.cumsum(totals != 0) <= 32))):
        total, terms = totals[at], _numbers(above[at], dialect)
        n_numbers += 1
        if is_whole:
            is_sum = abs(terms.sum() - total) <= TOLERANCE * abs(total) and total not in terms
        else:
            is_sum = abs(total) >= abs(terms).sum()
        if is_sum:
            n_terms.append(np.count_nonzero(terms))
            if n_terms[-1] >= 10 and abs(total) > abs(terms).max():
                return True
    # A few terms may add up by chance, so then most of the row's numbers must.
    fewest = 2 if has_gap or has_label else 6
    return is_whole and 2 * len(n_terms) > n_numbers and int(sum(n_terms)) >= fewest


def _is_label(cell: str, above: pa.ChunkedArray) -> bool:
    """Whether a cell is a word that is new to its column, where new words are not the rule."""
    values = [value.strip() for value in above.unique().drop_null().to_pylist()]
    if cell in values or re.search(r"\d", cell):
        return False
    return 4 * len(values) <= len(above) or all(re.search(r"\d", value) for value in values)


def _numbers(cells: pa.Array, dialect: Dialect) -> np.ndarray:
    """0 where a cell is no finite number."""
    if dialect.thousands:
        cells = pc.replace_substring(cells, dialect.thousands, "")
    if dialect.decimal != ".":
        cells = pc.replace_substring(cells, dialect.decimal, ".")
    cells = pc.utf8_trim_whitespace(cells)
    numbers = pc.if_else(pc.match_substring_regex(cells, NUMBER), cells, None).cast(pa.float64())
    values = numbers.to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(values), values, 0)
