"""One level's nodes and their work queues. The host side of kernels/growing/levels.cu."""

from enum import IntEnum
from typing import Any

import numpy as np

from gpu_rf.backends.cuda.device import DeviceArray
from gpu_rf.backends.cuda.growing.training import Bags, Training, divide_up
from gpu_rf.kernels import constant, kernels_of, struct_dtype

NODE = struct_dtype("growing/batch.cuh", "Node")
SEARCH = struct_dtype("growing/batch.cuh", "Search")
BOUNDS = struct_dtype("growing/batch.cuh", "Bounds")


class Size(IntEnum):
    """The queues of open nodes, by their distinct rows."""

    TINY = constant("growing/levels.cu", "TINY")
    SMALL = constant("growing/levels.cu", "SMALL")
    MEDIUM = constant("growing/levels.cu", "MEDIUM")
    MEASURED = constant("growing/levels.cu", "MEASURED")
    LARGE = constant("growing/levels.cu", "LARGE")


class Level:
    """Room for up to `capacity` nodes over `entries`, which `fill` then has a kernel write."""

    def __init__(self, training: Training, depth: int, entries: DeviceArray, capacity: int) -> None:
        device, shapes = training.device, training.shapes
        self.depth, self.entries = depth, entries
        self.nodes = device.empty(capacity, NODE)
        self.searches = device.empty(capacity, SEARCH)
        self.queues = device.empty((len(Size), capacity), np.uint32)
        # A node's last part may be short, so each node adds at most one.
        self.chunk_nodes = device.empty(capacity + entries.size // shapes.chunk_rows, np.uint32)
        n_large = min(capacity, entries.size // training.rules.measured_rows)
        self.slab_nodes = device.empty(
            n_large + divide_up(entries.size, shapes.slab_rows), np.uint32
        )
        self.ranges: DeviceArray = None  # (large nodes, features)

    def fill(self, training: Training, kernel: str, n_threads: int, *args: Any) -> None:
        """Run the kernel that writes the nodes, and read its counters: a level's one host sync."""
        counters = training.device.zeros(len(Size) + 3, np.uint32)
        training.per_thread(
            kernels_of("growing/levels.cu")[kernel],
            n_threads,
            *(training.kernel_rules, *args, self.entries, training.sort_keys),
            *(self.nodes, self.searches, self.queues, self.nodes.size),
            *(self.chunk_nodes, self.slab_nodes, counters),
        )
        counts: list[int] = training.device.download(counters).tolist()
        *self.n_queued, self.n_chunks, self.n_slabs, self.n_nodes = counts
        self.n_open = sum(self.n_queued)


def open_roots(training: Training, trees: range, bags: Bags) -> Level:
    roots = Level(training, 0, bags.entries, len(trees))
    roots.fill(
        training,
        "open_roots",
        len(trees),
        trees.start,
        len(trees),
        bags.chunk_starts,
        bags.root_weights,
    )
    _inherit_ranges(training, roots, None)
    return roots


def accept_splits(training: Training, level: Level) -> DeviceArray:
    """Settle which nodes split. Returns how many do, up to and with each node."""
    splits_so_far = training.device.empty(level.n_nodes, np.uint32)
    training.per_thread(
        kernels_of("growing/levels.cu")["accept_splits"],
        level.n_nodes,
        *(training.kernel_rules, level.n_nodes, level.nodes, level.searches, splits_so_far),
    )
    training.device.cumsum(splits_so_far)
    return splits_so_far


def open_children(
    training: Training,
    parents: Level,
    splits_so_far: DeviceArray,
    left_before: DeviceArray,
    moved: DeviceArray,
) -> Level:
    children = Level(training, parents.depth + 1, moved, 2 * parents.n_open)
    children.fill(
        training,
        "open_children",
        2 * parents.n_nodes,
        *(children.depth, parents.n_nodes, parents.nodes, parents.searches),
        *(splits_so_far, left_before),
    )
    _inherit_ranges(training, children, parents)
    return children


def _inherit_ranges(training: Training, level: Level, parents: Level | None) -> None:
    n_large = level.n_queued[Size.LARGE]
    if not n_large:
        return
    level.ranges = training.device.empty((n_large, training.codes.n_features), BOUNDS)
    training.device.launch(
        kernels_of("growing/levels.cu")["inherit_ranges"],
        *(n_large, training.shapes.block_threads),
        *(training.kernel_rules, training.codes.n_codes, level.queues[Size.LARGE], level.searches),
        *((parents.nodes, parents.searches, parents.ranges) if parents else (None, None, None)),
        level.ranges,
    )
