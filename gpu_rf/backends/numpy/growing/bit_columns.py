"""A bit for each code, set unless it is its column's usual one.

One pass over a node's bits then settles, for most sparse and one-hot columns, whether they vary.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.growing.sparse_columns import unusual_shares, usual_codes
from gpu_rf.core.arrays import Ints, divide_up, slices, starts_of
from gpu_rf.core.host_codes import HostCodes

Words = NDArray[np.uint64]
Hints = NDArray[np.uint8]

# What the bits show of one feature in one node.
CONSTANT, UNSETTLED, VARYING = range(3)
# None of these changes a result. Bits pay where this share of the columns is mostly one code.
LEAST_SPARSE_COLUMNS = 1 / 4
# To find out by a scan whether a feature varies costs, for each row, about this many words.
WORDS_PER_SCAN = 4
WORDS_AT_ONCE = 2**18


@dataclass(frozen=True)
class BitColumns:
    words: Words  # (words, rows), with the features' bits in the order of `np.packbits`
    has_third_code: Words  # (words, 1): the features whose unusual codes may differ
    n_features: int
    # In a larger node, enough features vary that it is cheaper to scan until they are found.
    most_rows: float

    @staticmethod
    def of(codes: HostCodes, max_features: int) -> "BitColumns | None":
        """Pack the codes, unless few columns are mostly one code."""
        shares, n_features = unusual_shares(codes), codes.n_features
        if np.mean(shares <= 1 / 2) < LEAST_SPARSE_COLUMNS:
            return None
        n_words, usual = divide_up(n_features, 64), usual_codes(codes.columns)[:, None]
        words = np.empty((n_words, codes.n_rows), np.uint64)
        for some in slices(n_words, max(1, WORDS_AT_ONCE // (8 * codes.n_rows))):
            features = slice(64 * some.start, 64 * some.stop)
            words[some] = _packed(codes.columns[features] != usual[features])
        # The share of the features that must vary before a scan reads less than the bits do.
        break_even = max_features * WORDS_PER_SCAN / n_words
        most_rows = np.inf if break_even >= 1 else break_even / max(shares.mean(), 1 / codes.n_rows)
        has_third_code = _packed((codes.n_codes + codes.has_missing > 2)[:, None])
        return BitColumns(words, has_third_code, n_features, most_rows)

    def hints(self, rows: Ints, sizes: Ints) -> Hints:
        """(nodes, features), for nodes whose `rows` lie end to end."""
        some, every = np.empty((2, len(self.words), len(sizes)), np.uint64)
        starts = starts_of(sizes)
        for part in slices(len(self.words), max(1, WORDS_AT_ONCE // len(rows))):
            bits = self.words[part].take(rows, axis=1, mode="wrap")
            np.bitwise_or.reduceat(bits, starts, axis=1, out=some[part])
            np.bitwise_and.reduceat(bits, starts, axis=1, out=every[part])
        varying = some ^ every
        hints = self._unpacked(varying | every & self.has_third_code)
        hints += self._unpacked(varying)
        return hints

    def _unpacked(self, words: Words) -> Hints:
        octets = np.ascontiguousarray(words.T).view(np.uint8)
        return np.unpackbits(octets, axis=1, count=self.n_features)


def _packed(flags: NDArray[np.bool_]) -> Words:
    """(words, rows) from (features, rows). `np.packbits` is slow along a first axis."""
    n_words, n_rows = divide_up(len(flags), 64), flags.shape[1]
    octets = np.zeros((8 * n_words, n_rows), np.uint8)
    for bit in range(8):
        own = flags[bit::8].view(np.uint8)
        octets[: len(own)] |= own * np.uint8(0x80 >> bit)
    by_word = octets.reshape(n_words, 8, n_rows).transpose(0, 2, 1)
    return np.ascontiguousarray(by_word).view(np.uint64)[..., 0]
