"""Features of two codes, packed as bits, so that one pass shows which of them vary in a node.

One-hot columns are constant in most nodes, and a feature known to be so is never gathered.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.arrays import divide_up
from gpu_rf.core.host_codes import HostCodes

Words = NDArray[np.uint64]
_WORD_BITS = 64
# Reading a word of a row costs about as much as gathering this many of its codes.
GATHERS_PER_WORD = 2


@dataclass(frozen=True)
class BitColumns:
    """Some features as bits of each row. Every other feature has the empty `bit`."""

    words: Words  # (words, rows)
    word: NDArray[np.int64]  # per feature
    bit: Words  # per feature

    @staticmethod
    def of(codes: HostCodes, max_features: int) -> "BitColumns | None":
        """Pack the features of two codes, unless a node tries too few to repay reading them all."""
        features = np.flatnonzero(codes.n_codes + codes.has_missing <= 2)
        n_words = divide_up(len(features), _WORD_BITS)
        if max_features * len(features) <= GATHERS_PER_WORD * n_words * codes.n_features:
            return None
        word, bit = np.zeros(codes.n_features, np.int64), np.zeros(codes.n_features, np.uint64)
        word[features], place = np.divmod(np.arange(len(features)), _WORD_BITS)
        bit[features] = np.uint64(1) << place.astype(np.uint64)
        words = np.zeros((n_words, codes.n_rows), np.uint64)
        for first in range(min(_WORD_BITS, len(features))):
            columns = codes.columns[features[first::_WORD_BITS]]
            words[: len(columns)] |= columns * bit[features[first]]
        return BitColumns(words, word, bit)

    def in_nodes(self, rows: NDArray[np.int64], starts: NDArray[np.int64]) -> Words:
        """(nodes, words): the bits that differ among the rows of each node."""
        varying = np.empty((len(starts), len(self.words)), np.uint64)
        for index, word in enumerate(self.words):
            bits = word.take(rows, mode="wrap")
            some = np.bitwise_or.reduceat(bits, starts)
            every = np.bitwise_and.reduceat(bits, starts)
            varying[:, index] = some ^ every
        return varying

    def may_vary(self, varying: Words, features: NDArray[np.uint32]) -> NDArray[np.bool_]:
        """Which of these (nodes, slots) features are not known to be constant."""
        bit = self.bit.take(features)
        return np.take_along_axis(varying, self.word.take(features), axis=1) & bit == bit
