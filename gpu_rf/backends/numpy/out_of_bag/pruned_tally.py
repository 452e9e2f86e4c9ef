"""Tally many prunings of the same trees in one walk. The twin of out_of_bag/pruned_tally.cu."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpu_rf.backends.interface import Prunings
from gpu_rf.backends.numpy.out_of_bag.held_out import CodeTrees, map_trees
from gpu_rf.backends.numpy.predicting.prediction import WALKERS
from gpu_rf.core.arrays import Ints, Mask
from gpu_rf.core.held_out import HeldOut
from gpu_rf.core.host_codes import HostCodes
from gpu_rf.forest import Forest

# With fewer trees at once, most of the time would go to adding their totals to the others.
LEAST_TREES = 3
# Each thread has totals of its own, and together they stay within this.
THREADS_BYTES = 2**29


class NumpyPrunedTally:
    def __init__(
        self, codes: HostCodes, held_out: HeldOut, n_threads: int, prunings: Prunings
    ) -> None:
        self._codes, self._held_out, self._prunings = codes, held_out, prunings
        self._totals = np.zeros((held_out.n_rows, len(prunings), prunings.n_values), np.int64)
        self._n_threads = min(n_threads, max(1, THREADS_BYTES // self._totals.nbytes))

    def add(self, part: Forest, first_tree: int) -> None:
        n_trees = max(LEAST_TREES, WALKERS // self._codes.n_rows)
        for totals in map_trees(
            self._tally, self._codes, self._held_out, part, first_tree, self._n_threads, n_trees
        ):
            self._totals += totals.reshape(self._totals.shape)

    def totals(self, pruning: int) -> Ints:
        return self._totals[:, pruning]

    def _tally(self, trees: CodeTrees) -> Ints:
        forest, prunings = trees.forest, self._prunings
        is_out = np.stack(list(trees.left_out()))
        leaf_rows = None
        if prunings.needs_rows:
            # A drawn group may have rows of weight 0.
            is_scored = self._held_out.is_scored
            is_in = ~is_out if is_scored is None else ~is_out & is_scored
            leaf_rows = np.bincount(_leaves(trees, is_in)[1], minlength=forest.n_nodes)
        rows, leaves = _leaves(trees, is_out)
        is_reached = np.zeros(forest.n_nodes, np.bool_)
        is_reached[leaves] = True
        ends = _ends(forest, prunings.stops(forest, leaf_rows), len(prunings))[is_reached]
        values = prunings.values(forest).astype(np.int64).take(ends, axis=0, mode="wrap")
        cells = rows, (np.cumsum(is_reached) - 1).take(leaves)
        shape = self._held_out.n_rows, len(ends)
        reaches = sparse.csr_array((np.ones_like(rows), cells), shape)
        return np.asarray(reaches @ values.reshape(len(ends), self._totals[0].size))


def _leaves(trees: CodeTrees, walks: Mask) -> tuple[Ints, Ints]:
    """The row and the leaf of each of these (trees, rows) walks."""
    tree, rows = walks.nonzero()
    return rows, trees.walk(trees.forest.roots().take(tree), rows)


def _ends(forest: Forest, stops: NDArray[np.uint32], n_prunings: int) -> NDArray[np.int32]:
    """(nodes, prunings): the node on the way to each leaf at which each pruning stops."""
    octets = stops.view(np.uint8).reshape(-1, 4)
    is_stop = np.unpackbits(octets, axis=1, count=n_prunings, bitorder="little")
    # A path has one stop for each pruning, so the sum along it is that node.
    ends = is_stop * np.arange(forest.n_nodes, dtype=np.int32)[:, None]
    for _, nodes, left in forest.splits_by_depth():
        above = ends.take(nodes, axis=0, mode="wrap")
        ends[left] += above
        ends[left + 1] += above
    return np.asarray(ends)
