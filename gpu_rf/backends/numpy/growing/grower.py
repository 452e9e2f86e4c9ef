"""The NumPy `Grower` and `Batch`: they hold the state, and each stage's module does the work."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.growing.categories import rank_levels
from gpu_rf.backends.numpy.growing.collect import Collector
from gpu_rf.backends.numpy.growing.features import Choice, choose_features
from gpu_rf.backends.numpy.growing.level import Ints, Level, Problem, rows_of
from gpu_rf.backends.numpy.growing.partition import partition
from gpu_rf.backends.numpy.growing.sampling import draw_bags
from gpu_rf.backends.numpy.growing.search import Splits, find_splits
from gpu_rf.core.host_codes import HostCodes
from gpu_rf.core.host_memory import as_size
from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.sampler import expected_bag_rows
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
    """One fit's codes, targets and rules."""

    def __init__(
        self,
        codes: HostCodes,
        targets: NDArray[Any],
        rules: GrowthRules,
        n_threads: int,
        weights: NDArray[np.float64] | None = None,
    ) -> None:
        self._problem = Problem.of(codes, targets, rules, n_threads, weights)
        self._n_threads = n_threads

    @property
    def rules(self) -> GrowthRules:
        return self._problem.rules

    @property
    def n_workers(self) -> int:
        """Every thread, unless the data is so long and narrow that their trees would dwarf it."""
        codes = self._problem.codes
        budget = 2 * 4 * codes.n_rows * codes.n_features + THREAD_BYTES * self._n_threads
        return min(self._n_threads, max(1, (budget - self._shared_bytes()) // self._tree_bytes()))

    def trees_per_batch(self, n_trees: int) -> int:
        problem = self._problem
        n_levels = problem.ranker.table_size if problem.ranker else 0
        # Ranking a level takes about the memory of a row.
        load = max(self._level_bytes() // BYTES_PER_BAG_ROW, n_levels)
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
        return NumpyBatch(self._problem, trees, draw_bags(self._problem, trees))

    def _shared_bytes(self) -> int:
        problem = self._problem
        flag_bytes = 0 if problem.flags is None else problem.flags.words.nbytes
        lists = problem.sparse_columns
        list_bytes = lists.rows.nbytes + lists.codes.nbytes if lists else 0
        # The caller may still hold the codes and targets in their first order.
        copied = problem.codes.columns.nbytes + problem.targets.nbytes
        key_bytes = problem.sort_keys.nbytes if problem.rules.n_outputs > 1 else 0
        return 2 * copied + problem.original_row.nbytes + flag_bytes + list_bytes + key_bytes

    def _tree_bytes(self) -> int:
        # Drawing a bag counts every row's draws, and scoring levels sorts every row's target.
        rules, n_rows = self._problem.rules, self._problem.codes.n_rows
        per_row = 56 if rules.categorical and rules.is_regression else 4
        return max(self._level_bytes(), per_row * n_rows) + TILE_BYTES

    def _level_bytes(self) -> int:
        problem, rules = self._problem, self._problem.rules
        n_sums = rules.n_outputs - 1 + (rules.min_samples_leaf > 1) + 2 * bool(rules.categorical)
        entry_of_row = 4 * problem.codes.n_rows if problem.sparse_columns else 0
        n_bag_rows = expected_bag_rows(rules, problem.codes.n_rows)
        return (BYTES_PER_BAG_ROW + BYTES_PER_SUM * n_sums) * n_bag_rows + entry_of_row


class NumpyBatch:
    """Some trees that grow together, a level at a time."""

    _level: Level
    _open: Ints
    _choice: Choice
    _best: Splits

    def __init__(self, problem: Problem, trees: range, roots: Level) -> None:
        if problem.ranker:
            bags = rows_of(roots.entries), roots.size
            problem = replace(
                problem, ranks=rank_levels(problem.ranker, problem.codes, trees, *bags)
            )
        self._problem = problem
        self._collector = Collector(problem, trees)
        self._enter(roots)

    @property
    def n_open(self) -> int:
        return len(self._open)

    def choose_features(self) -> None:
        level, flags = self._level, self._problem.flags
        if flags is not None:
            varying = flags.in_nodes(rows_of(level.entries), level.start)
            self._level = replace(level, varying_flags=varying)
        if self._problem.sparse_columns:
            self._level = self._level.with_entry_of_row(self._problem.codes.n_rows)
        self._choice = choose_features(self._problem, self._level, self._open)

    def find_splits(self) -> None:
        self._best = find_splits(self._problem, self._level, self._choice)

    def partition(self) -> None:
        split_nodes, records, children = partition(self._problem, self._level, self._best)
        self._collector.add(self._level, split_nodes, records)
        self._enter(children)

    def collect(self) -> Forest:
        if len(self._level.size):
            # The last level has no open node, so all of it becomes leaves.
            self._best = find_splits(self._problem, self._level, Choice(self._open, self._open))
            self.partition()
        return self._collector.collect()

    def _enter(self, level: Level) -> None:
        rules = self._problem.rules
        if rules.is_regression and rules.n_outputs > 1:
            level = level.with_measured_targets(self._problem)
        self._level, self._open = level, level.open_nodes(self._problem)
