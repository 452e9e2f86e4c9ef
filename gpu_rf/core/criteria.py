"""The split criteria, their traits, and the precision of their scores. See docs/algorithm.md."""

from enum import Enum
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from gpu_rf.kernels import constant

_of_criteria = partial(constant, "growing/criteria.cuh")
_of_targets = partial(constant, "growing/targets.cuh")

BUCKET_BITS = _of_criteria("BUCKET_BITS")
SCORE_DROPPED_BITS = _of_criteria("SCORE_DROPPED_BITS")
LOG_TABLE_BITS = _of_criteria("LOG_TABLE_BITS")
LOG_FRACTION_BITS = _of_criteria("LOG_FRACTION_BITS")
SPLIT_TARGET_BITS = _of_targets("SPLIT_TARGET_BITS")
LEAF_TARGET_BITS = _of_targets("LEAF_TARGET_BITS")
POISSON_TARGET_BITS = _of_targets("POISSON_TARGET_BITS")
MIN_TARGET_EXPONENT = _of_targets("MIN_TARGET_EXPONENT")


class Criterion(Enum):
    """How a candidate split is scored. kernels/growing/criterion.cuh gives each its traits."""

    TWO_CLASS_GINI = _of_criteria("TWO_CLASS_GINI")
    GINI = _of_criteria("GINI")
    ENTROPY = _of_criteria("ENTROPY")
    VARIANCE = _of_criteria("VARIANCE")
    POISSON = _of_criteria("POISSON")

    def __init__(self, value: int) -> None:
        self.is_regression = bool(value & _of_criteria("IS_REGRESSION"))
        self.is_centred = bool(value & _of_criteria("IS_CENTRED"))
        self.uses_log_table = bool(value & _of_criteria("USES_LOG_TABLE"))


@cache
def log2_table() -> NDArray[np.uint32]:
    """Fixed-point log2 of 0 to 2**LOG_TABLE_BITS inclusive, with 0 for 0.

    No entry lies near a rounding boundary, so every platform's `log2` gives this table.
    """
    counts = np.maximum(np.arange(2**LOG_TABLE_BITS + 1), 1)
    return np.rint(np.log2(counts) * 2.0**LOG_FRACTION_BITS).astype(np.uint32)
