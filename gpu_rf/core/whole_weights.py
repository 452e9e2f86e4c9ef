"""Weights as whole numbers that fit a tree, for the fits in which they are not chances of draws."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.arrays import Floats
from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.strata import Strata
from gpu_rf.limits import MAX_DRAWS

Counts = NDArray[np.uint32]

BALANCED_BAG_WEIGHT = 2**30
# Limits are reckoned in these parts of the largest weight, so that no sum depends on its order.
PARTS = 2**20


def integer_weights(weights: Floats | None, rules: GrowthRules) -> Counts | None:
    """Scale weights to whole numbers whose sum fits a tree. None if all are equal."""
    if weights is None or weights.min() == weights.max():
        return None
    ratios = weights / weights.max()
    is_positive = ratios > 0
    # Rounding up adds less than 1 to each row.
    room = MAX_DRAWS - int(is_positive.sum())
    top = max(1, min(heaviest_row(rules), int(room / np.cumsum(ratios)[-1])))
    return _as_whole(ratios, top, is_positive)


def drawn_row_weights(
    rules: GrowthRules,
    n_rows: int,
    weights: Floats | None,
    groups: Counts | None,
    strata: Strata | None,
) -> Counts | None:
    """As `integer_weights`, for bags that hold a row's weight as often as its unit is drawn."""

    def bag_limits(by_row: Floats) -> tuple[int, int]:
        return _bag_limits(rules, by_row if groups is None else np.bincount(groups, by_row), strata)

    is_positive = np.ones(n_rows, np.bool_) if weights is None else weights > 0
    most_rows, most_draws = bag_limits(is_positive.astype(np.float64))
    require_light(most_draws, heaviest_row(rules), rules)
    limit = BALANCED_BAG_WEIGHT - 1 if rules.balance_bags else MAX_DRAWS
    if most_rows > limit:
        raise ValueError(
            f"A tree's bag could hold {most_rows:,} rows, counting each as often as it is drawn, "
            f"and the limit is {limit:,}. Lower max_samples."
        )
    if weights is None or (ratios := weights / weights.max())[is_positive].min() == 1:
        return None
    if rules.balance_bags:  # Half of the spare bits are left for the classes' multipliers.
        limit = math.isqrt(limit * most_rows)
    most_parts, _ = bag_limits(np.ceil(ratios * PARTS))
    # Rounding up adds less than 1 to each row.
    top = min(heaviest_row(rules) // most_draws, (limit - most_rows) * PARTS // most_parts)
    return _as_whole(ratios, max(top, 1), is_positive)


def _bag_limits(
    rules: GrowthRules, by_unit: NDArray[Any], strata: Strata | None
) -> tuple[int, int]:
    """The most that a bag's draws sum these to, and the most draws that a unit gets.

    By Chernoff's bound, a tree passes `2 * mean + 64 * largest` with a chance under e^-64.
    """
    n_draws, largest = rules.n_draws or 0, int(by_unit.max())
    if not rules.with_replacement:
        return min(int(by_unit.sum()), n_draws * largest), 1
    if strata and strata.rests is not None:
        return n_draws * largest, n_draws
    rate = n_draws / len(by_unit)
    if strata:
        rate = (strata.records["n_draws"] / strata.records["n_slots"]).max()
    most = min(n_draws * largest, int(2 * rate * by_unit.sum()) + 64 * largest)
    return most, min(n_draws, int(2 * rate) + 64)


def _as_whole(ratios: Floats, top: int, is_positive: NDArray[np.bool_]) -> Counts:
    """Weights of up to 1 as whole numbers of up to `top`."""
    lightest = ratios[is_positive].min()
    if lightest * top >= 1:
        # Whole multiples of the lightest weight stay exact, so that they act as repeated rows.
        multiples = ratios / lightest
        if np.allclose(multiples, np.rint(multiples), rtol=1e-12, atol=0):
            return np.rint(multiples).astype(np.uint32)
    return np.maximum(np.rint(ratios * top), is_positive).astype(np.uint32)


def heaviest_row(rules: GrowthRules) -> int:
    """The greatest weight that a row may have, since it shares 32 bits with its label."""
    return int(min(2 ** (32 - rules.label_bits) - 1, MAX_DRAWS))


def require_light(n_draws: float, limit: int, rules: GrowthRules) -> None:
    if n_draws > limit:
        raise ValueError(
            f"One row would take about {n_draws:,.0f} of a tree's draws, and with "
            f"{rules.n_classes:,} classes the limit is {limit:,}. Lower max_samples, or the "
            "largest weight."
        )
