"""A regressor's leaves, from integer sums. The twin of kernels/growing/leaves.cuh."""

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.growing.criteria import portable_log, target_step
from gpu_rf.backends.numpy.growing.frontier import Frontier, rows_of, weights_of
from gpu_rf.backends.numpy.growing.inputs import GrowthInputs
from gpu_rf.core.arrays import Floats, Ints, spans, starts_of
from gpu_rf.core.criteria import LEAF_TARGET_BITS, Criterion
from gpu_rf.kernels import constant

HALF_LOSS_BITS = constant("growing/leaves.cuh", "HALF_LOSS_BITS")
DEVIANCE_FRACTION_BITS = constant("growing/leaves.cuh", "DEVIANCE_FRACTION_BITS")

Narrow = NDArray[np.int32]


def describe_leaves(inputs: GrowthInputs, frontier: Frontier, nodes: Ints) -> tuple[Floats, Floats]:
    """The (nodes, outputs) means and each node's impurity. No pure leaf's rows are read."""
    lowest, highest = frontier.target_range(inputs, nodes)
    means, impurities = lowest + 0.0, np.zeros(len(nodes))
    for y, y_min, y_max, mean in zip(inputs.targets, lowest, highest, means, strict=True):
        if len(mixed := np.flatnonzero(y_min != y_max)):
            mean[mixed], impurity = _describe_output(
                inputs.rules.criterion, frontier, nodes[mixed], y, y_min[mixed], y_max[mixed]
            )
            impurities[mixed] += impurity
    return means.T, impurities / len(means)


def rows_and_weights(frontier: Frontier, nodes: Ints) -> tuple[Narrow, Narrow]:
    """Of these nodes, end to end."""
    entries = frontier.entries.take(spans(frontier.start[nodes], frontier.size[nodes]))
    return rows_of(entries).astype(np.int32), weights_of(entries).astype(np.int32)


def _describe_output(
    criterion: Criterion, frontier: Frontier, nodes: Ints, y: Floats, y_min: Floats, y_max: Floats
) -> tuple[Floats, Floats]:
    size, leaf_weight = frontier.size[nodes], frontier.weight[nodes]
    start, (rows, weights) = starts_of(size), rows_and_weights(frontier, nodes)

    def weighted_sums(values: Ints) -> Ints:
        values *= weights
        return np.add.reduceat(values, start)

    step = target_step(y_max - y_min, LEAF_TARGET_BITS)
    steps = y.take(rows)
    steps -= y_min.repeat(size)
    steps /= step.repeat(size)
    centre = weighted_sums(np.rint(steps).astype(np.int64)) / leaf_weight

    unit: Floats | float
    if criterion is Criterion.POISSON:
        origin, unit = y_min / step, 2.0**-DEVIANCE_FRACTION_BITS
        steps += origin.repeat(size)
        steps = _deviances(steps, np.maximum(origin + centre, 2.0**-31).repeat(size)) / unit
    else:
        steps -= centre.repeat(size)
        steps *= steps
        unit = step
    losses = np.rint(steps, out=steps).astype(np.int64)
    del steps
    high = weighted_sums(losses >> HALF_LOSS_BITS)
    losses &= 2**HALF_LOSS_BITS - 1
    total = high * 2.0**HALF_LOSS_BITS + weighted_sums(losses)
    return y_min + centre * step, total / leaf_weight * unit * step


def _deviances(targets: Floats, means: Floats) -> Floats:
    logs = portable_log(np.maximum(targets / means, 2.0**-1000))
    return np.maximum(targets * logs - (targets - means), 0)
