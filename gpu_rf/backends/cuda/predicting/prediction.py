"""The host side of kernels/predicting/prediction.cu."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpu_rf.backends.cuda.chunks import empty_result, fill_rows
from gpu_rf.backends.cuda.device import Device, DeviceArray
from gpu_rf.backends.cuda.encoding.matrix import matrix_arguments
from gpu_rf.backends.cuda.predicting.packing import pack_forest
from gpu_rf.backends.cuda.shapes import WARP_SIZE, LaunchShapes, per_thread
from gpu_rf.backends.cuda.transfer import CHUNKS_AHEAD
from gpu_rf.backends.interface import Matrix
from gpu_rf.core.arrays import divide_up
from gpu_rf.core.outputs import output_axis
from gpu_rf.core.values import infinity_error
from gpu_rf.core.votes import Voting, voting_number
from gpu_rf.forest import Forest
from gpu_rf.kernels import constant, kernels_of, struct_dtype
from gpu_rf.limits import MAX_ROWS

TREES_PER_THREAD = constant("predicting/prediction.cu", "TREES_PER_THREAD")
_TOTAL_BYTES = 8
# Asking for the free memory takes longer than a call that needs no more than this.
_SMALL_BYTES = 64 * 1024

# Given rows on the device and the infinity flag, queue the kernels that fill the last argument.
_Fill = Callable[[DeviceArray, DeviceArray, DeviceArray], None]


class CudaPredictor:
    """Keeps the packed forest on the device. Host rows stream through it in chunks."""

    def __init__(self, device: Device, shapes: LaunchShapes, forest: Forest) -> None:
        self._device = device
        self._shapes = shapes
        self._n_trees = forest.n_trees
        self._n_classes = forest.n_classes
        self._n_outputs, self._output_axis = forest.n_outputs, output_axis(forest)
        self._packed = pack_forest(device, shapes, forest)
        row_bytes = forest.n_features * self._packed.key_bytes
        self._shared_row_bytes = row_bytes if row_bytes <= shapes.tile_key_bytes else 0
        self._kernels = kernels_of(
            "predicting/prediction.cu",
            NodeKey=self._packed.key_type,
            ROWS_IN_SHARED=self._shared_row_bytes > 0,
            CATEGORICAL=bool(self._packed.level_tables),
        )
        self._plan_dtype = struct_dtype("predicting/prediction.cu", "WalkPlan")

    def apply(self, X: Matrix) -> Any:
        def find_leaves(rows: DeviceArray, flag: DeviceArray, out: DeviceArray) -> None:
            self._walk("find_leaves", rows, flag, out)

        return self._fill(X, (self._n_trees,), np.int64, find_leaves)

    def predict_mean(self, X: Matrix) -> Any:
        means, sum_dtype = self._packed.leaf_means, struct_dtype("predicting/leaves.cuh", "LeafSum")

        def average_leaves(rows: DeviceArray, flag: DeviceArray, out: DeviceArray) -> None:
            self._walk("average_leaves", rows, flag, means, out, thread_bytes=8 * TREES_PER_THREAD)

        def average_outputs(rows: DeviceArray, flag: DeviceArray, out: DeviceArray) -> None:
            args = means, self._device.empty(out.shape, sum_dtype), out
            self._walk("average_outputs", rows, flag, *args, thread_bytes=4 * TREES_PER_THREAD)

        if not self._output_axis:
            return self._fill(X, (), np.float64, average_leaves)
        scratch = sum_dtype.itemsize * self._n_outputs
        return self._fill(X, self._output_axis, np.float64, average_outputs, scratch)

    def predict_proba(self, X: Matrix, voting: Voting) -> Any:
        def share_votes(rows: DeviceArray, flag: DeviceArray, out: DeviceArray) -> None:
            totals = out.view(np.uint64)
            self._count_votes(rows, flag, voting, totals)
            self._launch_on_totals("share_votes", totals)

        return self._fill(X, (self._n_classes,), np.float64, share_votes)

    def predict_class(self, X: Matrix, voting: Voting, labels: NDArray[Any]) -> Any:
        on_host, download = isinstance(X, np.ndarray), self._device.download
        stays = not on_host and labels.dtype.kind in "biuf"
        device_labels = self._device.upload(labels) if stays else None

        def pick_labels(rows: DeviceArray, flag: DeviceArray, out: DeviceArray) -> None:
            totals = self._device.empty((rows.shape[0], self._n_classes), np.uint64)
            self._count_votes(rows, flag, voting, totals)
            self._launch_on_totals("pick_labels", totals, device_labels, labels.itemsize, out)

        dtype = labels.dtype if stays else np.uint16
        picked = self._fill(
            X, self._output_axis, dtype, pick_labels, _TOTAL_BYTES * self._n_classes
        )
        return picked if stays else labels.take(picked if on_host else download(picked))

    def predict_trees(self, X: Matrix) -> Any:
        packed, n_classes = self._packed, self._n_classes

        def read_leaves(rows: DeviceArray, flag: DeviceArray, out: DeviceArray) -> None:
            leaves = self._device.empty((rows.shape[0], self._n_trees), np.int64)
            self._walk("find_leaves", rows, flag, leaves)
            per_thread(
                self._device, self._shapes, self._kernels["read_leaves"], leaves.size,
                packed.nodes, packed.roots, self._n_trees, leaves, leaves.size, packed.leaf_means,
                packed.vote_lists, n_classes, self._n_outputs, out,
            )  # fmt: skip
            if n_classes:
                totals = out.view(np.uint64).reshape(leaves.size, n_classes)
                self._launch_on_totals("share_votes", totals)

        last_axis = (n_classes,) if n_classes else self._output_axis
        row_shape = (self._n_trees, *last_axis)
        return self._fill(X, row_shape, np.float64, read_leaves, 8 * self._n_trees)

    def _fill(
        self, X: Matrix, row_shape: tuple[int, ...], dtype: DTypeLike, fill: _Fill, scratch: int = 0
    ) -> Any:
        """Fill a result where X is, chunk by chunk. `fill` allocates `scratch` bytes a row."""
        device, n_rows = self._device, X.shape[0]
        out, flag = empty_result(device, X, row_shape, dtype), device.zeros(1, np.uint32)
        streamed = (X.nbytes + out.nbytes) // max(n_rows, 1) if isinstance(X, np.ndarray) else 0
        step = self._chunk_rows(n_rows, streamed, scratch)
        fill_rows(device, X, step, lambda rows, part: fill(rows, flag, part), out)
        if column_after := int(device.download(flag)[0]):
            raise infinity_error(column_after - 1)
        return out

    def _chunk_rows(self, n_rows: int, streamed: int, scratch: int) -> int:
        """How many rows to take at once, given each one's bytes to copy and of scratch space."""
        most = min(n_rows, MAX_ROWS)
        if streamed:
            most = min(most, self._shapes.predict_chunk_bytes // streamed)
        if scratch:
            most = min(most, self._shapes.predict_vote_bytes // scratch)
        held = (CHUNKS_AHEAD + 2) * streamed + scratch
        if most * held > _SMALL_BYTES:
            most = min(most, self._device.free_memory() // (2 * held))
        return max(most, 1)

    def _count_votes(
        self, rows: DeviceArray, flag: DeviceArray, voting: Voting, totals: DeviceArray
    ) -> None:
        # Beyond this many classes, shared totals would shrink the tile to less than a warp's rows.
        vote_bytes = _TOTAL_BYTES * self._n_classes
        in_shared = vote_bytes * WARP_SIZE <= self._shapes.tile_vote_bytes
        self._walk(
            "count_votes", rows, flag, self._packed.vote_lists, self._n_classes,
            voting_number(voting), in_shared, totals, vote_bytes=vote_bytes * in_shared,
        )  # fmt: skip

    def _walk(
        self,
        kernel: str,
        rows: DeviceArray,
        flag: DeviceArray,
        *args: Any,
        vote_bytes: int = 0,
        thread_bytes: int = 0,
    ) -> None:
        """Launch a kernel that walks. Its sums take these shared bytes per row and per thread."""
        n_rows, packed = rows.shape[0], self._packed
        row_bits, n_threads = self._tile_shape(n_rows, vote_bytes)
        fields = self._n_trees, packed.feature_bits, row_bits, self._n_outputs, packed.level_ranks
        plan = np.array(fields, self._plan_dtype)
        tile_bytes = (self._shared_row_bytes + vote_bytes) << row_bits
        self._device.launch(
            self._kernels[kernel], divide_up(n_rows, 1 << row_bits), n_threads,
            packed.nodes, packed.roots, plan, *matrix_arguments(rows), flag, *args,
            shared_bytes=tile_bytes + thread_bytes * n_threads,
        )  # fmt: skip

    def _tile_shape(self, n_rows: int, vote_bytes: int) -> tuple[int, int]:
        """The base-2 logarithm of a tile's rows, and its threads."""
        shapes = self._shapes
        n_tiles = shapes.tiles_per_multiprocessor * self._device.n_multiprocessors
        useful_groups = divide_up(self._n_trees, TREES_PER_THREAD)
        most_rows = min(
            max(n_rows // n_tiles, WARP_SIZE // useful_groups, 1),
            shapes.walk_threads,
            shapes.tile_key_bytes // self._shared_row_bytes if self._shared_row_bytes else n_rows,
            shapes.tile_vote_bytes // vote_bytes if vote_bytes else n_rows,
        )
        row_bits = most_rows.bit_length() - 1
        useful_warps = divide_up(useful_groups << row_bits, WARP_SIZE)
        return row_bits, min(shapes.walk_threads, useful_warps * WARP_SIZE)

    def _launch_on_totals(self, kernel: str, totals: DeviceArray, *args: Any) -> None:
        n_rows, n_outputs = totals.shape[0], self._n_outputs
        lane_bits = min(self._n_classes // n_outputs, WARP_SIZE).bit_length() - 1
        per_thread(
            self._device, self._shapes, self._kernels[kernel], n_rows * n_outputs << lane_bits,
            totals, n_rows, self._packed.class_starts, n_outputs, lane_bits, *args,
        )  # fmt: skip
