"""Tally many prunings of the same trees. The host side of kernels/out_of_bag/pruned_tally.cu."""

import numpy as np

from gpu_rf.backends.cuda.out_of_bag.held_out import CodeTrees, DeviceFit, map_trees
from gpu_rf.backends.interface import Prunings
from gpu_rf.core.arrays import Ints
from gpu_rf.forest import Forest


class CudaPrunedTally:
    def __init__(self, fit: DeviceFit, prunings: Prunings) -> None:
        self._fit, self._prunings = fit, prunings
        shape = len(prunings), fit.held_out.n_rows, prunings.n_values
        self._totals = fit.device.zeros(shape, np.uint64)

    def add(self, part: Forest, first_tree: int) -> None:
        map_trees(self._add_at_once, part, first_tree)

    def totals(self, pruning: int) -> Ints:
        return self._fit.device.download(self._totals[pruning]).view(np.int64)

    def _add_at_once(self, part: Forest, first_tree: int) -> None:
        """If memory runs out, nothing has been added."""
        device, n_rows, prunings = self._fit.device, self._fit.held_out.n_rows, self._prunings
        trees = CodeTrees(self._fit, "out_of_bag/pruned_tally.cu", part, first_tree, (1,))
        leaf_rows = None
        if prunings.needs_rows:
            counts = device.zeros(part.n_nodes, np.uint32)
            trees.launch("count_leaf_rows", n_rows, trees.in_bag, counts)
            leaf_rows = device.download(counts)
        tables = map(device.upload, (prunings.stops(part, leaf_rows), prunings.values(part)))
        trees.launch("add_prunings", n_rows, trees.in_bag, *tables, prunings.n_values, self._totals)
