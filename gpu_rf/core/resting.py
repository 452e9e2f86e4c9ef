"""How often a unit that expects many draws must rest, to be left out of a fair share of the trees.

A unit that rests in a tree takes none of its draws. The chances are part of a seed's forest, so
they come from basic operations alone, which give the same bits everywhere.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.arrays import Floats, Shorts

FAIR_SHARE = 0.25
# A chance is a whole number of these parts.
CHANCE_PARTS = 2**16
# Expected draws are rounded down to a step. Past the last, no tree misses a unit by luck.
STEPS_PER_DRAW, N_STEPS = 64, 1024
REFINEMENTS = 12


def fair_share(n_units: int, n_draws: int) -> float:
    """The share of trees to leave each unit out of. It is no more than equal weights would give."""
    return min(FAIR_SHARE, float(_power(np.array(1 - 1 / n_units), n_draws)))


def rest_chances(expected_draws: Floats, n_draws: int, share: float) -> Shorts:
    """For units that expect so many of `n_draws`: in what parts of the trees each must rest."""
    steps = np.minimum(expected_draws * STEPS_PER_DRAW, N_STEPS - 1).astype(np.intp)
    return _chance_by_step(n_draws, share).take(steps)


@lru_cache(64)
def _chance_by_step(n_draws: int, share: float) -> Shorts:
    """Solves `rest + (1 - rest) * missed = share`, where a unit that is awake draws more often."""
    of_a_draw, rest = np.arange(N_STEPS) / STEPS_PER_DRAW / n_draws, np.zeros(N_STEPS)
    for _ in range(REFINEMENTS):
        missed = np.minimum(_power(np.maximum(1 - of_a_draw / (1 - rest), 0), n_draws), share)
        rest = (share - missed) / (1 - missed)
    return (rest * CHANCE_PARTS).astype(np.uint16)


def _power(base: NDArray[np.float64], exponent: int) -> NDArray[np.float64]:
    result = np.ones_like(base)
    with np.errstate(under="ignore"):
        for bit in f"{exponent:b}":
            result = result * result * (base if bit == "1" else 1)
    return result
