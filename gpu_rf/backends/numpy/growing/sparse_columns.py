"""Columns that are nearly all one code, their usual one, as lists of their other rows.

A large node reads such a column's list, and keeps the rows that are its own. The sums of the rest
are what is left of the node's.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.arrays import divide_up, slices
from gpu_rf.core.host_codes import HostCodes
from gpu_rf.core.rules import GrowthRules
from gpu_rf.limits import MAX_ROWS

# None of these changes a result. A column is listed if at most this share of it is unusual.
LISTED_SHARE = 1 / 8
# A sparse column has at most this share. Lists repay their upkeep where a node tries this many
# more sparse columns than others.
SPARSE_SHARE, LEAST_SURPLUS = 1 / 24, 10
# A usual code above 0 takes a histogram, which costs as much as this many rows for each class.
HISTOGRAM_COST = 128
SAMPLED_COLUMNS, SAMPLED_ROWS = 2**7, 2**9
CODES_AT_ONCE = 2**18


@dataclass(frozen=True)
class SparseColumns:
    """The lists, end to end. All but `rows` and `codes` are per feature."""

    rows: NDArray[np.int32]
    codes: NDArray[np.uint16]
    start: NDArray[np.int64]
    length: NDArray[np.int64]
    usual_code: NDArray[np.uint16]
    least_cost: NDArray[np.int64]  # of a segment, in rows
    # Nodes of more rows read the list. So each of them has a row at the usual code.
    break_even: NDArray[np.int64]

    @staticmethod
    def of(codes: HostCodes, rules: GrowthRules) -> "SparseColumns | None":
        """List the sparse columns, unless a node tries too few of them."""
        shares = unusual_shares(codes)
        if rules.max_features * np.where(shares <= SPARSE_SHARE, 1, -1).mean() < LEAST_SURPLUS:
            return None
        usual, is_listed = usual_codes(codes.columns), np.ones(codes.n_features, np.bool_)
        # A tree sees ranks in place of these codes.
        is_listed[[feature for feature, _ in rules.categorical]] = False
        rows, values, length = [], [], np.zeros(codes.n_features, np.int64)
        for part in slices(codes.n_features, max(1, CODES_AT_ONCE // codes.n_rows)):
            columns = codes.columns[part]
            places = np.flatnonzero(columns != usual[part, None])
            counts = np.diff(places.searchsorted(np.arange(len(columns) + 1) * codes.n_rows))
            is_listed[part] &= counts <= LISTED_SHARE * codes.n_rows
            length[part] = counts * is_listed[part]
            places = places[is_listed[part].repeat(counts)]
            rows.append((places % codes.n_rows).astype(np.int32))
            values.append(columns.take(places).astype(np.uint16))
        least_cost = (usual > 0) * HISTOGRAM_COST * max(1, rules.n_classes - 1)
        return SparseColumns(
            rows=np.concatenate(rows),
            codes=np.concatenate(values),
            start=np.cumsum(length) - length,
            length=length,
            usual_code=usual.astype(np.uint16),
            least_cost=least_cost,
            break_even=np.where(is_listed, np.maximum(length, least_cost), MAX_ROWS),
        )


def unusual_shares(codes: HostCodes) -> NDArray[np.float64]:
    """For a sample of the columns: about what share of its rows is not at its usual code."""
    steps = divide_up(codes.n_features, SAMPLED_COLUMNS), divide_up(codes.n_rows, SAMPLED_ROWS)
    sample = codes.columns[:: steps[0], :: steps[1]]
    return np.asarray((sample != usual_codes(sample)[:, None]).mean(axis=1))


def usual_codes(columns: NDArray[np.unsignedinteger]) -> NDArray[np.unsignedinteger]:
    """The commonest code in a few rows of each column. A wrong guess only costs time."""
    few = np.sort(columns[:, :: divide_up(columns.shape[1], 15)], axis=1)
    # A code that most rows have is the median. One that only many have is as a rule the least.
    least, median = few[:, :1], few[:, few.shape[1] // 2, None]
    return np.where((few == least).sum(axis=1) > (few == median).sum(axis=1), least.T, median.T)[0]
