"""The nodes at one depth of a batch, and their rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.growing.inputs import GrowthInputs
from gpu_rf.core.arrays import Floats, Ints
from gpu_rf.core.streams import Keys

Trees = NDArray[np.unsignedinteger[Any]]  # as narrow as can be, for a radix sort


@dataclass(frozen=True)
class Ranges:
    """The inherited code ranges of the nodes that are too large to measure theirs."""

    of_node: Ints  # per node: its line of `bounds`, meaningless for a smaller node
    bounds: NDArray[np.int32]  # (large nodes, features, 2): low and high


@dataclass(frozen=True)
class Frontier:
    """The nodes at one depth of a batch, end to end, each with its rows in ascending order.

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
    measured_targets: tuple[Floats, Floats] | None = None  # `target_range`, with several outputs
    # (trees, rows): each row's place in `entries`, or one beyond them. Only for sparse columns.
    entry_of_row: NDArray[np.uint32] | None = None

    def with_entry_of_row(self, n_rows: int) -> "Frontier":
        entry_of_row = np.full(len(self.root_weight) * n_rows, len(self.entries), np.uint32)
        cells = (self.tree.astype(np.int64) * n_rows).repeat(self.size)
        cells += rows_of(self.entries)
        entry_of_row[cells] = np.arange(len(cells), dtype=np.uint32)
        return replace(self, entry_of_row=entry_of_row)

    def with_measured_targets(self, inputs: GrowthInputs) -> "Frontier":
        y_min, y_max = np.empty((2, len(inputs.targets), len(self.size)))
        rows = rows_of(self.entries)
        for output, y in enumerate(inputs.targets):
            targets = y.take(rows, mode="wrap")
            np.minimum.reduceat(targets, self.start, out=y_min[output])
            np.maximum.reduceat(targets, self.start, out=y_max[output])
        return replace(self, measured_targets=(y_min, y_max))

    def open_nodes(self, inputs: GrowthInputs) -> Ints:
        """The nodes that may split, largest first."""
        rules = inputs.rules
        if rules.max_depth is not None and self.depth >= rules.max_depth:
            return np.empty(0, np.int64)
        nodes = np.flatnonzero(self.size >= rules.min_rows_to_split)
        first, last = self.end_rows(nodes)
        nodes = nodes[inputs.sort_keys[first] != inputs.sort_keys[last]]
        by_size = np.sort(-self.size[nodes] << 32 | nodes)
        return by_size & 0xFFFFFFFF

    def end_rows(self, nodes: Ints) -> tuple[Ints, Ints]:
        """The first and the last row of each of these nodes."""
        start = self.start[nodes]
        return rows_of(self.entries[start]), rows_of(self.entries[start + self.size[nodes] - 1])

    def target_range(self, inputs: GrowthInputs, nodes: Ints) -> tuple[Floats, Floats]:
        """(outputs, nodes): the least and the greatest target."""
        if self.measured_targets is None:
            first, last = self.end_rows(nodes)
            return inputs.targets.take(first, axis=1), inputs.targets.take(last, axis=1)
        y_min, y_max = self.measured_targets
        return y_min.take(nodes, axis=1), y_max.take(nodes, axis=1)


def pack_entries(rows: Ints, weights: NDArray[np.uint32]) -> Ints:
    """A row and its weight in one word, so that they move together."""
    return weights.astype(np.int64) << 32 | rows


def rows_of(entries: Ints) -> Ints:
    return entries & 0xFFFFFFFF


def weights_of(entries: Ints) -> Ints:
    return entries >> 32
