"""Move each split node's rows to its children. The host side of kernels/growing/partition.cu."""

import numpy as np

from gpu_rf.backends.cuda.device import DeviceArray
from gpu_rf.backends.cuda.growing.frontier import Frontier, accept_splits, open_children
from gpu_rf.backends.cuda.growing.inputs import GrowthInputs
from gpu_rf.kernels import kernels_of


def partition(
    inputs: GrowthInputs, frontier: Frontier, goes_left: DeviceArray, moved: DeviceArray
) -> Frontier:
    """The next frontier, whose entries are in `moved`. `goes_left` is scratch, a byte an entry."""
    rules, codes = inputs.kernel_rules, inputs.codes
    kernels = kernels_of("growing/partition.cu", Code=inputs.code_type)
    splits_so_far = accept_splits(inputs, frontier)

    left_before = inputs.device.zeros(frontier.n_chunks + 1, np.uint32)
    chunks = (
        frontier.entries,
        frontier.nodes,
        frontier.searches,
        frontier.n_chunks,
        frontier.chunk_nodes,
    )
    inputs.per_warp(
        kernels["mark_sides"],
        frontier.n_chunks,
        *(rules, codes.matrix, codes.n_codes, *chunks, goes_left, left_before),
    )
    inputs.device.cumsum(left_before)
    inputs.per_warp(
        kernels["move_rows"], frontier.n_chunks, rules, *chunks, goes_left, left_before, moved
    )
    return open_children(inputs, frontier, splits_so_far, left_before, moved)
