"""Interactions, by paired permutation importance on the residuals of an additive model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.analysis.additive import additive_residuals
from gpu_rf.analysis.importance import mean_importances
from gpu_rf.analysis.training_data import NO_ROW_LEFT_OUT, TrainingData, training_data
from gpu_rf.backends.selection import gives_back_memory
from gpu_rf.core.held_out import STEP_BITS, Groups, Loss, carry
from gpu_rf.core.host_memory import require_room
from gpu_rf.estimators.base import BaseForest
from gpu_rf.training.parameters import is_integer, refuse

# Pairs times outputs. Each takes 16 bytes, on the device and in each thread.
MAX_PAIR_SUMS = 2**24
# The 1 of a one-hot label in fixed point, and the bound on any residual.
ONE = 2**STEP_BITS
# The outputs or classes that share their sweeps of the additive model.
TARGETS_AT_ONCE = 16


@gives_back_memory
def interaction_strength(
    forest: BaseForest,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    sample_group: Any = None,
    top_k: int | None = None,
) -> NDArray[np.float64]:
    """The share of the target's variance that the forest explains by each pair's interaction.

    This is Ishwaran's (2007) paired importance: what shuffling two features one at a time costs
    the trees out of bag, less what shuffling both costs. As in GA2M (Lou et al., 2013), pairs are
    ranked on the residuals of an additive model, so features that only add up score near 0, even
    if they are correlated.

    Parameters
    ----------
    forest : fitted forest
    X, y : the data that it was fitted on
        Any other raises `ValueError`.
    sample_weight : the weights that it was fitted with, or None
        A forest needs them if it was saved without them. It adds `class_weight` itself.
    sample_group : the ids of the rows' groups that it was fitted with, or None
        A forest needs them if it was saved without them.
    top_k : int or None, default=None
        Measure only the pairs among this many features, the highest in permutation importance.

    Returns
    -------
    ndarray of shape (n_features, n_features)
        Symmetric, with 0 on the diagonal and for pairs that were not measured.
    """
    if not (top_k is None or (is_integer(top_k) and top_k >= 2)):
        refuse("top_k", top_k, "None or an integer of at least 2")
    with training_data(forest, X, y, sample_weight, sample_group) as data:
        n_features, n_outputs = data.forest.n_features, data.forest.n_outputs
        features, n_measured = np.arange(n_features), min(top_k or n_features, n_features)
        if n_measured**2 * n_outputs > MAX_PAIR_SUMS:
            raise ValueError(
                f"{n_measured:,} features have too many pairs. Set top_k to "
                f"{int((MAX_PAIR_SUMS / n_outputs) ** 0.5):,} or less."
            )
        strengths = np.zeros((n_features, n_features))
        if n_measured < n_features:
            features = np.argsort(-mean_importances(data), kind="stable")[:n_measured]
        groups = Groups.alone(features, n_features)
        strengths[np.ix_(features, features)] = _pair_strengths(data, groups)
    return strengths


def _pair_strengths(data: TrainingData, groups: Groups) -> NDArray[np.float64]:
    held_out = data.held_out
    if held_out.n_classes:
        variance = held_out.gini() * ONE
    else:
        in_steps = held_out.scored(held_out.row_values).var(axis=0)
        variance = float(np.mean(in_steps / held_out.scales / held_out.scales))

    shuffler = data.shuffler(groups, Loss.NEGATED_PRODUCT, residual_steps(data))
    total, n_rows = np.zeros((len(groups), len(groups), held_out.n_outputs, 2), np.int64), 0
    for part, first_tree in data.parts():
        sums, sizes = shuffler.shuffle_pairs(part, first_tree)
        total, n_rows = carry(total - sums), n_rows + int(sizes.sum())
    if not n_rows:
        raise ValueError(NO_ROW_LEFT_OUT)
    return held_out.mean_over_outputs(total + total.swapaxes(0, 1)) / n_rows / (variance or 1)


def residual_steps(data: TrainingData) -> NDArray[np.int32]:
    """(rows, outputs or classes): the part of the targets, or one-hot labels, that is not additive.

    Shuffling correlated features makes rows unlike any that the trees saw. There the trees are not
    additive even if the target is, and their error follows the target's additive part.
    """
    held_out, features = data.held_out, np.unique(data.forest.feature).tolist()
    values, n_rows = held_out.row_values, held_out.n_rows
    n_targets = held_out.n_classes or held_out.n_outputs
    require_room(
        4 * n_rows * n_targets, f"The residuals of {n_rows:,} rows in {n_targets:,} column(s)"
    )
    steps = np.empty((n_rows, n_targets), np.int32)
    for first in range(0, n_targets, TARGETS_AT_ONCE):
        some = np.arange(first, min(first + TARGETS_AT_ONCE, n_targets))
        if held_out.n_classes:
            outputs = np.searchsorted(held_out.class_starts, some, "right") - 1
            targets = (values.take(outputs, 1) == some) * np.int64(ONE)
        else:
            targets = values.take(some, 1).astype(np.int64)
        residuals = data.codes.residuals(held_out, targets)
        left = additive_residuals(residuals, features, held_out.scored(targets))
        steps[:, some] = np.clip(left, -ONE, ONE)
    return steps
