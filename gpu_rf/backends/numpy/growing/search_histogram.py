"""The cuts of large nodes, from a histogram of each segment."""

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.growing.buckets import Tile
from gpu_rf.backends.numpy.growing.classes import Classes
from gpu_rf.backends.numpy.growing.groups import NodeGroup
from gpu_rf.backends.numpy.growing.sums import RowSums, sums_to_end
from gpu_rf.core.arrays import Ints, Shorts

Planes = NDArray[np.int32] | None  # per row: the first cell of its class's plane

# Where a smaller share of the elements is above bucket 0, it pays to pick those out first.
# It changes no result.
SPARSE_SHARE = 0.35


class HistogramCuts:
    """`Cuts` from histograms, with a plane of counters for each class if the criterion needs it."""

    def __init__(self, sums: RowSums, group: NodeGroup, tile: Tile, n_buckets: int) -> None:
        self._sums, self._group, self._member = sums, group, tile.member
        self.cells_per_segment, self._plane = n_buckets, len(tile.member) * n_buckets
        first_cells = np.arange(0, self._plane + 1, n_buckets)
        self._buckets, self._first_cells = tile.buckets, first_cells[:-1]
        self._places = tile.places
        # One histogram serves for the first word and for the first classes.
        self._first_classes = sums.classes[0] if sums.classes else None
        histogram = self._histogram(0, self._first_classes)
        occupied = np.logical_or.reduce(histogram != 0)
        occupied[::n_buckets] = False
        self.cell = occupied.nonzero()[0]
        self.bounds = self.cell.searchsorted(first_cells)
        self._counts = self.bounds[1:] - self.bounds[:-1]
        self._first_sums = self._right_of(histogram)

    def right_sums(self, word: int) -> Ints:
        sums = self._right_of(self._histogram(word, None)) if word else self._first_sums
        return _over_planes(sums)

    def class_totals(self, classes: Classes) -> tuple[Ints, Ints]:
        is_first = classes is self._first_classes
        sums = self._first_sums if is_first else self._right_of(self._histogram(0, classes))
        right = self._sums.weight_field.of(sums)
        left: Ints = classes.weight[self._member].T.repeat(self._counts, axis=1)
        left -= right
        return _over_planes(classes.term(left)), _over_planes(classes.term(right))

    def _histogram(self, word: int, classes: Classes | None) -> Ints:
        """Sum one of the rows' words into a (planes, cells) histogram."""
        values = self._sums.words[word]
        histogram = np.zeros((classes.n_ranks if classes else 1, self._plane), values.dtype)
        if self._places is not None:
            self._add_listed(histogram, self._places, values, classes)
            return histogram
        for part in self._group.parts():
            buckets = self._buckets[:, part]
            planes = classes.rank[:, part] * self._plane if classes else None
            is_sparse = np.count_nonzero(buckets) < SPARSE_SHARE * buckets.size
            elements = self._picked if is_sparse and self._group.order == "C" else self._all
            # Unlike `bincount`, this adds integers as integers.
            np.add.at(histogram.reshape(-1), *elements(buckets, planes, values[:, part]))
        return histogram

    def _all(self, buckets: Shorts, planes: Planes, values: Ints) -> tuple[Ints, Ints]:
        """The cell and the value of each element."""
        group, member = self._group, self._member
        if planes is None:
            cells = buckets + self._first_cells[:, None]
        else:
            cells = group.spread(planes, member)
            cells += self._first_cells[:, None].astype(np.int32)
            cells += buckets
        cells = cells.ravel(group.order).astype(np.int64, copy=False)
        return cells, group.spread(values, member).ravel(group.order)

    def _picked(self, buckets: Shorts, planes: Planes, values: Ints) -> tuple[Ints, Ints]:
        """The same, for the elements above bucket 0."""
        places, width = np.flatnonzero(buckets != 0), buckets.shape[1]
        starts = np.arange(0, buckets.size + 1, width)
        counts = np.diff(places.searchsorted(starts))
        cells = self._first_cells.repeat(counts)
        cells += buckets.take(places, mode="wrap")
        places += (self._member * width - starts[:-1]).repeat(counts)
        if planes is not None:
            cells += planes.take(places, mode="wrap")
        return cells, values.take(places, mode="wrap")

    def _add_listed(
        self, histogram: Ints, places: NDArray[np.uint32], values: Ints, classes: Classes | None
    ) -> None:
        """Add the listed rows, then make up the node's sums in the bucket of the padding."""
        rows = places + self._member[:, None] * self._group.width
        cells = self._buckets + self._first_cells[:, None]
        usual_cells = cells[:, -1].copy()
        if classes:
            cells += classes.rank.take(rows, mode="wrap") * self._plane
        np.add.at(histogram.reshape(-1), cells.ravel(), values.take(rows.ravel(), mode="wrap"))
        if classes:
            totals = np.zeros((len(histogram), len(values)), values.dtype)
            cells = classes.rank * len(values) + np.arange(len(values))[:, None]
            np.add.at(totals.reshape(-1), cells.ravel(), values.ravel())
        else:
            totals = values.sum(axis=1, dtype=values.dtype)[None]
        added = np.add.reduceat(histogram, self._first_cells, axis=1, dtype=values.dtype)
        histogram[:, usual_cells] += totals[:, self._member] - added

    def _right_of(self, histogram: Ints) -> Ints:
        return sums_to_end(histogram.take(self.cell, axis=1), self.bounds[1:], self._counts)


def _over_planes(values: Ints) -> Ints:
    return values[0] if len(values) == 1 else values.sum(axis=0, dtype=values.dtype)
