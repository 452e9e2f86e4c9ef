"""Fold `class_weight` into the weights of the rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.data.targets import ClassIndices, Labels
from gpu_rf.training.parameters import refuse

Weights = NDArray[np.float64]
PRESETS = ("balanced", "balanced_subsample")


def weigh_classes(
    class_weight: Any,
    classes: Sequence[Labels],
    indices: ClassIndices,
    sample_weight: Weights | None,
) -> Weights:
    """Each row's weight times that of its class in each output. `classes` is by output."""
    given = np.ones(len(indices)) if sample_weight is None else sample_weight / sample_weight.max()
    weights = given.copy()
    outputs = indices.reshape(len(indices), -1).T
    settings = _by_output(class_weight, len(classes))
    for setting, labels, output in zip(settings, classes, outputs, strict=True):
        if isinstance(setting, str):
            totals = np.bincount(output, given, len(labels))
            by_class = totals[totals > 0].min() / np.where(totals > 0, totals, np.inf)
        else:
            by_class = _named_weights(setting, labels)
        weights *= by_class[output]
        if not weights.any():
            raise ValueError("class_weight and sample_weight leave every row with zero weight.")
        weights /= weights.max()  # Many outputs would underflow.
    return weights


def _by_output(class_weight: Any, n_outputs: int) -> Sequence[Any]:
    if isinstance(class_weight, str) and class_weight in PRESETS:
        return [class_weight] * n_outputs
    settings = [class_weight] if isinstance(class_weight, Mapping) else class_weight
    if not (isinstance(settings, list | tuple) and all(isinstance(s, Mapping) for s in settings)):
        expected = "None, 'balanced', 'balanced_subsample', a dict or a list of dicts"
        refuse("class_weight", class_weight, expected)
    if len(settings) != n_outputs:
        raise ValueError(
            "The number of elements in class_weight should match the number of outputs: give a "
            f"list of {n_outputs} dicts, not {len(settings)}."
        )
    return settings


def _named_weights(weight_of: Mapping[Any, Any], labels: Labels) -> Weights:
    """Each label's weight. scikit-learn's `compute_class_weight` would look up "007" as 7."""
    keys = labels.tolist()
    unweighted = [label for label in keys if label not in weight_of]
    if unweighted and len(keys) - len(unweighted) != len(weight_of):
        raise ValueError(f"The classes, {unweighted}, are not in class_weight")
    weights = np.array([weight_of.get(label, 1) for label in keys], np.float64)
    if not (weights.min() >= 0 and weights.max() < np.inf):
        refuse("class_weight", weight_of, "finite and not negative for every class")
    return weights
