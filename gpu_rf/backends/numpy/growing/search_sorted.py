"""The cuts of small nodes, from one sort of the elements of a whole tile.

An element's key is `segment | bucket | place`, where the place is its row's within the node.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.growing.buckets import Tile
from gpu_rf.backends.numpy.growing.classes import Classes
from gpu_rf.backends.numpy.growing.groups import NodeGroup
from gpu_rf.backends.numpy.growing.sums import RowSums, sums_to_end
from gpu_rf.core.arrays import Ints, run_starts

# Keys that fit sort about twice as fast.
NARROW_KEY_BITS = 32


class SortedCuts:
    def __init__(self, sums: RowSums, group: NodeGroup, tile: Tile, n_buckets: int) -> None:
        n_segments, width = len(tile.member), group.width
        place_bits, bucket_bits = (width - 1).bit_length(), (n_buckets - 1).bit_length()
        dtype = _key_dtype(n_segments, bucket_bits + place_bits)
        keys = tile.buckets.astype(dtype)
        keys |= np.arange(n_segments, dtype=dtype)[:, None] << bucket_bits
        keys <<= place_bits
        keys |= np.arange(width, dtype=dtype) if tile.places is None else tile.places
        keys = keys.ravel(group.order).compress((tile.buckets != 0).ravel(group.order))
        keys.sort()

        cell: NDArray[np.integer[Any]] = keys >> place_bits
        bounds = _bounds(cell, n_segments, bucket_bits)
        self._sums, self._member = sums, tile.member
        self._ends, self._n_elements = bounds[1:], bounds[1:] - bounds[:-1]
        self._row = (tile.member * width).repeat(self._n_elements)
        self._row += keys & (1 << place_bits) - 1
        self._first_word = sums.words[0].take(self._row, mode="wrap")

        self._firsts = run_starts(cell)
        self.cell, self.cells_per_segment = cell.take(self._firsts, mode="wrap"), 1 << bucket_bits
        self.bounds = _bounds(self.cell, n_segments, bucket_bits)
        self._n_cuts = self.bounds[1:] - self.bounds[:-1]

    def right_sums(self, word: int) -> Ints:
        words = self._sums.words
        return self._right_of(
            words[word].take(self._row, mode="wrap") if word else self._first_word
        )

    def class_totals(self, classes: Classes) -> tuple[Ints, Ints]:
        weights = self._sums.weight_field.of(self._first_word)
        steps = _class_steps(classes, self._row, weights, self._ends, self._n_elements)
        left, right = map(self._right_of, steps)
        left += classes.total[self._member].repeat(self._n_cuts)
        return left, right

    def _right_of(self, values: Ints) -> Ints:
        return sums_to_end(values, self._ends, self._n_cuts, self._firsts)


def _class_steps(
    classes: Classes, row: Ints, weights: Ints, ends: Ints, counts: Ints
) -> list[Ints]:
    """What each sorted element adds to the left and right totals by going right in its turn.

    Only its own class's term changes, so the cost does not grow with the number of classes.
    """
    if classes.bit_fields is None:
        right = _class_weight_by_sort(classes, row, weights, counts)
    else:
        field = classes.bit_fields.take(row, mode="wrap")
        offset = field & 0xFF
        right = sums_to_end(weights << offset, ends, counts)
        right >>= offset
        field >>= 8
        right = np.bitwise_and(right, field, out=right).astype(weights.dtype, copy=False)
    left = classes.weight_by_row.take(row, mode="wrap")
    left -= right
    left_step, right_step = classes.term(left), classes.term(right)
    left += weights
    right -= weights
    left_step -= classes.term(left)
    right_step -= classes.term(right)
    return [left_step, right_step]


def _class_weight_by_sort(classes: Classes, row: Ints, weights: Ints, counts: Ints) -> Ints:
    """The weight of each sorted element, and of the later ones of its segment and class."""
    n_ranks, index_bits = classes.n_ranks, (len(row) - 1).bit_length()
    dtype = _key_dtype(n_ranks, index_bits)
    keys = classes.rank.take(row, mode="wrap").astype(dtype) << index_bits
    keys |= np.arange(len(row), dtype=dtype)
    keys.sort()
    index = (keys & (1 << index_bits) - 1).astype(np.int64)
    # Within a class, the elements of a segment are still together.
    run = np.arange(len(counts), dtype=dtype).repeat(counts).take(index, mode="wrap")
    starts = run_starts(run ^ keys >> index_bits << index_bits)
    ends = np.append(starts[1:], len(row))
    right = np.empty_like(weights)
    right[index] = sums_to_end(weights.take(index, mode="wrap"), ends, ends - starts)
    return right


def _bounds(cell: NDArray[Any], n_segments: int, bucket_bits: int) -> Ints:
    """Where each segment starts among these ascending cells, and where the last ends."""
    if len(cell) > 32 * n_segments:
        starts = cell.searchsorted(np.arange(n_segments, dtype=cell.dtype) << bucket_bits)
    else:
        starts = run_starts(cell >> bucket_bits)
    return np.append(starts, len(cell))


def _key_dtype(n_high: int, low_bits: int) -> type[np.integer[Any]]:
    return np.uint32 if n_high << low_bits <= 2**NARROW_KEY_BITS else np.int64
