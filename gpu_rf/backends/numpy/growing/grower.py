"""The NumPy `Grower` and `Batch`: they hold the state, and each stage's module does the work."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.growing.categories import rank_levels
from gpu_rf.backends.numpy.growing.collect import Collector
from gpu_rf.backends.numpy.growing.features import Trials, choose_features
from gpu_rf.backends.numpy.growing.frontier import Frontier, rows_of
from gpu_rf.backends.numpy.growing.inputs import GrowthInputs
from gpu_rf.backends.numpy.growing.partition import partition
from gpu_rf.backends.numpy.growing.sampling import draw_bags
from gpu_rf.backends.numpy.growing.search import BestSplits, find_splits
from gpu_rf.core.arrays import Ints
from gpu_rf.core.host_codes import HostCodes
from gpu_rf.core.host_memory import as_size
from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.sampler import RowGroups, expected_bag_rows
from gpu_rf.forest import Forest

# The most distinct rows of a batch, and what its calls cost whatever its size, in rows.
BATCH_ROWS, BATCH_COST = 2**21, 2**17
# Threads on smaller batches than this only wait for the interpreter's lock.
LEAST_BATCH_ROWS = 2**15
# The most that a growing tree holds per distinct row, and a thread beside that.
BYTES_PER_BAG_ROW, TILE_BYTES = 38, 50 * 2**20
# What a row takes more for each further sum: an output's, a level's score, or the count of rows.
BYTES_PER_SUM = 8
# A fit may use twice its float32 input, and this much for each thread.
THREAD_BYTES = 200 * 10**6

# Once it has freed a block this large, glibc keeps a tile's arrays on the heap. Until then
# it may hand them back after every tile, and page faults cost up to half of a fit.
np.empty(31 * 2**20, np.uint8)


class NumpyGrower:
    """Grows batches of trees on the CPU, and sizes them to its threads and memory."""

    def __init__(
        self,
        codes: HostCodes,
        targets: NDArray[Any],
        rules: GrowthRules,
        n_threads: int,
        weights: NDArray[np.float64] | None = None,
        groups: RowGroups = None,
    ) -> None:
        self._inputs = GrowthInputs.of(codes, targets, rules, n_threads, weights, groups)
        self._n_threads = n_threads

    @property
    def rules(self) -> GrowthRules:
        return self._inputs.rules

    @property
    def n_workers(self) -> int:
        """The batches to grow at once: one a thread, unless their memory would dwarf the data's."""
        codes = self._inputs.codes
        budget = 2 * 4 * codes.n_rows * codes.n_features + THREAD_BYTES * self._n_threads
        return min(self._n_threads, max(1, (budget - self._shared_bytes()) // self._tree_bytes()))

    def trees_per_batch(self, n_trees: int) -> int:
        inputs = self._inputs
        n_levels = inputs.ranker.table_size if inputs.ranker else 0
        # Ranking a level takes about the memory of a row.
        load = max(self._frontier_bytes() // BYTES_PER_BAG_ROW, n_levels)
        most = max(1, min(n_trees, BATCH_ROWS // load))
        sizes = np.arange(min(most, max(1, LEAST_BATCH_ROWS // load)), most + 1)
        # What the busiest thread does: a batch in each whole round, and one of what is left.
        n_rounds, left = np.divmod(n_trees, sizes * self.n_workers)
        trees, batches = n_rounds * sizes + np.minimum(left, sizes), n_rounds + (left > 0)
        return int(sizes[np.argmin(trees * load + batches * BATCH_COST)])

    def bytes_needed(self) -> int:
        return self._shared_bytes() + self._tree_bytes()

    def use_less_memory(self, error: MemoryError) -> None:
        raise MemoryError(
            f"Not even one tree fits in memory: this fit needs about "
            f"{as_size(self.bytes_needed())}. Free some memory, or lower max_samples. ({error})"
        ) from None

    def draw_bags(self, trees: range) -> "NumpyBatch":
        return NumpyBatch(self._inputs, trees, draw_bags(self._inputs, trees))

    def _shared_bytes(self) -> int:
        inputs = self._inputs
        bit_bytes = 0 if inputs.bit_columns is None else inputs.bit_columns.words.nbytes
        lists = inputs.sparse_columns
        list_bytes = lists.rows.nbytes + lists.codes.nbytes if lists else 0
        # The caller may still hold the codes and targets in their first order.
        copied = inputs.codes.columns.nbytes + inputs.targets.nbytes
        key_bytes = inputs.sort_keys.nbytes if inputs.rules.n_outputs > 1 else 0
        return 2 * copied + inputs.original_row.nbytes + bit_bytes + list_bytes + key_bytes

    def _tree_bytes(self) -> int:
        # Drawing a bag counts every row's draws, and scoring levels sorts every row's target.
        rules, n_rows = self._inputs.rules, self._inputs.codes.n_rows
        drawing = 4 if self._inputs.sampler.bag_weight else 12
        per_row = 56 if rules.categorical and rules.is_regression else drawing
        return max(self._frontier_bytes(), per_row * n_rows) + TILE_BYTES

    def _frontier_bytes(self) -> int:
        inputs, rules = self._inputs, self._inputs.rules
        n_sums = rules.n_outputs - 1 + (rules.min_samples_leaf > 1) + 2 * bool(rules.categorical)
        entry_of_row = 4 * inputs.codes.n_rows if inputs.sparse_columns else 0
        n_bag_rows = expected_bag_rows(rules, inputs.codes.n_rows)
        return (BYTES_PER_BAG_ROW + BYTES_PER_SUM * n_sums) * n_bag_rows + entry_of_row


class NumpyBatch:
    """Some trees that grow together, a depth at a time."""

    _frontier: Frontier
    _open: Ints
    _trials: Iterator[Trials]  # made as the search asks, so that they stay in cache
    _best: BestSplits

    def __init__(self, inputs: GrowthInputs, trees: range, roots: Frontier) -> None:
        if inputs.ranker:
            bags = rows_of(roots.entries), roots.size
            inputs = replace(inputs, ranks=rank_levels(inputs.ranker, inputs.codes, trees, *bags))
        self._inputs = inputs
        self._collector = Collector(inputs, trees)
        self._enter(roots)

    @property
    def n_open(self) -> int:
        return len(self._open)

    def choose_features(self) -> None:
        if self._inputs.sparse_columns:
            self._frontier = self._frontier.with_entry_of_row(self._inputs.codes.n_rows)
        self._trials = choose_features(self._inputs, self._frontier, self._open)

    def find_splits(self) -> None:
        self._best = find_splits(self._inputs, self._frontier, self._trials)

    def partition(self) -> None:
        split_nodes, records, children = partition(self._inputs, self._frontier, self._best)
        self._collector.add(self._frontier, split_nodes, records)
        self._enter(children)

    def collect(self) -> Forest:
        if len(self._frontier.size):
            # The last frontier has no open node, so all of it becomes leaves.
            self._best = find_splits(self._inputs, self._frontier, [])
            self.partition()
        return self._collector.collect()

    def _enter(self, frontier: Frontier) -> None:
        rules = self._inputs.rules
        if rules.is_regression and rules.n_outputs > 1:
            frontier = frontier.with_measured_targets(self._inputs)
        self._frontier, self._open = frontier, frontier.open_nodes(self._inputs)
