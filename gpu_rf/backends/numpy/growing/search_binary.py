"""The cuts of a tile with two buckets, as an extra tree's: one a segment, from plain sums."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.growing.buckets import Tile
from gpu_rf.backends.numpy.growing.classes import Classes
from gpu_rf.backends.numpy.growing.groups import NodeGroup
from gpu_rf.backends.numpy.growing.sums import RowSums
from gpu_rf.core.arrays import Ints


class BinaryCuts:
    cells_per_segment = 2

    def __init__(self, sums: RowSums, group: NodeGroup, tile: Tile) -> None:
        self._sums, self._group, self._tile = sums, group, tile
        self.bounds = np.arange(len(tile.member) + 1)
        self.cell: NDArray[np.integer[Any]] = 2 * self.bounds[:-1] + 1
        self._first_classes = sums.classes[0] if sums.classes else None
        if self._first_classes:
            self._first_weights = self._right_weights(self._first_classes)

    def right_sums(self, word: int) -> Ints:
        if self._first_classes and not word and self._sums.weight_field.is_highest:
            return self._first_weights.sum(axis=0, dtype=self._first_weights.dtype)
        return self._right_of(self._sums.words[word])

    def class_totals(self, classes: Classes) -> tuple[Ints, Ints]:
        is_first = classes is self._first_classes
        right = self._first_weights if is_first else self._right_weights(classes)
        left = classes.weight.T.take(self._tile.member, axis=1)
        left -= right
        left, right = (classes.term(side) for side in (left, right))
        return left.sum(axis=0, dtype=left.dtype), right.sum(axis=0, dtype=left.dtype)

    def _right_weights(self, classes: Classes) -> Ints:
        return classes.unpacked([self._right_of(word) for word in classes.packed[0]])

    def _right_of(self, word: Ints) -> Ints:
        group, member, buckets = self._group, self._tile.member, self._tile.buckets
        sums: Ints
        if group.order == "C" and not np.ptp(np.bincount(member, minlength=len(word))):
            # Every node has as many segments, so its values need no copies.
            sums = np.einsum("nw,nsw->ns", word, buckets.reshape(len(word), -1, group.width))
        else:
            sums = np.einsum("sw,sw->s", group.spread(word, member), buckets)
        return sums.reshape(-1)
