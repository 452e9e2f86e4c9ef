"""Scores and gains, from exact integer sums. The twin of kernels/growing/criteria.cuh.

Every argument of a score has one value per candidate, and a plain `total` is the node's.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.arrays import Floats, Ints
from gpu_rf.core.criteria import (
    LOG_FRACTION_BITS,
    LOG_TABLE_BITS,
    MIN_TARGET_EXPONENT,
    POISSON_TARGET_BITS,
    SCORE_DROPPED_BITS,
    SPLIT_TARGET_BITS,
    Criterion,
    log2_table,
)

Scores = NDArray[np.float32]
# The score of a candidate that the rules forbid. It survives a sum over outputs.
FORBIDDEN = np.float32(-np.inf)
# NumPy's logarithm and the portable one differ by far less than this share. It changes no result.
LOG_TOLERANCE = 2.0**-44


def two_class_scores(
    left_weight: Ints, right_weight: Ints, left_total: Ints, right_total: Ints
) -> Scores:
    """Gini scores for two classes. The totals are the weight of class 1."""
    excess = class_excess(left_weight, right_weight, left_total, right_total)
    return _per_pair(np.square(excess.astype(np.float32)), left_weight, right_weight)


def class_excess(
    left_weight: Ints, right_weight: Ints, left_total: Ints, right_total: Ints
) -> Ints:
    """Positive where class 1 has a greater share on the left than on the right."""
    excess = left_total * right_weight
    excess -= right_total * left_weight
    return excess


def variance_scores(
    left_weight: Ints, right_weight: Ints, left_total: Ints, mean: Ints, mean_fraction: Ints
) -> Scores:
    """Variance scores. `mean` and `mean_fraction` are the node's, from `mean_of`."""
    shortfall = mean_shortfall(left_weight, left_total, mean, mean_fraction)
    return _per_pair(np.square(shortfall.astype(np.float32)), left_weight, right_weight)


def mean_shortfall(left_weight: Ints, left_total: Ints, mean: Ints, mean_fraction: Ints) -> Ints:
    """Positive where the mean on the left is below the node's."""
    shortfall = mean_fraction * left_weight
    shortfall >>= 32
    shortfall += mean * left_weight
    shortfall -= left_total
    return shortfall


def poisson_scores(
    left_weight: Ints, right_weight: Ints, left_total: Ints, right_total: Ints
) -> Scores:
    """Poisson scores. NumPy's fast logarithm serves wherever its last bits can't matter."""
    sides = left_weight, right_weight, left_total, right_total
    left, right = _poisson_terms(np.log, *sides)
    deviance = left + right
    slack = np.abs(left, out=left)
    slack += np.abs(right, out=right)
    slack *= LOG_TOLERANCE
    scores = _poisson_score(deviance - slack)
    unsure = np.flatnonzero(scores != _poisson_score(deviance + slack))
    if len(unsure):
        left, right = _poisson_terms(portable_log, *(side[unsure] for side in sides))
        scores[unsure] = _poisson_score(left + right)
    return np.where((left_total == 0) != (right_total == 0), FORBIDDEN, scores)


def portable_log(values: Floats) -> Floats:
    """The natural logarithm, from basic operations, so that it is the same everywhere."""
    fraction, exponent = np.frexp(values)
    is_low = fraction < 0.75
    fraction *= 1 + is_low
    ratio = (fraction - 1) / (fraction + 1)
    square, series = ratio * ratio, np.full_like(ratio, 1 / 21)
    for odd in range(19, 0, -2):
        series *= square
        series += 1 / odd
    return (exponent - is_low) * 0.6931471805599453 + 2 * ratio * series


def gini_scores(
    left_weight: Ints, right_weight: Ints, total: Ints, left_total: Ints, right_total: Ints
) -> Scores:
    """Gini scores for any number of classes. The totals are sums of squared class weights."""
    left, right = left_weight.astype(np.float64), right_weight.astype(np.float64)
    numerator, other = left_total.astype(np.float64), right_total.astype(np.float64)
    numerator *= right
    other *= left
    numerator += other
    numerator *= np.add(left, right, out=other)
    left *= right
    left *= total
    numerator -= left
    return _per_pair(_not_negative(numerator), left_weight, right_weight)


