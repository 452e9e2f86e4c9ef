"""Codes as plain host data: made in parts anywhere, joined, and loaded into any backend.

    summary = backend.summarise(X)               of one part, which may have no rows
    agreed = merge_summaries(summaries)          in any order, all at once or in a tree
    part = backend.encode_against(agreed, X)     that part's codes, as a NumPy array
    whole = HostCodes.join(agreed, parts)        the parts in the order of their rows
    codes = backend.load(whole, rules)           what `backend.encode` gives for all of X

Each step may run on a different backend. Every part of X must have the same dtype.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.arrays import slices
from gpu_rf.core.host_memory import require_host_memory
from gpu_rf.core.summary import Summary, merge, side_by_side
from gpu_rf.core.values import CODE_LIMITS, CodeLimits, code_dtype, value_dtype

# Features are merged in groups, since a merge pads each to the longest.
MERGED_VALUES = 2**20
# The cache lines of this many rows stay in the nearest cache while each column is copied.
TRANSPOSED_ROWS = 512


@dataclass(frozen=True)
class HostCodes:
    """A binned matrix, stored by row or by column. A missing value's code is `n_codes`."""

    columns: NDArray[Any]  # (features, rows), uint8 or uint16
    summary: Summary

    @staticmethod
    def join(summary: Summary, parts: Sequence[NDArray[Any]]) -> "HostCodes":
        """The codes of parts that are each (rows, features)."""
        rows = empty_codes(summary, sum(map(len, parts)), by_row=True)
        return HostCodes(np.concatenate(parts, out=rows, casting="no").T, summary)

    @property
    def rows(self) -> NDArray[Any]:
        return self.columns.T

    @property
    def n_rows(self) -> int:
        return int(self.columns.shape[1])

    @property
    def n_features(self) -> int:
        return int(self.columns.shape[0])

    @property
    def n_codes(self) -> NDArray[np.int32]:
        return self.summary.n_codes

    @property
    def has_missing(self) -> NDArray[np.bool_]:
        return self.summary.has_missing

    def representatives(self, feature: int) -> NDArray[Any]:
        return self.summary.of_feature(feature)

    def select(self, features: NDArray[np.intp]) -> "HostCodes":
        """A copy of these columns alone, stored in the same order."""
        summary = self.summary.take(features)
        if not self.columns.flags.c_contiguous:
            return self._copied(features, summary, by_row=True)
        dtype = code_dtype(summary.n_codes, summary.has_missing)
        return HostCodes(self.columns[features].astype(dtype, copy=False), summary)

    def by_column(self) -> "HostCodes":
        """A copy that keeps each column's codes together."""
        return self._copied(slice(None), self.summary, by_row=False)

    def _copied(self, features: Any, summary: Summary, by_row: bool) -> "HostCodes":
        rows = empty_codes(summary, self.n_rows, by_row)
        for some in slices(self.n_rows, TRANSPOSED_ROWS):
            rows[some] = self.rows[some, features]
        return HostCodes(rows.T, summary)


def check_matches(summary: Summary, X: Any) -> None:
    expected = len(summary.n_codes), summary.representatives.dtype
    if (X.shape[1], value_dtype(X.dtype)) != expected:
        raise ValueError(
            f"This part of X has {X.shape[1]:,} columns of {X.dtype}, and the summary has "
            f"{expected[0]:,} of {expected[1]}."
        )


def empty_codes(summary: Summary, n_rows: int, by_row: bool) -> NDArray[Any]:
    """Allocate (rows, features) codes on the host, if it has room."""
    dtype, shape = code_dtype(summary.n_codes, summary.has_missing), (n_rows, len(summary.n_codes))
    require_host_memory(shape, dtype.itemsize)
    return np.empty(shape, dtype, "C" if by_row else "F")


def merge_summaries(summaries: Sequence[Summary], *, _limits: CodeLimits = CODE_LIMITS) -> Summary:
    """The summary of all their rows."""
    kinds = {(len(part.n_codes), part.representatives.dtype.name) for part in summaries}
    if len(kinds) != 1:
        raise ValueError(f"The parts of X differ in their columns or precision: {sorted(kinds)}.")
    longest = min(int(sum(int(part.n_codes.max()) for part in summaries)), _limits.max_codes)
    width, n_features = MERGED_VALUES // (2 * longest + 1), len(summaries[0].n_codes)
    groups = (np.arange(some.start, some.stop) for some in slices(n_features, width))
    both = partial(merge, limits=_limits)
    merged = [reduce(both, (part.take(group) for part in summaries)) for group in groups]
    return side_by_side(merged)
