"""How targets, results and classes are laid out, with one output or several."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.streams import stream
from gpu_rf.forest import Forest

# A forest's leaf arrays, empty. A classifier fills the last three, and a regressor the first.
NO_LEAVES: dict[str, Any] = {
    "leaf_mean": np.empty(0, np.float64),
    "leaf_n_classes": np.empty(0, np.uint16),
    "leaf_class": np.empty(0, np.uint16),
    "leaf_class_weight": np.empty(0, np.uint32),
}


def sort_keys(targets: NDArray[Any]) -> NDArray[np.float64]:
    """A 53-bit hash of each row of (rows, outputs) targets.

    In rows sorted by it, all targets are equal when the first and last keys are.
    """
    keys = np.zeros(len(targets), np.uint64)
    for column in targets.T:
        keys = stream(keys, column.view(f"u{column.itemsize}"))
    return (keys >> 11).astype(np.float64)


def output_axis(forest: Forest) -> tuple[int, ...]:
    """The axis of outputs in a result's shape, or nothing if there is only one output."""
    return (forest.n_outputs,) if forest.n_outputs > 1 else ()


def class_starts(forest: Forest | GrowthRules) -> NDArray[np.int64]:
    """Each output's first class, and then the number of classes."""
    return np.cumsum([0, *(forest.output_classes or [forest.n_classes])])
