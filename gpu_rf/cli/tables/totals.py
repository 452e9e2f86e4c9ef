"""Tell a closing row of totals or means from data, by its numbers and shape, in any language."""

import re
from decimal import Decimal
from math import isfinite, prod

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpu_rf.cli.tables.dialect import Dialect
from gpu_rf.data import arrow_text
from gpu_rf.data.spelling import NO_NUMBER

# The last row, and the rows above it with which it is compared.
WINDOW = 1002
# Of a wide table, only the columns that end highest are added up.
MOST_COLUMNS = 32
# Rounded terms need not add up to their rounded sum.
TOLERANCE = 1e-3
# A row of data may be the means of its columns by this chance.
CHANCE = 1e-3
# Below this many values that all repeat, a new one is no surprise.
MANY_ROWS = 50


@np.errstate(over="ignore", invalid="ignore")
def ends_in_totals(table: pa.Table, dialect: Dialect) -> bool:
    """`table` has a file's last rows as text: `WINDOW` of them, or else all."""
    if len(table) < 3:
        return False
    above, spelling, is_whole = table[:-1].columns, dialect.spelling, len(table) < WINDOW
    last = [(cell or "").strip() for cell in table[-1:].to_pylist()[0].values()]
    numbers = {
        at: n for at, cell in enumerate(last) if (n := spelling.number(cell)) and isfinite(n)
    }
    has_gap = any(not cell and not rest.null_count for cell, rest in zip(last, above, strict=True))
    first = next((at for at, cell in enumerate(last) if cell), 0)
    is_marker = last[first] in NO_NUMBER or last[first] in dialect.missing
    is_new, is_alone = (False, False) if is_marker else _as_label(last[first], above[first])
    if (is_new and has_gap) or (is_alone and numbers):
        return True

    n_numbers, n_terms, chances = 0, [], []
    for at in sorted(numbers, key=lambda at: abs(numbers[at]))[-MOST_COLUMNS:]:
        if (parsed := arrow_text.numbers(above[at], spelling, dialect.missing)) is None:
            continue
        values, total, n_numbers = parsed.astype(float), numbers[at], n_numbers + 1
        terms = values[~np.isnan(values)]
        is_sum = abs(terms.sum() - total) <= TOLERANCE * abs(total) and total not in terms
        if is_sum if is_whole else abs(total) >= abs(terms).sum():
            n_terms.append(int(np.count_nonzero(terms)))
            if n_terms[-1] >= 10 and abs(total) > abs(terms).max():
                return True
        if len(terms) > 1 and (chance := _chance_of_mean(spelling.plain(last[at]) or "", terms)):
            chances.append(chance)
    # A few terms may add up by chance, so then most of the row's numbers must.
    are_sums = 2 * len(n_terms) > n_numbers and sum(n_terms) >= (2 if has_gap or is_new else 6)
    are_means = 2 * len(chances) > n_numbers and prod(chances) <= CHANCE
    return is_whole and (are_sums or are_means)


def _as_label(cell: str, above: pa.ChunkedArray) -> tuple[bool, bool]:
    """Whether a word is new to a column where few are, and whether it is the only one in many."""
    found = above.drop_null().value_counts()
    counts = dict(zip(*(field.to_pylist() for field in found.flatten()), strict=True))
    words = [n_rows for value, n_rows in counts.items() if not re.search(r"\d", value)]
    if re.search(r"\d", cell) or cell in map(str.strip, counts):
        return False, False
    is_new = not words or 4 * len(counts) <= len(above)
    return is_new, is_new and 1 not in words and sum(counts.values()) >= MANY_ROWS


def _chance_of_mean(number: str, terms: NDArray[np.float64]) -> float | None:
    """If a number is the terms' mean to its last digit: how likely another term is to be."""
    mean, spread = terms.mean(), terms.std()
    slack = max(10.0 ** int(Decimal(number).as_tuple().exponent) / 2, 1e-9 * abs(mean))
    if abs(float(number) - mean) > slack:
        return None
    return max(np.mean(abs(terms - mean) <= slack), slack / max(spread, slack))
