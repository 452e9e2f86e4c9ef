"""Tell a closing row of totals from data, by its numbers and its shape, in any language."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_rf.cli.tables.dialect import Dialect

# The last row is compared with this many rows above it.
WINDOW = 1000
# Rounded terms need not add up to their rounded sum.
TOLERANCE = 1e-3
NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def ends_in_totals(table: pa.Table, is_whole: bool, dialect: Dialect) -> bool:
    """`table` has a file's last rows as text, and `is_whole` says that they are all of its rows."""
    if len(table) < 3:
        return False
    above = table[:-1].columns
    last = [(column[-1].as_py() or "").strip() for column in table.columns]
    filled = [at for at, cell in enumerate(last) if cell]
    has_gap = any(not cell and not rest.null_count for cell, rest in zip(last, above, strict=True))
    has_label = bool(filled) and _is_label(last[filled[0]], above[filled[0]])
    if has_gap and has_label:
        return True

    n_numbers, n_terms = 0, []
    totals = _numbers(pa.array(last), dialect)
    for at in np.flatnonzero(np.nan_to_num(totals)):
        total, terms = totals[at], np.nan_to_num(_numbers(above[at], dialect))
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
    """NaN where a cell is no finite number."""
    if dialect.thousands:
        cells = pc.replace_substring(cells, dialect.thousands, "")
    if dialect.decimal != ".":
        cells = pc.replace_substring(cells, dialect.decimal, ".")
    numbers = None
    with suppress(pa.ArrowInvalid):
        numbers = cells.cast(pa.float64())
    if numbers is None:
        cells = pc.utf8_trim_whitespace(cells)
        numbers = pc.if_else(pc.match_substring_regex(cells, NUMBER), cells, None).cast("float64")
    values = numbers.to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(values), values, np.nan)
