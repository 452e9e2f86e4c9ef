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
    device, rules, n_chunks = inputs.device, inputs.kernel_rules, frontier.n_chunks
    kernels = kernels_of("growing/features.cu", Code=inputs.code_type)
    frontier.tried = device.empty((n_chunks, inputs.rules.max_features), np.uint32)
    varying_places = None
    if n_chunks > frontier.n_open:
        n_words = divide_up(inputs.codes.n_features, WARP_SIZE)
        n_lines = frontier.entries.size // inputs.shapes.chunk_rows
        varying_places = device.zeros((n_lines, n_words), np.uint32)
    entries, *chunks = frontier.chunks
    listing = *chunks, varying_places, frontier.tried
    codes = inputs.codes.matrix
    inputs.per_warp(kernels["choose_features"], n_chunks, rules, codes, entries, *listing)
    if varying_places is not None:
        inputs.per_warp(kernels["list_features"], n_chunks, rules, *listing)


def scale_targets(inputs: GrowthInputs, frontier: Frontier, scaled_targets: DeviceArray) -> None:
    """Write each entry's targets as integers, in the scale of its node."""
    kernels, rules = kernels_of("growing/features.cu", Code=inputs.code_type), inputs.rules
    chunks = frontier.n_chunks, inputs.kernel_rules, inputs.targets, *frontier.chunks
    extremes = None
    if rules.is_regression and rules.n_outputs > 1:
        extremes = inputs.device.zeros((frontier.n_nodes, rules.n_outputs, 2), np.uint64)
        inputs.per_warp(kernels["measure_targets"], *chunks, extremes)
    inputs.per_warp(kernels["scale_targets"], *chunks, extremes, scaled_targets)
