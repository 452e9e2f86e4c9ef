"""Each row's prediction by the trees that left it out.

The host side of kernels/out_of_bag/tally.cu.
"""

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.cuda.device import DeviceArray
from gpu_rf.backends.cuda.out_of_bag.held_out import CodeTrees, DeviceFit, map_trees
from gpu_rf.core.votes import Voting, voting_number
from gpu_rf.forest import Forest
from gpu_rf.kernels import struct_dtype


class CudaTally:
    def __init__(self, fit: DeviceFit, voting: Voting) -> None:
        self._fit, self._voting = fit, voting_number(voting)
        device, held_out = fit.device, fit.held_out
        n_rows, n_outputs = held_out.n_rows, held_out.n_outputs
        self._n_votes = device.zeros(n_rows, np.uint32)
        if held_out.n_classes:
            outputs = np.arange(n_outputs, dtype=np.uint16).repeat(np.diff(held_out.class_starts))
            self._output_of_class = device.upload(outputs)
            self._totals = device.zeros((n_rows, held_out.n_classes), np.uint64)
            self._tops = device.zeros((n_rows, n_outputs), np.uint16)
        else:
            running_mean = struct_dtype("out_of_bag/tally.cu", "RunningMean")
            self._totals = device.zeros((n_rows, n_outputs), running_mean)

    @property
    def state(self) -> list[DeviceArray]:
        """The arrays that hold the votes so far. Each has an entry for every row."""
        tops = [self._tops] if self._fit.held_out.n_classes else []
        return [self._n_votes, self._totals, *tops]

    def add(self, part: Forest, first_tree: int) -> NDArray[np.int64]:
        return np.concatenate(map_trees(self.add_at_once, part, first_tree))

    def add_at_once(self, part: Forest, first_tree: int) -> NDArray[np.int64]:
        """Add all these trees in one launch. If memory runs out, no vote has been added."""
        held_out = self._fit.held_out
        shape = part.n_trees, held_out.n_terms
        trees = CodeTrees(self._fit, "out_of_bag/tally.cu", part, first_tree, shape)
        if held_out.n_classes:
            trees.launch(
                "add_votes", held_out.n_rows, trees.in_bag, self._voting, self._output_of_class,
                self._n_votes, self._totals, self._tops, trees.sums,
            )  # fmt: skip
        else:
            trees.launch(
                "add_means", held_out.n_rows, trees.in_bag, self._n_votes, self._totals, trees.sums
            )
        return trees.download_sums()

    def share_error(self) -> int:
        fit, held_out, tables = self._fit, self._fit.held_out, self._fit.tables
        n_rows, n_outputs = held_out.n_rows, held_out.n_outputs
        sums = fit.zeroed_copies((1,), np.int64, min(fit.shapes.spread_sums, n_rows))
        fit.per_thread(
            fit.kernels("out_of_bag/tally.cu")["sum_share_errors"], n_rows * n_outputs,
            self._totals, n_rows, tables["class_starts"], n_outputs, tables["row_values"],
            tables.get("is_scored"), sums.size, sums,
        )  # fmt: skip
        return int(fit.device.download(sums).sum())

    def predictions(self) -> NDArray[np.float64]:
        fit, totals = self._fit, self._totals
        kernels = fit.kernels("out_of_bag/tally.cu")
        n_rows, n_outputs = totals.shape[0], fit.held_out.n_outputs
        found = fit.device.empty(totals.shape, np.float64)
        if fit.held_out.n_classes:
            kernel, args = kernels["read_votes"], (n_rows, fit.tables["class_starts"])
        else:
            kernel, args = kernels["read_means"], (self._n_votes, n_rows)
        fit.per_thread(kernel, n_rows * n_outputs, totals, *args, n_outputs, found)
        return fit.device.download(found)
