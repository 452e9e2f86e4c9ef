"""The host side of kernels/analysis/shapley.cu."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.cuda.chunks import empty_result, fill_rows, shrinking
from gpu_rf.backends.cuda.device import Device, DeviceArray
from gpu_rf.backends.cuda.encoding.matrix import matrix_arguments
from gpu_rf.backends.cuda.predicting.packing import MAX_NODES, pack_forest
from gpu_rf.backends.cuda.shapes import WARP_SIZE, LaunchShapes, per_thread
from gpu_rf.backends.cuda.transfer import CHUNKS_AHEAD
from gpu_rf.backends.interface import Matrix
from gpu_rf.core.arrays import divide_up
from gpu_rf.core.host_memory import as_size
from gpu_rf.core.shapley import POINTS, ShapPlan
from gpu_rf.core.values import infinity_error
from gpu_rf.kernels import constant, kernels_of, struct_dtype

_FRAME_BYTES = 8 * constant("analysis/shapley.cu", "FRAME_WORDS")


class CudaExplainer:
    """Keeps the plan on the device. Host rows stream through it in chunks."""

    def __init__(self, device: Device, shapes: LaunchShapes, plan: ShapPlan) -> None:
        if plan.leaves.nnz > MAX_NODES:
            raise ValueError(
                f"A GPU explains forests with up to {MAX_NODES:,} values in their leaves, and this "
                f'one has {plan.leaves.nnz:,}. Use device="cpu", or a smaller forest.'
            )
        self._device, self._shapes, self._plan = device, shapes, plan
        self._packed = packed = pack_forest(device, shapes, plan.forest)
        self._kernels = kernels_of(
            "analysis/shapley.cu", NodeKey=packed.key_type, CATEGORICAL=bool(packed.level_tables)
        )
        lists, leaves, values = _leaf_lists(plan)
        # Points of weight 0 fill the last group.
        self._n_groups, spare = divide_up(len(plan.odds), POINTS), -len(plan.odds) % POINTS
        points = (np.pad(table, (0, spare)) for table in (plan.odds, plan.point_weights))
        tables = _split_records(plan), lists, leaves, values, *points
        self._tables = [device.upload(table) for table in tables]
        self._columns = device.upload(_records("ShapColumn", *plan.columns[:4]))
        self._n_walks = len(lists) * self._n_groups
        self._n_frames = max(int(plan.splits.height.max(initial=0)) - 1, 1)
        self._n_shared_frames = min(shapes.shap_shared_frames, self._n_frames)
        fields = (
            len(lists), self._n_groups, plan.n_channels, packed.feature_bits, self._n_frames,
            self._n_shared_frames, packed.level_ranks,
        )  # fmt: skip
        self._shape = np.array(fields, struct_dtype("analysis/shapley.cu", "ShapShape"))

    def shap_values(self, X: Matrix, out: NDArray[np.float64] | None = None) -> Any:
        device, (n_rows, n_features) = self._device, X.shape
        row_shape = n_features, len(self._plan.columns.unit)
        row_bytes, on_host = 8 * n_features * row_shape[1], isinstance(X, np.ndarray)
        if not on_host and n_rows * row_bytes > (free := device.free_memory()):
            raise MemoryError(
                f"The SHAP values need {as_size(n_rows * row_bytes)} on the GPU that X is on, and "
                f"{as_size(free)} is free. Explain fewer rows at a time, or pass X from the host."
            )
        values = empty_result(device, X, row_shape, np.float64) if out is None else out
        stacks, flag = self._stacks(n_rows), device.zeros(1, np.uint32)
        step = self._chunk_rows(on_host * (row_bytes + n_features * X.dtype.itemsize))

        def explain(rows: DeviceArray, part: DeviceArray) -> None:
            self._explain(rows, flag, stacks, part)
            if not on_host:
                device.synchronize()  # Or Ctrl-C would leave minutes of work in the queue.

        fill_rows(device, X, step, explain, values)
        if column_after := int(device.download(flag)[0]):
            raise infinity_error(column_after - 1)
        return values

    def _stacks(self, n_rows: int) -> DeviceArray:
        """Allocate (blocks, words) of stack, for as many blocks as have work, can run and fit."""
        device, n_threads = self._device, self._shapes.shap_threads
        block_bytes = n_threads * self._n_frames * _FRAME_BYTES
        n_blocks = min(
            divide_up(self._n_walks * divide_up(n_rows, WARP_SIZE) * WARP_SIZE, n_threads),
            device.n_multiprocessors * self._shapes.shap_blocks,
            device.free_memory() // (4 * block_bytes),
        )
        return shrinking(
            n_blocks, lambda n: device.empty((n, block_bytes // 8), np.float64), "a tree's paths"
        )

    def _chunk_rows(self, streamed: int) -> int:
        """How many rows to take at once, given the bytes copied for each: whole tiles if it can."""
        plan, shapes = self._plan, self._shapes
        scratch = plan.forest.n_features * (8 * plan.n_channels + self._packed.key_bytes)
        held = (CHUNKS_AHEAD + 2) * streamed + scratch
        steps = max(plan.leaves.nnz * self._n_groups, 1)
        wanted = min(shapes.shap_chunk_bytes // (streamed + scratch), shapes.shap_steps // steps)
        most = min(max(wanted, WARP_SIZE), self._device.free_memory() // (2 * held))
        return most // WARP_SIZE * WARP_SIZE or max(most, 1)

    def _explain(
        self, rows: DeviceArray, flag: DeviceArray, stacks: DeviceArray, out: DeviceArray
    ) -> None:
        device, kernels, packed, plan = self._device, self._kernels, self._packed, self._plan
        (n_rows, n_features, n_columns), n_outputs = out.shape, plan.forest.n_outputs
        matrix, n_tiles = matrix_arguments(rows), divide_up(n_rows, WARP_SIZE)
        n_threads = self._shapes.block_threads
        keys = device.zeros((n_tiles, n_features, WARP_SIZE), packed.nodes.dtype)
        device.launch(kernels["stage_rows"], n_tiles, n_threads, *matrix, self._shape, flag, keys)
        totals = device.zeros((n_features, plan.n_channels, n_rows), np.uint64)
        device.launch(
            kernels["explain_trees"], stacks.shape[0], self._shapes.shap_threads, packed.nodes,
            *self._tables, self._shape, *matrix, keys, device.zeros(1, np.uint64), stacks,
            totals, shared_bytes=self._shapes.shap_threads * self._n_shared_frames * _FRAME_BYTES,
        )  # fmt: skip
        each_feature = n_rows * n_features, totals, n_rows, n_features
        launch = partial(per_thread, device, self._shapes)
        extra_votes = None
        if plan.columns.class_starts is not None:
            extra_votes = device.zeros((n_outputs, n_rows), np.uint64)
            arguments = packed.class_starts, n_outputs, extra_votes
            launch(kernels["count_extra_votes"], *each_feature, *arguments)
        launch(
            kernels["write_values"], *each_feature, plan.n_channels, self._columns, n_columns,
            packed.class_starts, n_outputs, extra_votes, out,
        )  # fmt: skip


def _records(struct: str, *fields: NDArray[Any]) -> NDArray[Any]:
    """An array of structs from an array for each field. An unsigned -1 is the kernels' NONE."""
    dtype = struct_dtype("analysis/shapley.cu", struct)
    records = np.empty(len(fields[0]), dtype)
    for name, values in zip(dtype.names or (), fields, strict=True):
        records[name] = values
    return records


