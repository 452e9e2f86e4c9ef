"""Every launch shape and size limit of the CUDA backend. No value here changes a result."""

from dataclasses import dataclass
from typing import Any

from gpu_rf.backends.cuda.device import Device
from gpu_rf.core.arrays import divide_up
from gpu_rf.kernels import Kernel, constant

WARP_SIZE = constant("primitives/common.cuh", "WARP_SIZE")


@dataclass(frozen=True)
class LaunchShapes:
    """Thread counts are multiples of 32, up to the kernel's `KERNEL(max_threads)`."""

    # Growing
    # Kernels in which a thread or a warp works alone.
    block_threads: int = 128
    # A chunk: the rows of a node that one warp partitions.
    chunk_rows: int = 1024
    # The largest node that one warp searches by comparing all pairs of rows. At most 32.
    tiny_rows: int = 32
    # The warps, a node each, in a block of that search. At most 8.
    tiny_warps: int = 4
    # Nodes whose codes are staged in shared memory launch in three sizes: up to each of these,
    # and up to `GrowthRules.measured_rows`.
    small_rows: int = 256
    medium_rows: int = 1024
    # The most features, a warp each, in a block of those launches. At most 8.
    staged_features: int = 8
    # A slab: the rows of a large node that one block counts into histograms. And its threads.
    # Histograms of over 24 KB leave room for few blocks, and get twice the threads. At most 512.
    slab_rows: int = 8192
    slab_threads: int = 256
    # The most features that such a block counts. At most 32.
    slab_features: int = 32
    # Past this much histogram for one large node, its features take several passes.
    histogram_bytes: int = 512 * 1024

    # Binning
    # The most rows that are summarised, or uploaded, at once. A block scans a column of them.
    binning_rows: int = 2**21
    # The most values in one sort, unless a single column has more. Below 2**32.
    sorted_values: int = 2**27
    # The threads that share a tile of the matrix, and the most that share a column.
    tile_threads: int = 256
    column_threads: int = 1024

    # Prediction
    # The most threads in a block that walks a tile of rows. A power of two, at most 256.
    walk_threads: int = 256
    # The shared memory for a tile's keys, and for its votes. More would leave less cache for the
    # trees. One row's keys, or votes, that do not fit stay in global memory.
    tile_key_bytes: int = 16 * 1024
    tile_vote_bytes: int = 8 * 1024
    # Tiles shrink, and their threads spread over more trees, to give a multiprocessor this many.
    tiles_per_multiprocessor: int = 4
    # A chunk of host rows with its results, and the votes that are held at once to pick labels.
    predict_chunk_bytes: int = 8 * 1024 * 1024
    predict_vote_bytes: int = 128 * 1024 * 1024
    # The fewest rows that are worth a share of their own, with several GPUs.
    shared_rows: int = 2**14
    # The bits for the feature and the link in an 8-byte node. At most 30. Past it, nodes take 16.
    compact_node_bits: int = 30

    # SHAP
    # The threads in a block that explains trees, at most 128, and the blocks on a multiprocessor.
    shap_threads: int = 128
    shap_blocks: int = 5
    # The lowest splits of a path keep their stack frames in shared memory, at 72 bytes a thread.
    shap_shared_frames: int = 3
    # A chunk of rows with its totals and results, and the steps to a leaf that one launch takes.
    shap_chunk_bytes: int = 128 * 1024 * 1024
    shap_steps: int = 2**33
    # The fewest rows that are worth a share of their own, with several GPUs.
    shap_shared_rows: int = 256

    # Out of bag
    # The threads for each multiprocessor in a kernel that loops over all the codes.
    resident_threads: int = 2048
    # Sums under atomics are kept in as many copies as fit this many words.
    spread_sums: int = 2**15

    # Quantiles and proximities
    # The rows that are looked up at once, with their leaves and results.
    leaf_chunk_bytes: int = 256 * 1024 * 1024
    # The threads that find a row's neighbours, at most 256, and the members in their tile.
    neighbour_threads: int = 256
    neighbour_tile_members: int = 8192
    neighbour_blocks_per_multiprocessor: int = 6
    # About how many members of leaves one launch of that search visits.
    neighbour_launch_visits: int = 2**36


def per_thread(
    device: Device, shapes: LaunchShapes, kernel: Kernel, n_threads: int, *args: Any
) -> None:
    """Launch a kernel in enough blocks of the usual size for `n_threads` threads."""
    device.launch(kernel, divide_up(n_threads, shapes.block_threads), shapes.block_threads, *args)
