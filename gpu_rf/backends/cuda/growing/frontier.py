"""The nodes at one depth, and their work queues. The host side of kernels/growing/frontier.cu."""

from enum import IntEnum
from typing import Any

import numpy as np

from gpu_rf.backends.cuda.device import DeviceArray
from gpu_rf.backends.cuda.growing.inputs import Bags, GrowthInputs
from gpu_rf.core.arrays import divide_up
from gpu_rf.kernels import constant, kernels_of, struct_dtype

NODE = struct_dtype("growing/batch.cuh", "Node")
SEARCH = struct_dtype("growing/batch.cuh", "Search")
BOUNDS = struct_dtype("growing/batch.cuh", "Bounds")
N_COUNTERS = constant("growing/frontier.cu", "N_COUNTERS")


class Size(IntEnum):
    """The queues of open nodes, by their distinct rows."""

    TINY = constant("growing/frontier.cu", "TINY")
    SMALL = constant("growing/frontier.cu", "SMALL")
    MEDIUM = constant("growing/frontier.cu", "MEDIUM")
    MEASURED = constant("growing/frontier.cu", "MEASURED")
    LARGE = constant("growing/frontier.cu", "LARGE")


class Frontier:
    """The nodes at one depth of a batch: room for `capacity` of them, until `fill` writes them."""

    def __init__(
        self, inputs: GrowthInputs, depth: int, entries: DeviceArray, capacity: int
    ) -> None:
        device, shapes = inputs.device, inputs.shapes
        self.depth, self.entries = depth, entries
        self.nodes = device.empty(capacity, NODE)
        self.searches = device.empty(capacity, SEARCH)
        self.queues = device.empty((len(Size), capacity), np.uint32)
        # A node's last part may be short, so each node adds at most one.
        self.chunk_nodes = device.empty(capacity + entries.size // shapes.chunk_rows, np.uint32)
        n_large = min(capacity, entries.size // inputs.rules.measured_rows)
        n_slabs = n_large + divide_up(entries.size, shapes.slab_rows)
        self.slab_nodes = device.empty(n_slabs, np.uint32)
        self.ranges: DeviceArray = None  # (large nodes, features)
        self.tried: DeviceArray = None  # (chunks, max_features), once features are chosen

    def fill(self, inputs: GrowthInputs, kernel: str, n_threads: int, *args: Any) -> None:
        """Run the kernel that writes the nodes, and read its counters: a depth's one host sync."""
        counters = inputs.device.zeros(N_COUNTERS, np.uint32)
        inputs.per_thread(
            kernels_of("growing/frontier.cu")[kernel], n_threads, inputs.kernel_rules, *args,
            self.entries, inputs.sort_keys, self.nodes, self.searches, self.queues, self.nodes.size,
            self.chunk_nodes, self.slab_nodes, counters,
        )  # fmt: skip
        counts: list[int] = inputs.device.download(counters).tolist()
        *self.n_queued, self.n_chunks, self.n_slabs, self.n_nodes = counts
        self.n_open = sum(self.n_queued)
        # The arguments of every kernel in which a warp owns a chunk of a node.
        self.chunks = self.entries, self.nodes, self.searches, self.n_chunks, self.chunk_nodes


def open_roots(inputs: GrowthInputs, trees: range, bags: Bags) -> Frontier:
    roots = Frontier(inputs, 0, bags.entries, len(trees))
    arguments = trees.start, len(trees), bags.chunk_starts, bags.root_weights
    roots.fill(inputs, "open_roots", len(trees), *arguments)
    _inherit_ranges(inputs, roots, None)
    return roots


def accept_splits(inputs: GrowthInputs, frontier: Frontier) -> DeviceArray:
    """Decide which nodes split. Returns the running count of those that do."""
    kernel, n_nodes = kernels_of("growing/frontier.cu")["accept_splits"], frontier.n_nodes
    splits_so_far = inputs.device.empty(n_nodes, np.uint32)
    nodes = n_nodes, frontier.nodes, frontier.searches, frontier.tried
    inputs.per_thread(kernel, n_nodes, inputs.kernel_rules, *nodes, splits_so_far)
    inputs.device.cumsum(splits_so_far)
    return splits_so_far


def open_children(
    inputs: GrowthInputs,
    parents: Frontier,
    splits_so_far: DeviceArray,
    left_before: DeviceArray,
    moved: DeviceArray,
) -> Frontier:
    children = Frontier(inputs, parents.depth + 1, moved, 2 * parents.n_open)
    children.fill(
        inputs, "open_children", 2 * parents.n_nodes, children.depth, parents.n_nodes,
        parents.nodes, parents.searches, splits_so_far, left_before,
    )  # fmt: skip
    _inherit_ranges(inputs, children, parents)
    return children


def _inherit_ranges(inputs: GrowthInputs, frontier: Frontier, parents: Frontier | None) -> None:
    n_large = frontier.n_queued[Size.LARGE]
    if not n_large:
        return
    frontier.ranges = inputs.device.empty((n_large, inputs.codes.n_features), BOUNDS)
    above = (parents.nodes, parents.searches, parents.ranges) if parents else (None, None, None)
    inputs.device.launch(
        kernels_of("growing/frontier.cu")["inherit_ranges"], n_large, inputs.shapes.block_threads,
        inputs.kernel_rules, inputs.codes.n_codes, frontier.queues[Size.LARGE], frontier.searches,
        *above, frontier.ranges,
    )  # fmt: skip