def _split_records(plan: ShapPlan) -> NDArray[Any]:
    splits = plan.splits
    frame, link = splits.height - 2, splits.earlier
    earlier = np.where(link < 0, -1, 2 * frame[link >> 1] + link % 2)
    return _records(
        "ShapSplit", splits.right_share, splits.inverse_cover, *splits.children.T,
        *splits.bounds.T[1:], splits.parent, earlier, frame, np.flatnonzero(plan.forest.is_split),
    )  # fmt: skip


def _leaf_lists(plan: ShapPlan) -> tuple[NDArray[Any], NDArray[np.uint32], NDArray[np.float64]]:
    """The kernels' `LeafList`s and their entries, longest first so that warps end together."""
    forest, by_channel = plan.forest, plan.leaves.tocsc()
    n_splits = forest.tree_size // 2
    tree = np.repeat(np.arange(forest.n_trees, dtype=np.int32), n_splits + 1)[by_channel.indices]
    ends = np.union1d(np.flatnonzero(tree[1:] != tree[:-1]) + 1, by_channel.indptr)
    first, end = ends[:-1], ends[1:]
    tree, channel = tree[first], np.searchsorted(by_channel.indptr, first, "right") - 1
    root = (np.cumsum(n_splits) - n_splits)[tree]
    lists = _records("LeafList", first, end, tree, root, channel)
    order = np.argsort(first - end, kind="stable")
    lists = lists[order[n_splits[tree[order]] > 0]]
    return lists, by_channel.indices.astype(np.uint32), by_channel.data
