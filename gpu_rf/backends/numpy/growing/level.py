"""The nodes of one level of a batch, and their rows."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.growing.categories import CodeRanks
from gpu_rf.backends.numpy.growing.flags import Flags, Words
from gpu_rf.backends.numpy.growing.sparse_columns import SparseColumns
from gpu_rf.core.categories import LevelRanker
from gpu_rf.core.host_codes import HostCodes
from gpu_rf.core.outputs import sort_keys
from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.sampler import BagBalancer, Sampler
from gpu_rf.core.streams import Keys

Ints = NDArray[np.int64]
Shorts = NDArray[np.uint16]
Floats = NDArray[np.float64]
Features = NDArray[np.uint32]
Mask = NDArray[np.bool_]
Trees = NDArray[np.unsignedinteger[Any]]  # as narrow as can be, for a radix sort
CodeArray = NDArray[np.unsignedinteger[Any]]


@dataclass(frozen=True)
class Problem:
    """What every stage of a fit reads, and none changes.

    Rows are numbered in order of sort key, so a node's gathers ascend and a class's rows share
    cache lines. Only `sampler` and `balancer` know the rows by their first numbers.
    """

    codes: HostCodes
    targets: NDArray[Any]  # (outputs, rows)
    sort_keys: NDArray[Any]  # the target itself, if there is only one
    original_row: NDArray[np.int32]
    rules: GrowthRules
    flags: Flags | None
    sparse_columns: SparseColumns | None
    sampler: Sampler
    balancer: BagBalancer | None
    ranker: LevelRanker | None
    trends: NDArray[np.int8] | None  # per feature: its monotonic constraint
    ranks: CodeRanks | None = None  # Only a batch's own copy has them.

    @staticmethod
    def of(
        codes: HostCodes,
        targets: NDArray[Any],
        rules: GrowthRules,
        n_threads: int,
        weights: Floats | None = None,
    ) -> "Problem":
        keys = targets if rules.n_outputs == 1 else sort_keys(targets)
        # A stable sort of labels is a radix sort.
        order = np.argsort(keys, kind="stable" if keys.dtype.kind == "u" else None)
        columns = np.empty_like(codes.columns)

        def reorder(source: CodeArray, target: CodeArray) -> None:
            source.take(order, axis=1, out=target, mode="wrap")

        with ThreadPoolExecutor(n_threads) as pool:
            parts = (np.array_split(array, n_threads) for array in (codes.columns, columns))
            list(pool.map(reorder, *parts))
        codes = replace(codes, columns=columns)
        by_output = targets.reshape(len(targets), -1).T.take(order, axis=1)
        in_order = None if weights is None else weights[order]
        return Problem(
            codes=codes,
            targets=by_output,
            sort_keys=by_output[0] if rules.n_outputs == 1 else keys[order],
            original_row=order.astype(np.int32),
            rules=rules,
            flags=Flags.of(codes, rules.max_features),
            sparse_columns=SparseColumns.of(codes, rules),
            sampler=Sampler.of(rules, codes.n_rows, weights),
            balancer=BagBalancer(targets, rules) if rules.balance_bags else None,
            ranker=LevelRanker(codes, by_output.T, rules, in_order) if rules.categorical else None,
            trends=np.array(rules.monotonic, np.int8) if rules.monotonic else None,
        )

    def gather(self, features: NDArray[np.integer[Any]], rows: Ints) -> CodeArray:
        """The codes at these features and rows, which broadcast."""
        return self.codes_at(features.astype(np.int64, copy=False) * self.codes.n_rows + rows)

    def codes_at(self, positions: Ints) -> CodeArray:
        # Here and elsewhere nothing wraps: this is only the fastest of `take`'s modes.
        return self.codes.columns.reshape(-1).take(positions, mode="wrap")


@dataclass(frozen=True)
class Ranges:
    """The inherited code ranges of the nodes that are too large to measure theirs."""

    of_node: Ints  # per node: its line of `bounds`, meaningless for a smaller node
    bounds: NDArray[np.int32]  # (large nodes, features, 2): low and high


@dataclass(frozen=True)
class Level:
    """Nodes end to end, each with its rows in ascending order.

    So a node's first and last rows bound its sort keys. With one output they bound its targets,
    and each class is one run.
    """

    depth: int
    entries: Ints  # per row of a node: see `pack_entries`
    start: Ints  # per node: its first entry
    size: Ints  # per node: its distinct rows
    weight: Ints
    key: Keys
    tree: Trees  # per node: its tree's place in the batch
    root_weight: Ints  # per tree
    ranges: Ranges
    varying_flags: Words | None = None  # see `Flags.in_nodes`
    measured_targets: tuple[Floats, Floats] | None = None  # `target_range`, with several outputs
    # (trees, rows): each row's place in `entries`, or one beyond them. Only for sparse columns.
    entry_of_row: NDArray[np.uint32] | None = None

    def with_entry_of_row(self, n_rows: int) -> "Level":
        entry_of_row = np.full(len(self.root_weight) * n_rows, len(self.entries), np.uint32)
        cells = (self.tree.astype(np.int64) * n_rows).repeat(self.size)
        cells += rows_of(self.entries)
        entry_of_row[cells] = np.arange(len(cells), dtype=np.uint32)
        return replace(self, entry_of_row=entry_of_row)

    def with_measured_targets(self, problem: Problem) -> "Level":
        y_min, y_max = np.empty((2, len(problem.targets), len(self.size)))
        rows = rows_of(self.entries)
        for output, y in enumerate(problem.targets):
            targets = y.take(rows, mode="wrap")
            np.minimum.reduceat(targets, self.start, out=y_min[output])
            np.maximum.reduceat(targets, self.start, out=y_max[output])
        return replace(self, measured_targets=(y_min, y_max))

    def open_nodes(self, problem: Problem) -> Ints:
        """The nodes that may split, largest first."""
        rules = problem.rules
        if rules.max_depth is not None and self.depth >= rules.max_depth:
            return np.empty(0, np.int64)
        nodes = np.flatnonzero(self.size >= rules.min_rows_to_split)
        first, last = self.end_rows(nodes)
        nodes = nodes[problem.sort_keys[first] != problem.sort_keys[last]]
        by_size = np.sort(-self.size[nodes] << 32 | nodes)
        return by_size & 0xFFFFFFFF

    def end_rows(self, nodes: Ints) -> tuple[Ints, Ints]:
        """The first and the last row of each of these nodes."""
        start = self.start[nodes]
        return rows_of(self.entries[start]), rows_of(self.entries[start + self.size[nodes] - 1])

    def target_range(self, problem: Problem, nodes: Ints) -> tuple[Floats, Floats]:
        """(outputs, nodes): the least and the greatest target."""
        if self.measured_targets is None:
            first, last = self.end_rows(nodes)
            return problem.targets.take(first, axis=1), problem.targets.take(last, axis=1)
        y_min, y_max = self.measured_targets
        return y_min.take(nodes, axis=1), y_max.take(nodes, axis=1)


def pack_entries(rows: Ints, weights: NDArray[np.uint32]) -> Ints:
    """A row and its weight in one word, so that they move together."""
    return weights.astype(np.int64) << 32 | rows


def rows_of(entries: Ints) -> Ints:
    return entries & 0xFFFFFFFF


def weights_of(entries: Ints) -> Ints:
    return entries >> 32


def starts_of(sizes: Ints) -> Ints:
    """Where each run starts, when runs of these sizes lie end to end."""
    return np.cumsum(sizes) - sizes


def spans(starts: Ints, sizes: Ints) -> Ints:
    """The ranges `start` to `start + size`, end to end."""
    positions = np.repeat(starts - starts_of(sizes), sizes)
    positions += np.arange(len(positions))
    return positions


def run_starts(values: NDArray[Any]) -> Ints:
    """Where each run of equal values starts."""
    changes = np.empty(len(values), np.bool_)
    changes[:1] = True
    np.not_equal(values[1:], values[:-1], out=changes[1:])
    return changes.nonzero()[0]
