"""The host side of kernels/predicting/packing.cu: a forest in the form that kernels walk."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.cuda.device import Device, DeviceArray
from gpu_rf.backends.cuda.encoding.matrix import matrix_arguments, unsigned_type
from gpu_rf.backends.cuda.shapes import LaunchShapes, per_thread
from gpu_rf.core.outputs import class_starts
from gpu_rf.forest import Forest
from gpu_rf.kernels import kernels_of, struct_dtype

# The longest running sum that a device takes. It bounds the classes in all leaves too.
MAX_NODES = 2**31 - 1


@dataclass(frozen=True)
class PackedForest:
    """A forest on the device, as kernels/predicting/traversal.cuh and leaves.cuh lay it out."""

    nodes: DeviceArray  # (nodes, 2) keys
    roots: DeviceArray
    feature_bits: int
    leaf_means: DeviceArray | None
    vote_lists: DeviceArray | None
    class_starts: DeviceArray | None
    level_tables: tuple[DeviceArray, ...]  # what `level_ranks` points to
    level_ranks: tuple[int, ...]  # a `LevelRanks` of kernels/predicting/level_ranks.cuh

    @property
    def key_bytes(self) -> int:
        return self.nodes.dtype.itemsize

    @property
    def key_type(self) -> str:
        return unsigned_type(self.nodes.dtype)


def pack_forest(
    device: Device,
    shapes: LaunchShapes,
    forest: Forest,
    thresholds: DeviceArray | None = None,
    upload: Callable[[NDArray[Any]], DeviceArray] | None = None,
) -> PackedForest:
    """Upload a forest and pack it there. The host makes no pass of its own over the nodes.

    `thresholds`, if given, take the place of the forest's, and `upload` that of the device's.
    """
    upload = upload or device.upload
    n_nodes, n_entries = forest.n_nodes, len(forest.leaf_class)
    if max(n_nodes, n_entries, len(forest.rank_sets) + 1) > MAX_NODES:
        raise ValueError(
            f"A GPU predicts with up to {MAX_NODES:,} nodes, and as many classes in leaves and "
            f"bytes of sets of levels. This forest has {n_nodes:,}, {n_entries:,} and "
            f'{len(forest.rank_sets):,}. Use device="cpu", or a smaller forest.'
        )
    feature_bits = (forest.n_features - 1).bit_length()
    # A left child is never further from its parent than the tree has splits.
    distance_bits = (int(forest.tree_size.max()) // 2).bit_length()
    fits = feature_bits + distance_bits <= shapes.compact_node_bits
    if thresholds is None:
        thresholds = upload(forest.threshold)
    key_bytes = thresholds.dtype.itemsize if fits else 8
    has_mixed_leaves = n_entries > len(forest.leaf_n_classes)
    has_lists = has_mixed_leaves and (forest.n_classes > 2 or forest.n_outputs > 1)
    starts = class_starts(forest).astype(np.uint32)
    vote_dtype = struct_dtype("predicting/leaves.cuh", "ClassVote")
    level_tables, level_ranks = _upload_levels(device, forest)
    packed = PackedForest(
        nodes=device.empty((n_nodes, 2), f"u{key_bytes}"),
        roots=device.upload(forest.roots().astype(np.uint32)),
        feature_bits=feature_bits,
        leaf_means=None if forest.n_classes else upload(forest.leaf_mean),
        vote_lists=device.empty(n_entries, vote_dtype) if has_lists else None,
        class_starts=device.upload(starts) if forest.n_classes else None,
        level_tables=level_tables,
        level_ranks=level_ranks,
    )
    kernels = kernels_of("predicting/packing.cu", NodeKey=packed.key_type)

    def launch(name: str, n_threads: int, *args: Any) -> None:
        per_thread(device, shapes, kernels[name], n_threads, *args)

    def running_sum(counts: DeviceArray) -> DeviceArray:
        sums = device.empty(counts.size, np.uint32)
        launch("widen_counts", counts.size, counts, counts.dtype.itemsize, counts.size, sums)
        device.cumsum(sums)
        return sums

    is_split, set_starts = upload(forest.is_split), None
    splits = upload(forest.feature), *matrix_arguments(thresholds.reshape(thresholds.size, 1))
    if len(forest.rank_sets):
        set_starts = device.zeros(thresholds.size + 1, np.uint32)
        levels = np.array(level_ranks, struct_dtype("predicting/level_ranks.cuh", "LevelRanks"))
        launch("size_sets", thresholds.size, *splits, levels, set_starts)
        device.cumsum(set_starts)
    launch(
        "pack_nodes", n_nodes, is_split, running_sum(is_split), n_nodes, packed.roots,
        forest.n_trees, *splits, upload(forest.missing_left), set_starts, feature_bits,
        packed.nodes,
    )  # fmt: skip
    if forest.n_classes:
        launch(
            "pack_votes", n_nodes, packed.nodes, n_nodes,
            running_sum(upload(forest.leaf_n_classes)), upload(forest.leaf_class),
            upload(forest.leaf_class_weight), packed.class_starts, forest.n_outputs,
            packed.vote_lists,
        )  # fmt: skip
    return packed


def _upload_levels(
    device: Device, forest: Forest
) -> tuple[tuple[DeviceArray, ...], tuple[int, ...]]:
    if not len(forest.level_rank):
        return (), (0, 0, 0, 0)
    starts = np.cumsum(np.append(0, forest.n_levels()), dtype=np.uint32)
    tables = (
        device.upload(starts),
        device.upload(forest.level_rank),
        device.upload(forest.rank_sets),
    )
    return tables, (*map(device.address, tables), int(starts[-1]))
