"""A feature's codes in bins of rank, on which the additive model of `out_of_bag` is fitted."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

RANK_BITS = 10


class RankBins(NamedTuple):
    """Puts each code in the bin of its middle rank. Only the bins with rows are numbered."""

    of_code: NDArray[np.uint16]
    ranks: NDArray[np.int64]  # per bin, ascending and below 2**RANK_BITS
    counts: NDArray[np.int64]  # per bin
    fullest: int

    @classmethod
    def of(cls, code_counts: NDArray[np.int64]) -> Self:
        ends = np.cumsum(code_counts)
        of_code = ((2 * ends - code_counts) << RANK_BITS) // (2 * ends[-1] + 1)
        counts = np.bincount(of_code, code_counts).astype(np.int64)
        ranks = np.flatnonzero(counts)
        numbers = np.searchsorted(ranks, of_code).astype(np.uint16)
        return cls(numbers, ranks, counts[ranks], int(counts[ranks].argmax()))
