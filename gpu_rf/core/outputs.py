"""Several outputs as one target to sort rows by, for both backends."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.streams import stream
from gpu_rf.forest import Forest


def sort_keys(targets: NDArray[Any]) -> NDArray[np.float64]:
    """A 53-bit hash of each row of (rows, outputs) targets.

    In rows sorted by it, all targets are equal when the first and last keys are.
    """
    keys = np.zeros(len(targets), np.uint64)
    for column in targets.T:
        keys = stream(keys, column.view(f"u{column.itemsize}"))
    return (keys >> 11).astype(np.float64)


def output_axis(forest: Forest) -> tuple[int, ...]:
    """What a result's shape gains from the forest's outputs."""
    return (forest.n_outputs,) if forest.n_outputs > 1 else ()


def class_starts(forest: Forest | GrowthRules) -> NDArray[np.int64]:
    """Each output's first class, and then the number of classes."""
    return np.cumsum([0, *(forest.output_classes or [forest.n_classes])])
