"""Grow batches of trees on one GPU: the stages in order, and how many trees fit at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpu_rf.backends.cuda.device import Device, DeviceArray
from gpu_rf.backends.cuda.growing import features
from gpu_rf.backends.cuda.growing.categories import LevelOrders
from gpu_rf.backends.cuda.growing.collect import collect
from gpu_rf.backends.cuda.growing.frontier import open_roots
from gpu_rf.backends.cuda.growing.inputs import Bags, GrowthInputs
from gpu_rf.backends.cuda.growing.memory import MemoryNeed
from gpu_rf.backends.cuda.growing.partition import partition
from gpu_rf.backends.cuda.growing.search import SplitSearch
from gpu_rf.core.arrays import divide_up, even_size
from gpu_rf.forest import Forest

# A node names its tree in 16 bits, and its rows by positions of 31.
MAX_BATCH_TREES = 2**16
MAX_BATCH_ROWS = 2**31
# A streamed batch's bags are made on the host, and each lists as many chunks as all have.
MAX_STREAMED_TREES = 256
MAX_STREAMED_ROWS = 2**26
# What is left over absorbs the memory pool's fragments, and bags larger than the mean.
MEMORY_SHARE = 0.8


class CudaBatch:
    """Some trees that grow together, a depth at a time. Rows move between two arrays in turn."""

    def __init__(self, inputs: GrowthInputs, trees: range, bags: Bags) -> None:
        device = inputs.device
        self._orders = None
        if inputs.ranker:
            self._orders = LevelOrders(inputs, inputs.ranker, trees, bags)
            inputs = self._orders.inputs
        n_entries = bags.entries.size
        self._inputs, self._search, self._trees = inputs, SplitSearch(inputs, n_entries), trees
        self._entries = (bags.entries, device.empty(n_entries, np.uint64))
        self._goes_left = device.empty(n_entries, np.uint8)
        self._frontier = open_roots(inputs, trees, bags)
        self._nodes_by_depth = [self._frontier.nodes]
        self._sets_by_depth: list[DeviceArray] = []

    @property
    def n_open(self) -> int:
        return self._frontier.n_open

    def choose_features(self) -> None:
        features.choose_features(self._inputs, self._frontier)

    def find_splits(self) -> None:
        if self._orders:
            self._orders.rank_entries(self._frontier)
        self._search.find_splits(self._frontier)

    def partition(self) -> None:
        moved = self._entries[1 - self._frontier.depth % 2]
        children = partition(self._inputs, self._frontier, self._goes_left, moved)
        self._keep_sets()
        self._frontier = children
        if self._frontier.n_nodes:
            self._nodes_by_depth.append(self._frontier.nodes[: self._frontier.n_nodes])

    def collect(self) -> Forest:
        if self._frontier.n_nodes:
            self._keep_sets()
        del self._frontier, self._goes_left, self._search
        by_depth, ranker = (self._nodes_by_depth, self._sets_by_depth), self._inputs.ranker
        forest, sets = collect(self._inputs, self._trees, *by_depth, self._entries)
        if ranker and self._orders:
            return ranker.with_levels(forest, self._orders.tree_ranks, sets)
        return forest

    def _keep_sets(self) -> None:
        if self._orders and self._inputs.rules.most_set_levels:
            self._sets_by_depth.append(self._orders.make_sets(self._frontier))


class Layout(NamedTuple):
    """One way to hold a fit's rows while trees grow."""

    is_streamed: bool
    load: Callable[[], GrowthInputs]


class CudaGrower:
    """Grows trees in the first of `layouts` that fits. The fit has `available` bytes in all."""

    n_workers = 1

    def __init__(
        self, device: Device, need: MemoryNeed, available: int, layouts: list[Layout]
    ) -> None:
        self._device, self._need, self._layouts = device, need, layouts
        self.rules, self.available = need.rules, available
        self._inputs: GrowthInputs | None = None

    def trees_per_batch(self, n_trees: int) -> int:
        self._loaded()
        need, free = self._need, self._device.free_memory()
        is_streamed = self._layouts[0].is_streamed
        in_memory = int(MEMORY_SHARE * free / need.for_a_tree(is_streamed))
        # The staged search has a block for every few features of every few dozen rows.
        blocks_per_row = divide_up(self.rules.max_features, 64)
        if is_streamed:
            most_rows = min(MAX_STREAMED_ROWS, MAX_BATCH_ROWS // blocks_per_row)
            in_range = min(most_rows // need.bag_rows, MAX_STREAMED_TREES)
        else:
            in_range = min(MAX_BATCH_ROWS // (need.n_rows * blocks_per_row), MAX_BATCH_TREES)
        return even_size(n_trees, min(in_memory, in_range))

    @property
    def can_use_less_memory(self) -> bool:
        return len(self._layouts) > 1

    def use_less_memory(self, error: MemoryError) -> None:
        if not self.can_use_less_memory:
            raise self._need.refusal(self.available) from None
        self._layouts, self._inputs = self._layouts[1:], None

    def draw_bags(self, trees: range) -> CudaBatch:
        inputs, bags = self._loaded().draw_bags(trees)
        return CudaBatch(inputs, trees, bags)

    def _loaded(self) -> GrowthInputs:
        self._inputs = self._inputs or self._layouts[0].load()
        return self._inputs
