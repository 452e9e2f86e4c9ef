"""Rank each tree's levels from its bag. The host side of kernels/growing/categories.cu."""

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.cuda.growing.inputs import Bags, GrowthInputs
from gpu_rf.backends.cuda.shapes import WARP_SIZE
from gpu_rf.core.arrays import divide_up
from gpu_rf.core.categories import LevelRanker
from gpu_rf.kernels import constant, kernels_of

LEVEL_SUMS = constant("growing/categories.cu", "N_SUMS")


def rank_levels(
    inputs: GrowthInputs, ranker: LevelRanker, trees: range, bags: Bags
) -> NDArray[np.uint16]:
    device, codes = inputs.device, inputs.codes
    kernel = kernels_of("growing/categories.cu", Code=inputs.code_type)["sum_levels"]
    n_chunks, n_categorical = bags.chunk_starts.size - 1, len(ranker.features)
    class_scores = ranker.class_scores(trees)
    sums = device.zeros((len(trees), ranker.table_size, LEVEL_SUMS), np.uint64)
    n_blocks = divide_up(n_chunks * n_categorical * WARP_SIZE, kernel.max_threads)
    device.launch(
        kernel, n_blocks, kernel.max_threads, inputs.kernel_rules, codes.matrix, codes.n_codes,
        bags.entries, bags.chunk_starts, n_chunks, device.upload(ranker.features), n_categorical,
        device.upload(ranker.outputs(trees)), inputs.row_values, inputs.upload(class_scores),
        0 if class_scores is None else class_scores.shape[1], sums,
    )  # fmt: skip
    return ranker.ranks(trees, device.download(sums))