def entropy_scores(
    left_weight: Ints, right_weight: Ints, total: Ints, left_total: Ints, right_total: Ints
) -> Scores:
    """Entropy scores. The totals are sums of `n_log_n` of the class weights."""
    drop = n_log_n(left_weight + right_weight) - total
    drop -= n_log_n(left_weight) - left_total
    drop -= n_log_n(right_weight) - right_total
    return _not_negative(drop)


def score_ranks(scores: Scores) -> NDArray[np.int32]:
    """The bits of each score that count, as an integer in the same order."""
    return scores.view(np.int32) >> SCORE_DROPPED_BITS


def gains(criterion: Criterion, ranks: Ints, weight: Ints, step: Floats | float) -> Floats:
    """The gain of each ranked score. Only regression has a use for `step`."""
    scores = (ranks.astype(np.int32) << SCORE_DROPPED_BITS).view(np.float32).astype(np.float64)
    match criterion:
        case Criterion.TWO_CLASS_GINI:
            return scores * 2 / weight
        case Criterion.GINI:
            return scores / weight
        case Criterion.ENTROPY:
            return scores * 2.0**-LOG_FRACTION_BITS
        case Criterion.VARIANCE:
            return scores * weight * step * step
        case Criterion.POISSON:
            return scores * step


def split_step(criterion: Criterion, y_min: Floats, y_max: Floats) -> Floats:
    """The step of each node's integer targets, from its (outputs, nodes) range."""
    if not criterion.is_centred:
        return target_step(y_max.max(axis=0), POISSON_TARGET_BITS)
    return target_step((y_max - y_min).max(axis=0), SPLIT_TARGET_BITS)


def target_step(extent: Floats, n_bits: int) -> Floats:
    """The power of two that cuts each extent into at most 2**n_bits steps."""
    exponent = np.maximum(np.frexp(extent)[1], MIN_TARGET_EXPONENT)
    return np.ldexp(1.0, exponent - n_bits)


def mean_of(total: Ints, weight: Ints) -> tuple[Ints, Ints]:
    """`total / weight` rounded down: its whole part, and 32 bits of its fraction."""
    whole, rest = np.divmod(total, weight)
    return whole, (rest << 32) // weight


def n_log_n(counts: Ints) -> Ints:
    """Each count times its base-2 logarithm, in fixed point."""
    products = _small_n_log_n().take(counts, mode="clip")
    large = np.flatnonzero(counts >= 2**LOG_TABLE_BITS)
    if len(large):
        count = counts.take(large)
        shift = np.frexp(count)[1].astype(np.int64) - LOG_TABLE_BITS
        index = count >> shift
        below, above = log2_table()[index], log2_table()[index + 1]
        between = (above - below) * (count - (index << shift)) >> shift
        products.put(large, count * ((shift << LOG_FRACTION_BITS) + below + between))
    return products


@cache
def _small_n_log_n() -> Ints:
    return np.arange(len(log2_table())) * log2_table()


def _poisson_terms(
    log: Callable[[Floats], Floats],
    left_weight: Ints,
    right_weight: Ints,
    left_total: Ints,
    right_total: Ints,
) -> list[Floats]:
    mean = np.maximum(left_total + right_total, 1) / (left_weight + right_weight)
    terms = []
    for total, weight in ((left_total, left_weight), (right_total, right_weight)):
        sums = total.astype(np.float64)
        ratio = np.maximum(sums, 1)
        ratio /= weight
        ratio /= mean
        sums *= log(ratio)
        terms.append(sums)
    return terms


def _poisson_score(deviance: Floats) -> Scores:
    return np.where(deviance >= 2.0**-60, deviance, 0).astype(np.float32)


def _not_negative(values: Floats | Ints) -> Scores:
    """Convert to float32 of at least 0. Negatives are rare, and checking beats clipping."""
    scores = values.astype(np.float32)
    return scores if scores.min() >= 0 else np.maximum(scores, 0)


def _per_pair(numerator: Scores, left_weight: Ints, right_weight: Ints) -> Scores:
    """`numerator` over the product of the children's weights, in place."""
    pairs = left_weight.astype(np.float32)
    pairs *= right_weight.astype(np.float32)
    numerator /= pairs
    return numerator
