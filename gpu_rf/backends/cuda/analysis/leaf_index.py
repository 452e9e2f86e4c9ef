"""The host side of kernels/analysis/leaf_index.cu, quantiles.cu and neighbours.cu."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.cuda.chunks import empty_result, fill_rows, map_chunks, shrinking
from gpu_rf.backends.cuda.device import Device, DeviceArray
from gpu_rf.backends.cuda.sampler import DeviceSampler
from gpu_rf.backends.cuda.shapes import WARP_SIZE, LaunchShapes, per_thread
from gpu_rf.backends.cuda.transfer import CHUNKS_AHEAD, map_rows
from gpu_rf.backends.interface import Matrix, Predictor
from gpu_rf.core.arrays import divide_up, slices
from gpu_rf.core.held_out import TREES_AT_ONCE
from gpu_rf.core.leaf_index import LeafRows
from gpu_rf.core.sampler import Sampler
from gpu_rf.kernels import kernels_of, struct_dtype

# A key, its room in the sort, and the leaf that it comes from.
BYTES_PER_KEY = 24
# A key has 32 bits for its node.
MAX_BATCH_NODES = 2**32 - 1
_SWEEP_PLAN = struct_dtype("analysis/neighbours.cu", "SweepPlan")
_STRAND = struct_dtype("analysis/neighbours.cu", "Strand")


def find_leaves(
    device: Device, shapes: LaunchShapes, predictor: Predictor, X: Matrix, out: NDArray[Any]
) -> None:
    """Write each row's leaves to `out`. They are narrowed to its dtype before the download."""

    def narrow_leaves(rows: DeviceArray, narrow: DeviceArray) -> None:
        leaves = predictor.apply(rows)
        kernel = kernels_of("analysis/leaf_index.cu")["narrow_leaves"]
        per_thread(device, shapes, kernel, leaves.size, leaves, leaves.size, out.itemsize, narrow)

    step = _chunk_rows(device, shapes, X, out[:1].nbytes, held=8 * out.shape[1])
    fill_rows(device, X, step, narrow_leaves, out)


