"""Rank each tree's levels from its bag. The host side of kernels/growing/categories.cu."""

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.cuda.growing.training import Bags, Training, divide_up
from gpu_rf.backends.cuda.shapes import WARP_SIZE
from gpu_rf.core.categories import LevelRanker
from gpu_rf.kernels import kernels_of


def rank_levels(
    training: Training, ranker: LevelRanker, trees: range, bags: Bags
) -> NDArray[np.uint16]:
    device, codes = training.device, training.codes
    kernel = kernels_of("growing/categories.cu", Code=training.code_type)["sum_levels"]
    n_chunks, n_categorical = bags.chunk_starts.size - 1, len(ranker.features)
    class_scores = ranker.class_scores(trees)
    sums = device.zeros((len(trees), ranker.table_size, 3), np.uint64)
    device.launch(
        *(kernel, divide_up(n_chunks * n_categorical * WARP_SIZE, kernel.max_threads)),
        *(kernel.max_threads, training.kernel_rules, codes.matrix, codes.n_codes),
        *(bags.entries, bags.chunk_starts, n_chunks),
        *(device.upload(ranker.features), n_categorical),
        *(device.upload(ranker.outputs(trees)), training.row_values),
        *(
            training.upload(class_scores),
            0 if class_scores is None else class_scores.shape[1],
            sums,
        ),
    )
    return ranker.ranks(trees, device.download(sums))
