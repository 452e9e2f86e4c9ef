"""Order the levels of categorical features. The host side of kernels/growing/categories.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.cuda.device import DeviceArray
from gpu_rf.backends.cuda.growing.frontier import Frontier, Size
from gpu_rf.backends.cuda.growing.inputs import Bags, GrowthInputs
from gpu_rf.backends.cuda.shapes import WARP_SIZE
from gpu_rf.core.arrays import divide_up, slices
from gpu_rf.core.categories import LevelRanker
from gpu_rf.kernels import constant, kernels_of, new_struct

FILE = "growing/categories.cu"
LEVEL_SUMS = constant("growing/level_keys.cuh", "N_SUMS")


class LevelOrders:
    """A batch's orders of levels: each tree's, made at once, and then those of each depth's nodes.

    `inputs` is the batch's own copy, which has the tables that the other stages read.
    """

    def __init__(self, inputs: GrowthInputs, ranker: LevelRanker, trees: range, bags: Bags) -> None:
        device, rules = inputs.device, inputs.rules
        self.inputs, self._kernels = inputs, kernels_of(FILE, Code=inputs.code_type)
        class_scores = ranker.class_scores(trees)
        self._tables = {"outputs": device.upload(ranker.outputs(trees))}
        self._tables["row_values"] = inputs.row_values
        if class_scores is not None:
            self._tables["class_scores"] = device.upload(class_scores)
        addresses = {name: device.address(table) for name, table in self._tables.items()}
        n_classes = 0 if class_scores is None else class_scores.shape[1]
        self._scores = new_struct(FILE, "RowScores", n_classes=n_classes, **addresses)
        self.tree_ranks = self._rank_for_trees(ranker, trees, bags)

        self._n_columns = min(rules.max_features, len(rules.categorical))
        self._most_levels = rules.most_set_levels
        code_dtype = inputs.codes.matrix.dtype
        self._entry_ranks = device.empty((self._n_columns, bags.entries.size), code_dtype)
        self._large_sums: DeviceArray = None
        self.inputs = inputs.with_ranks(device.upload(self.tree_ranks), self._entry_ranks)

    def rank_entries(self, frontier: Frontier) -> None:
        """Write the ranks that the searches see, once the features are chosen."""
        self._large_sums, chunks = None, (frontier.n_chunks, *frontier.chunks, frontier.tried)
        if self._most_levels and (n_large := frontier.n_queued[Size.LARGE]):
            shape = n_large, self._n_columns, self._most_levels, LEVEL_SUMS
            self._large_sums = self.inputs.device.zeros(shape, np.uint64)
            self._launch("sum_large_levels", *chunks, self._large_sums)
        self._launch("rank_entries", *chunks, self._large_sums, self._entry_ranks)

    def make_sets(self, frontier: Frontier) -> DeviceArray:
        """(nodes, words): the ranks that go left, once the splits are accepted."""
        shape = frontier.n_nodes, divide_up(self._most_levels, WARP_SIZE)
        sets = self.inputs.device.zeros(shape, np.uint32)
        if frontier.n_chunks:
            self._launch("write_sets", frontier.n_chunks, *frontier.chunks, self._large_sums, sets)
        return sets

    def _rank_for_trees(self, ranker: LevelRanker, trees: range, bags: Bags) -> NDArray[np.uint16]:
        device, n_chunks = self.inputs.device, bags.chunk_starts.size - 1
        sums = device.zeros((len(trees), ranker.table_size, LEVEL_SUMS), np.uint64)
        # A grid has under 2**31 blocks.
        for some in slices(len(ranker.features), max(1, 2**31 // n_chunks)):
            features = device.upload(ranker.features[some])
            self._launch(
                "sum_tree_levels", n_chunks * features.size, bags.entries, bags.chunk_starts,
                n_chunks, features, features.size, sums,
            )  # fmt: skip
        return ranker.ranks(trees, device.download(sums))

    def _launch(self, name: str, n_warps: int, *args: Any) -> None:
        kernel, inputs = self._kernels[name], self.inputs
        inputs.device.launch(
            kernel, divide_up(n_warps * WARP_SIZE, kernel.max_threads), kernel.max_threads,
            inputs.kernel_rules, self._scores, inputs.codes.matrix, inputs.codes.n_codes, *args,
        )  # fmt: skip
