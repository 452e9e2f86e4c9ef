"""The passes over the rows that fit an additive model. The twin of residuals.cu."""

from typing import Any

import numpy as np
from scipy import sparse

from gpu_rf.core.arrays import Ints
from gpu_rf.core.held_out import HeldOut
from gpu_rf.core.host_codes import HostCodes
from gpu_rf.core.rank_bins import RankBins


class NumpyResiduals:
    def __init__(self, codes: HostCodes, held_out: HeldOut, start: Ints) -> None:
        self._codes, self._held_out, self._values = codes, held_out, start.copy()
        self._ones, self._steps = np.ones(len(start), np.int64), np.arange(len(start) + 1)
        self._latest: tuple[int, Any, Ints] | None = None

    def count_codes(self, feature: int) -> Ints:
        codes = self._held_out.scored(self._codes.columns[feature])
        return np.bincount(codes, minlength=self._codes.n_codes[feature] + 1)

    def sum_bins(self, feature: int, bins: RankBins) -> Ints:
        rows, of_row = self._rows_and_bins(feature, bins)
        values = self._values if rows is None else self._values.take(rows, 0)
        entries = self._ones[: len(of_row)], of_row, self._steps[: len(of_row) + 1]
        sums = sparse.csc_array(entries, shape=(len(bins.ranks), len(of_row))) @ values
        sums[bins.fullest] = 0
        return np.asarray(sums)

    def subtract_heights(self, feature: int, bins: RankBins, heights: Ints) -> None:
        rows, of_row = self._rows_and_bins(feature, bins)
        if rows is None:
            self._values -= heights.take(of_row, 0)
        else:
            self._values[rows] = self._values.take(rows, 0) - heights.take(of_row, 0)

    def values(self) -> Ints:
        return self._values

    def _rows_and_bins(self, feature: int, bins: RankBins) -> tuple[Ints | None, Ints]:
        """The rows that matter, or None for all, and their bins. Both passes ask in turn."""
        if self._latest is None or self._latest[0] != feature:
            codes, is_wanted = self._codes.columns[feature], self._held_out.is_scored
            if 2 * bins.counts[bins.fullest] > len(codes):
                is_rare = codes != codes.dtype.type((bins.of_code == bins.fullest).argmax())
                is_wanted = is_rare if is_wanted is None else is_rare & is_wanted
            rows = None if is_wanted is None else np.flatnonzero(is_wanted)
            of_row = bins.of_code.astype(np.int64).take(codes if rows is None else codes[rows])
            self._latest = feature, rows, of_row
        return self._latest[1:]
