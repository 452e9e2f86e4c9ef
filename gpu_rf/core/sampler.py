"""Which rows are in each tree's bag, and with what weight. docs/algorithm-options.md defines it.

Growth, streaming, out-of-bag work, quantiles and `estimators_samples_` all ask a `Sampler`. Only
its `drawn_rows` and the twin of that in kernels/primitives/sampler.cuh know how a row is drawn.
"""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core import streams
from gpu_rf.core.arrays import slices
from gpu_rf.core.outputs import sort_keys
from gpu_rf.core.rules import GrowthRules
from gpu_rf.limits import MAX_DRAWS

Weights = NDArray[np.float64] | None
Counts = NDArray[np.uint32]

DRAWS_AT_ONCE = 2**16
BALANCED_BAG_WEIGHT = 2**30


@dataclass(frozen=True, eq=False)
class Sampler:
    """Draws the bags of one fit. If both arrays are None, all rows count alike."""

    seed: int
    n_rows: int
    n_draws: int | None  # None: no bootstrap, so every tree has every row
    # With bootstrap: a draw of 63 random bits takes the first row whose bound is above them.
    draw_bounds: NDArray[np.uint64] | None = None
    # Without: each row's weight in every tree. A row of weight 0 is in no bag.
    fixed_weights: Counts | None = None

    @staticmethod
    def of(rules: GrowthRules, n_rows: int, weights: Weights = None) -> "Sampler":
        if rules.n_draws is None:
            return Sampler(rules.seed, n_rows, None, fixed_weights=integer_weights(weights, rules))
        if weights is None or weights.min() == weights.max():
            return Sampler(rules.seed, n_rows, rules.n_draws)
        ratios, heaviest = weights / weights.max(), _heaviest_row(rules)
        if rules.n_draws > heaviest and rules.n_draws > heaviest / 2 * ratios.sum():
            raise ValueError(
                f"One row would take about {rules.n_draws / ratios.sum():,.0f} of a tree's draws, "
                f"and with {rules.n_classes:,} classes the limit is {heaviest // 2:,}. Lower "
                "max_samples, or the largest weight."
            )
        # Rounding first keeps the last bits of the weights, and so their scale, out of the draws.
        so_far = np.cumsum(np.rint(ratios * 2.0**32).astype(np.uint64))
        bounds = (so_far / so_far[-1] * 2.0**63).astype(np.uint64)
        return Sampler(rules.seed, n_rows, rules.n_draws, draw_bounds=bounds)

    @property
    def bag_weight(self) -> int:
        """The total weight of every bag."""
        if self.fixed_weights is None:
            return self.n_draws or self.n_rows
        return int(self.fixed_weights.sum(dtype=np.int64))

    def drawn_rows(self, bag_key: np.uint64) -> Iterator[NDArray[np.int64]]:
        """The row of each of a tree's draws, some at a time and in any order."""
        for some in slices(self.n_draws or 0, DRAWS_AT_ONCE):
            draws = np.arange(some.start, some.stop, dtype=np.uint64)
            bits = streams.stream(bag_key, draws)
            if self.draw_bounds is None:
                yield streams.below(bits, self.n_rows).view(np.int64)
            else:
                # Searches in ascending order stay in cache.
                yield self.draw_bounds.searchsorted(np.sort(bits >> 1), "right")

    def bag_keys(self, trees: range) -> streams.Keys:
        return streams.stream(streams.tree_keys(self.seed, trees), streams.BAG_STREAM)

    def row_weights(self, bag_key: np.uint64) -> Counts:
        """Each row's weight in one tree. With bootstrap, that is how often it is drawn."""
        if self.n_draws is None:
            fixed = self.fixed_weights
            return np.ones(self.n_rows, np.uint32) if fixed is None else fixed
        counts = np.zeros(self.n_rows, np.uint32)
        for rows in self.drawn_rows(bag_key):
            np.add.at(counts, rows, np.uint32(1))
        return counts

    def distinct_rows(self, bag_key: np.uint64) -> tuple[NDArray[np.integer[Any]], Counts]:
        """One tree's rows, ascending, and their weights. The cost follows the draws alone."""
        if self.n_draws is None:
            weights = self.row_weights(bag_key)
            return np.flatnonzero(weights), weights[weights > 0]
        drawn = np.concatenate([part.astype(np.uint32) for part in self.drawn_rows(bag_key)])
        rows, counts = np.unique(drawn, return_counts=True)
        return rows, counts.astype(np.uint32)

    def samples(self, trees: range) -> Iterator[NDArray[np.int32]]:
        """Each tree's rows, ascending, each as often as it was drawn."""
        for key in self.bag_keys(trees):
            rows, weights = self.distinct_rows(key)
            yield rows.astype(np.int32).repeat(1 if self.n_draws is None else weights)

    def mark_bags(self, trees: range, dtype: type[np.unsignedinteger]) -> NDArray[Any]:
        """For each row, a word with a bit set for each of these few trees that drew it."""
        in_bag = np.zeros(self.n_rows, dtype)
        for bit, key in enumerate(self.bag_keys(trees)):
            for rows in self.drawn_rows(key):
                in_bag[rows] |= dtype(1 << bit)
        return in_bag


