"""The votes that each row has for each class. With many classes, most of these are 0."""

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.arrays import Ints

# With more classes than this, only the cells that have votes are kept, until they are this share of
# all. Each takes 16 bytes, and adding to them gets slower as they grow.
MOST_DENSE_CLASSES = 256
MOST_SPARSE_SHARE = 1 / 16


class VoteTotals:
    """A (rows, classes) table of integers, at first 0. A cell is `row * n_classes + class`."""

    def __init__(self, n_rows: int, n_classes: int) -> None:
        self._n_cells, self._n_classes = n_rows * n_classes, n_classes
        # Each total's cell, ascending, or None if all are kept. A spare one ends every search.
        self._cells: Ints | None = np.array([self._n_cells], np.int64)
        self._totals = np.zeros(1, np.int64)
        if n_classes <= MOST_DENSE_CLASSES:
            self._keep_all()

    def add(self, cells: Ints, votes: NDArray[np.uint32]) -> Ints:
        """Add to these cells, which ascend without repeats, and return their new totals."""
        if self._cells is not None and len(self._cells) > MOST_SPARSE_SHARE * self._n_cells:
            self._keep_all()
        places = cells
        if self._cells is not None:
            places = self._cells.searchsorted(cells)
            if (is_new := self._cells.take(places) != cells).any():
                self._cells = np.insert(self._cells, places[is_new], cells[is_new])
                self._totals = np.insert(self._totals, places[is_new], 0)
                places += np.cumsum(is_new) - is_new
        self._totals[places] = new = self._totals.take(places) + votes
        return new

    def of_rows(self, rows: slice) -> Ints:
        """(rows, classes): the totals of some consecutive rows."""
        cells = slice(rows.start * self._n_classes, rows.stop * self._n_classes)
        return self._of_cells(cells).reshape(-1, self._n_classes)

    def _of_cells(self, cells: slice) -> Ints:
        if self._cells is None:
            return self._totals[cells]
        kept = slice(*self._cells.searchsorted([cells.start, cells.stop]))
        totals = np.zeros(cells.stop - cells.start, np.int64)
        totals[self._cells[kept] - cells.start] = self._totals[kept]
        return totals

    def _keep_all(self) -> None:
        self._totals, self._cells = self._of_cells(slice(0, self._n_cells)), None
