"""What the searches need before they start. The host side of kernels/growing/features.cu."""

import numpy as np

from gpu_rf.backends.cuda.device import DeviceArray
from gpu_rf.backends.cuda.growing.frontier import Frontier
from gpu_rf.backends.cuda.growing.inputs import GrowthInputs
from gpu_rf.backends.cuda.shapes import WARP_SIZE
from gpu_rf.core.arrays import divide_up
from gpu_rf.kernels import kernels_of


def choose_features(inputs: GrowthInputs, frontier: Frontier) -> None:
    """List, in `frontier.tried`, the first features in each open node's order that vary."""
    device, matrix, n_chunks = inputs.device, inputs.codes.matrix, frontier.n_chunks
    kernel = kernels_of("growing/features.cu", Code=inputs.code_type)["choose_features"]
    frontier.tried = device.empty((n_chunks, inputs.rules.max_features), np.uint32)
    n_words = 1 + divide_up(matrix.shape[1], WARP_SIZE)
    outputs = device.zeros((n_chunks, n_words), np.uint32), n_words, frontier.tried
    inputs.per_warp(kernel, n_chunks, inputs.kernel_rules, matrix, *frontier.chunks, *outputs)


def scale_targets(inputs: GrowthInputs, frontier: Frontier, scaled_targets: DeviceArray) -> None:
    """Write each entry's targets as integers, in the scale of its node."""
    kernels, rules = kernels_of("growing/features.cu", Code=inputs.code_type), inputs.rules
    chunks = frontier.n_chunks, inputs.kernel_rules, inputs.targets, *frontier.chunks
    extremes = None
    if rules.is_regression and rules.n_outputs > 1:
        extremes = inputs.device.zeros((frontier.n_nodes, rules.n_outputs, 2), np.uint64)
        inputs.per_warp(kernels["measure_targets"], *chunks, extremes)
    inputs.per_warp(kernels["scale_targets"], *chunks, extremes, scaled_targets)