class CudaLeafIndex:
    """Keeps each leaf's members on the device. Rows to look up stream through it in chunks."""

    def __init__(self, device: Device, shapes: LaunchShapes, source: LeafRows) -> None:
        self._device, self._shapes, self._source = device, shapes, source
        self._per_thread = partial(per_thread, device, shapes)
        self._n_outputs, n_trees, n_members = len(source.rows), source.n_trees, source.n_members
        self._node_bounds = source.node_bounds()
        self._roots = device.upload(self._node_bounds)
        self._starts = device.empty(int(self._node_bounds[-1]) + 1, np.uint64)
        self._members = device.empty((self._n_outputs, n_trees * n_members), np.uint32)
        self._values = None if source.values is None else device.upload(source.values)
        self._weights = self._running = None
        if source.weights is not None:
            self._weights = device.upload(source.weights)
            self._running = device.zeros((self._n_outputs, n_trees * (n_members + 1)), np.uint32)

        rows = device.upload(source.rows)
        most_keys = min(shapes.sorted_values, device.free_memory() // (2 * BYTES_PER_KEY))
        most_trees = MAX_BATCH_NODES // int(source.tree_size.max())
        step = max(1, min(most_keys // len(source.leaves), most_trees))
        map_chunks(n_trees, step, partial(self._index_trees, rows), "the index of one tree")

    def quantiles(self, predictor: Predictor, X: Matrix, quantiles: NDArray[np.float64]) -> Any:
        device, find = self._device, self._quantile_finder(quantiles)
        out = empty_result(device, X, (self._n_outputs, len(quantiles)), np.float64)
        row_bytes = 8 * self._n_outputs * len(quantiles)
        step = _chunk_rows(device, self._shapes, X, row_bytes, held=8 * self._source.n_trees)
        return fill_rows(device, X, step, lambda rows, part: find(predictor.apply(rows), part), out)

    def left_out_quantiles(
        self, sampler: Sampler, quantiles: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        device, leaves = self._device, self._source.leaves
        is_listed = self._source.homes is None  # Otherwise no tree that left a row out lists it.
        own = device.upload(self._source.members_of_rows()) if is_listed else None
        find = self._quantile_finder(quantiles, self._mark_bags(sampler), own)
        out = np.empty((len(leaves), self._n_outputs, len(quantiles)))

        def find_chunk(rows: slice) -> None:
            part = device.empty(out[rows].shape, out.dtype)
            find(device.upload(leaves[rows]), part, rows.start)
            out[rows] = device.download(part)

        step = _chunk_rows(device, self._shapes, leaves, out[:1].nbytes)
        map_chunks(len(leaves), step, find_chunk, "the work on one row")
        return out

    def nearest(self, leaves: NDArray[Any], n_nearest: int) -> NDArray[np.uint64]:
        device, shapes, source = self._device, self._shapes, self._source
        tile_members = min(shapes.neighbour_tile_members, source.n_members)
        most_listed = min(n_nearest + max(n_nearest, shapes.neighbour_threads), source.n_members)
        n_candidates = min(most_listed + tile_members, source.n_members)
        # As many strands to a leaf as a typical one has members in a tile.
        in_tile = int(self._typical_leaf_size * tile_members / source.n_members)
        strand_bits = min(max(in_tile, 1), WARP_SIZE).bit_length() - 1
        key_bits = source.member_bits + source.n_trees.bit_length()
        fields = n_candidates, most_listed, n_nearest, source.member_bits, key_bits, strand_bits
        plan = np.array((*fields, tile_members), _SWEEP_PLAN)

        n_strands, empty = source.n_trees << strand_bits, device.empty
        in_memory = device.free_memory() // (4 * (_STRAND.itemsize * n_strands + 8 * n_candidates))
        n_resident = shapes.neighbour_blocks_per_multiprocessor * device.n_multiprocessors
        strands, candidates = shrinking(
            min(n_resident, in_memory, len(leaves)),
            lambda n: (empty((n, n_strands), _STRAND), empty((n, n_candidates), np.uint64)),
            "the neighbours of one row",
        )
        n_blocks = strands.shape[0]

        def find_nearest(chunk: DeviceArray) -> DeviceArray:
            nearest = device.zeros((chunk.shape[0], n_nearest), np.uint64)
            device.launch(
                kernels_of("analysis/neighbours.cu")["find_nearest"], min(n_blocks, chunk.shape[0]),
                shapes.neighbour_threads, chunk, self._roots, self._shape(chunk), self._starts,
                self._members, plan, strands, candidates, nearest, shared_bytes=4 * tile_members,
            )  # fmt: skip
            return nearest

        out = np.empty((len(leaves), n_nearest), np.uint64)
        step = _chunk_rows(device, shapes, leaves, 8 * n_nearest)
        # Short launches, so that Ctrl-C is heard even when leaves are huge.
        visits = int(self._typical_leaf_size * source.n_trees)
        step = min(step, max(n_blocks, shapes.neighbour_launch_visits // visits))
        return shrinking(
            min(step, len(leaves)),
            lambda size: map_rows(device, leaves, size, find_nearest, out),
            "the work on one row",
        )

    @cached_property
    def _typical_leaf_size(self) -> float:
        """The mean size of a row's leaf in the first tree."""
        sizes = np.bincount(self._source.leaves[:, 0]).astype(np.float64)
        return float(sizes @ sizes / sizes.sum())

    def _index_trees(self, rows: DeviceArray, trees: slice) -> None:
        first, end = trees.start, trees.stop
        device, kernels = self._device, kernels_of("analysis/leaf_index.cu")
        n_members, bounds = self._source.n_members, self._node_bounds
        leaves = device.upload(self._source.listed_at[:, first:end])
        keys = device.empty((end - first) * n_members, np.uint64)
        for output in range(self._n_outputs):
            arguments = leaves, self._roots[first:end], self._shape(leaves), rows[output], keys
            self._per_thread(kernels["key_members"], keys.size, *arguments)
            device.sort(keys)
            members, running = self._members[output, first * n_members : end * n_members], None
            if self._running is not None:
                running = self._running[output, first * (n_members + 1) : end * (n_members + 1)]
            self._per_thread(
                kernels["list_members"], keys.size, keys, keys.size, n_members, rows[output],
                self._weights, members, running,
            )  # fmt: skip
            if running is not None:  # It wraps around, and differences within a tree stay right.
                device.cumsum(running)
        starts = self._starts[int(bounds[first]) : int(bounds[end]) + 1]
        self._per_thread(
            kernels["find_starts"], starts.size, keys, keys.size, first * n_members, starts.size,
            starts,
        )  # fmt: skip

    def _quantile_finder(
        self,
        quantiles: NDArray[np.float64],
        in_bag: DeviceArray | None = None,
        members_of_rows: DeviceArray | None = None,
    ) -> Callable[..., None]:
        on_device, source = self._device.upload(quantiles), self._source

        def find_quantiles(leaves: DeviceArray, out: DeviceArray, first_row: int = 0) -> None:
            self._per_thread(
                kernels_of("analysis/quantiles.cu")["find_quantiles"], out.size * WARP_SIZE, leaves,
                self._roots, self._shape(leaves), self._starts, self._members, self._running,
                self._values, source.tree_share, on_device, len(quantiles), in_bag, members_of_rows,
                self._weights, first_row, len(source.leaves), out,
            )  # fmt: skip

        return find_quantiles

    def _mark_bags(self, sampler: Sampler) -> DeviceArray:
        """(trees / 64, rows): a bit for each tree that drew the row."""
        device, (n_rows, n_trees) = self._device, self._source.leaves.shape
        on_device, trees = DeviceSampler(device, self._shapes, sampler), range(n_trees)
        in_bag = device.zeros((divide_up(n_trees, TREES_AT_ONCE), n_rows), np.uint64)
        for word, some in enumerate(slices(n_trees, TREES_AT_ONCE)):
            on_device.mark_bags(trees[some], in_bag[word])
        return in_bag

    def _shape(self, leaves: DeviceArray) -> NDArray[Any]:
        n_rows, n_trees = leaves.shape
        fields = n_rows, leaves.dtype.itemsize, n_trees, self._source.n_members, self._n_outputs
        return np.array(fields, struct_dtype("analysis/leaf_index.cuh", "IndexShape"))


def _chunk_rows(
    device: Device, shapes: LaunchShapes, X: Matrix, result_bytes: int, held: int = 0
) -> int:
    """How many rows of X to take at once, given each one's result and what is held beside it."""
    streamed = X.shape[1] * X.dtype.itemsize + result_bytes
    room = min(shapes.leaf_chunk_bytes, device.free_memory() // 2)
    return max(1, int(room // ((CHUNKS_AHEAD + 2) * streamed + held)))