def bag_settings(rules: GrowthRules) -> str:
    """The rules that decide the bags. It is part of a stored fingerprint, so it never changes."""
    return f"{rules.seed} {rules.n_draws}"


def hash_of_weights(weights: Weights) -> str | None:
    """A hash by which a model knows its weights again. It is stored, so it never changes."""
    # Adding 0 turns -0.0 into 0.0.
    return None if weights is None else f"{zlib.crc32((weights + 0.0).data):08x}"


def expected_bag_rows(rules: GrowthRules, n_rows: int) -> int:
    """The distinct rows that a tree expects. Weights can only make them fewer."""
    if rules.n_draws is None:
        return n_rows
    return math.ceil(-n_rows * math.expm1(-rules.n_draws / n_rows))


def left_out_chances(rules: GrowthRules, shares: NDArray[np.float64]) -> NDArray[np.float64]:
    """The chance that a tree leaves out a row that has each of these shares of all the weight."""
    with np.errstate(divide="ignore", under="ignore"):
        return np.asarray(np.exp((rules.n_draws or 0) * np.log1p(-shares)) * (shares > 0))


def integer_weights(weights: Weights, rules: GrowthRules) -> Counts | None:
    """Scale weights to whole numbers whose sum fits a tree. None if all are equal."""
    if weights is None or weights.min() == weights.max():
        return None
    ratios = weights / weights.max()
    is_positive = ratios > 0
    # Rounding up adds less than 1 to each row.
    room = MAX_DRAWS - int(is_positive.sum())
    top = max(1, min(_heaviest_row(rules), int(room / np.cumsum(ratios)[-1])))
    lightest = ratios[is_positive].min()
    if lightest * top >= 1:
        # Whole multiples of the lightest weight stay exact, so that they act as repeated rows.
        multiples = ratios / lightest
        if np.allclose(multiples, np.rint(multiples), rtol=1e-12, atol=0):
            return np.rint(multiples).astype(np.uint32)
    return np.maximum(np.rint(ratios * top), is_positive).astype(np.uint32)


def _heaviest_row(rules: GrowthRules) -> int:
    """The greatest weight that a row may have, since it shares 32 bits with its label."""
    return int(min(2 ** (32 - rules.label_bits) - 1, MAX_DRAWS))


class BagBalancer:
    """Gives each class the same weight in each tree's bag. Rows with equal targets form a group."""

    def __init__(self, targets: NDArray[Any], rules: GrowthRules) -> None:
        if (rules.n_draws or 0) >= BALANCED_BAG_WEIGHT:
            raise ValueError(
                f"class_weight='balanced_subsample' takes under {BALANCED_BAG_WEIGHT:,} draws a "
                "tree. Lower max_samples."
            )
        self._heaviest_class = 2 ** (31 - rules.label_bits)
        if targets.ndim == 1:
            self.group_of_row = targets.astype(np.uint32)
            self._labels = np.arange(rules.n_classes)[:, None]
        else:
            _, first, group = np.unique(sort_keys(targets), return_index=True, return_inverse=True)
            self.group_of_row, self._labels = group.astype(np.uint32), targets[first]

    @property
    def n_groups(self) -> int:
        return len(self._labels)

    def balance(self, counts: Counts, rows: Any = slice(None)) -> Counts:
        """The weights of one tree's `rows`, from how often each was drawn."""
        groups = self.group_of_row[rows]
        draws = np.bincount(groups, counts, self.n_groups)
        return counts * self.multipliers(draws[None])[0].take(groups)

    def multipliers(self, draws: NDArray[Any]) -> NDArray[np.uint32]:
        """The weight that one draw gets in each tree and group, from (trees, groups) counts."""
        n_trees, weights = len(draws), (draws > 0).astype(np.float64)
        for labels in self._labels.T.astype(np.intp):
            cells = np.arange(n_trees)[:, None] * (labels.max() + 1) + labels
            weights /= np.maximum(np.bincount(cells.ravel(), draws.ravel())[cells], 1)
            weights /= weights.max(axis=1, keepdims=True)  # Many outputs would underflow.
        n_drawn = np.count_nonzero(draws, axis=1)[:, None]
        bag_weight = np.minimum(n_drawn * self._heaviest_class, BALANCED_BAG_WEIGHT)
        total = np.cumsum(weights * draws, axis=1)[:, -1:]
        return np.maximum(weights * (bag_weight / total), 1).astype(np.uint32)
