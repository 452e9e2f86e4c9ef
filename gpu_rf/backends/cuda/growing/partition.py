"""Move each split node's rows to its children. The host side of kernels/growing/partition.cu."""

import numpy as np

from gpu_rf.backends.cuda.device import DeviceArray
from gpu_rf.backends.cuda.growing.frontier import Frontier, accept_splits, open_children
from gpu_rf.backends.cuda.growing.inputs import GrowthInputs
from gpu_rf.kernels import kernels_of


def partition(
    inputs: GrowthInputs, frontier: Frontier, goes_left: DeviceArray, moved: DeviceArray
) -> Frontier:
    """Split the nodes, and return the next frontier, whose entries are in `moved`.

    `goes_left` is scratch space, a byte for each entry.
    """
    rules, codes, n_chunks = inputs.kernel_rules, inputs.codes, frontier.n_chunks
    kernels = kernels_of("growing/partition.cu", Code=inputs.code_type)
    splits_so_far = accept_splits(inputs, frontier)

    left_before = inputs.device.zeros(n_chunks + 1, np.uint32)
    sides = *frontier.chunks, goes_left, left_before
    inputs.per_warp(kernels["mark_sides"], n_chunks, rules, codes.matrix, codes.n_codes, *sides)
    inputs.device.cumsum(left_before)
    inputs.per_warp(kernels["move_rows"], n_chunks, rules, *sides, moved)
    return open_children(inputs, frontier, splits_so_far, left_before, moved)
