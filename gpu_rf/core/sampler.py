"""Which rows are in each tree's bag, and with what weight. docs/algorithm-options.md defines it.

Growth, streaming, out-of-bag work, quantiles and `estimators_samples_` all ask a `Sampler`. Only
its `drawn_units` and the twin of that in kernels/primitives/sampler.cuh know how a draw is made.
A **unit** is what a draw takes: a row, or a group of rows.
"""

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core import streams
from gpu_rf.core.arrays import Floats, Ints, divide_up, numbered_as_met, slices, spans, starts_of
from gpu_rf.core.outputs import sort_keys
from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.strata import DRAWS_AT_ONCE, Strata
from gpu_rf.core.whole_weights import (
    BALANCED_BAG_WEIGHT,
    Counts,
    drawn_row_weights,
    heaviest_row,
    integer_weights,
    require_light,
)

Weights = NDArray[np.float64] | None
RowGroups = NDArray[np.uint32] | None  # each row's, numbered in the order of their first rows


@dataclass(frozen=True, eq=False)
class Sampler:
    """Draws the bags of one fit. A row's weight in a tree is its unit's draws times its factor."""

    seed: int
    n_rows: int
    n_draws: int | None  # None: no bootstrap, so every tree has every row
    strata: Strata | None = None  # None: every unit is as likely at every draw
    # Each row's factor, if weights are not the chances of draws. A row of weight 0 is in no bag.
    fixed_weights: Counts | None = None
    # Each row's unit. The rows of weight 0 form a last one, which is never drawn.
    groups: RowGroups = None

    @staticmethod
    def of(
        rules: GrowthRules,
        n_rows: int,
        weights: Weights = None,
        groups: RowGroups = None,
        targets: NDArray[Any] | None = None,
    ) -> "Sampler":
        """Only draws by class need the `targets`."""
        if (groups is None) != (rules.n_groups is None) or (rules.class_draws and targets is None):
            raise ValueError("Drawing these bags needs the groups and classes of their fit.")
        if rules.n_draws is None:
            return Sampler(rules.seed, n_rows, None, fixed_weights=integer_weights(weights, rules))
        if weights is not None and weights.min() == weights.max():
            weights = None
        if groups is not None and weights is not None and not weights.all():
            groups = _without_weightless(groups, weights > 0)
        strata = fixed = None
        if weights is not None or rules.class_draws or not rules.with_replacement:
            strata = _strata(rules, n_rows, weights, groups, targets)
        if groups is not None or not rules.with_replacement:
            fixed = drawn_row_weights(rules, n_rows, weights, groups, strata)
        elif strata and rules.n_draws > heaviest_row(rules):
            require_light(strata.most_expected_draws(), heaviest_row(rules) // 2, rules)
        return Sampler(rules.seed, n_rows, rules.n_draws, strata, fixed, groups)

    @cached_property
    def n_units(self) -> int:
        return self.n_rows if self.groups is None else int(self.groups.max()) + 1

    @property
    def bag_weight(self) -> int | None:
        """The total weight of every bag, or None if it depends on the units that are drawn."""
        if self.fixed_weights is None:
            return (self.n_draws or self.n_rows) if self.groups is None else None
        return None if self.n_draws else int(self.fixed_weights.sum(dtype=np.int64))

    def drawn_units(self, bag_key: np.uint64) -> Iterator[Ints]:
        """The unit of each of a tree's draws, some at a time and in any order."""
        if self.strata:
            yield from self.strata.drawn_units(bag_key)
            return
        for some in slices(self.n_draws or 0, DRAWS_AT_ONCE):
            bits = streams.stream(bag_key, np.arange(some.start, some.stop, dtype=np.uint64))
            yield streams.below(bits, self.n_units).view(np.int64)

    def bag_keys(self, trees: range) -> streams.Keys:
        return streams.stream(streams.tree_keys(self.seed, trees), streams.BAG_STREAM)

    def row_weights(self, bag_key: np.uint64) -> Counts:
        """Each row's weight in one tree."""
        fixed = self.fixed_weights
        if self.n_draws is None:
            return np.ones(self.n_rows, np.uint32) if fixed is None else fixed
        counts = np.zeros(self.n_units, np.uint32)
        for units in self.drawn_units(bag_key):
            np.add.at(counts, units, np.uint32(1))
        return self._by_row(counts) if fixed is None else self._by_row(counts) * fixed

    def distinct_rows(self, bag_key: np.uint64) -> tuple[NDArray[np.integer[Any]], Counts]:
        """One tree's rows, ascending, and their weights. The cost follows the draws alone."""
        rows, counts = self._counted_rows(bag_key)
        return rows, counts if self.fixed_weights is None else counts * self.fixed_weights[rows]

    def samples(self, trees: range) -> Iterator[NDArray[np.int32]]:
        """Each tree's rows, ascending, each as often as it was drawn."""
        for key in self.bag_keys(trees):
            rows, counts = self._counted_rows(key)
            yield rows.astype(np.int32).repeat(counts)

    def mark_bags(self, trees: range, dtype: type[np.unsignedinteger]) -> NDArray[Any]:
        """For each row, a word with a bit set for each of these few trees that drew it."""
        in_bag = np.zeros(self.n_units, dtype)
        for bit, key in enumerate(self.bag_keys(trees)):
            for units in self.drawn_units(key):
                in_bag[units] |= dtype(1 << bit)
        return self._by_row(in_bag)

    def left_out_chances(self) -> Floats:
        """For each row, about the chance that a tree leaves it out. It is 0 for a weight of 0."""
        if not self.strata:
            return np.broadcast_to((1 - 1 / self.n_units) ** (self.n_draws or 0), self.n_rows)
        return self._by_row(self._by_unit(self.strata, self.strata.left_out_chances()))

    def _by_row(self, by_unit: NDArray[Any]) -> NDArray[Any]:
        return by_unit if self.groups is None else by_unit.take(self.groups)

    def _by_unit(self, strata: Strata, by_slot: Floats) -> Floats:
        by_unit = np.zeros(self.n_units)
        by_unit[slice(len(by_slot)) if strata.units is None else strata.units] = by_slot
        return by_unit

    def _counted_rows(self, bag_key: np.uint64) -> tuple[NDArray[np.integer[Any]], Counts]:
        """One tree's rows, ascending, and how often each was drawn."""
        if self.n_draws is None:
            every_row = np.flatnonzero(self.row_weights(bag_key))
            return every_row, np.ones(len(every_row), np.uint32)
        drawn = np.concatenate([part.astype(np.uint32) for part in self.drawn_units(bag_key)])
        units, counts = np.unique(drawn, return_counts=True)
        if self.groups is None:
            return units, counts.astype(np.uint32)
        by_group, starts, sizes = self._rows_by_group
        rows = by_group[spans(starts[units], sizes[units])]
        order = rows.argsort()
        return rows[order], counts.astype(np.uint32).repeat(sizes[units])[order]

    @cached_property
    def _rows_by_group(self) -> tuple[NDArray[np.uint32], Ints, Ints]:
        """The groups' rows end to end, and each group's start and size."""
        assert self.groups is not None
        sizes = np.bincount(self.groups)
        return self.groups.argsort(kind="stable").astype(np.uint32), starts_of(sizes), sizes


def _strata(
    rules: GrowthRules, n_rows: int, weights: Weights, groups: RowGroups, targets: Any
) -> Strata:
    """Weights are the chances of draws only for single rows that are drawn with replacement."""
    rows: Ints = np.arange(n_rows) if weights is None else np.flatnonzero(weights)
    units, chances = rows, None
    if groups is not None:
        firsts = np.unique(groups[rows], return_index=True)[1]
        units, rows = np.arange(len(firsts)), rows[firsts]
    elif weights is not None and rules.with_replacement:
        chances = weights[rows]
    return Strata.of(rules, units, np.ravel(targets)[rows] if rules.class_draws else None, chances)


def _without_weightless(groups: NDArray[np.uint32], is_counted: NDArray[np.bool_]) -> RowGroups:
    """Number the groups as if the rows of weight 0 were absent, and put those in one more."""
    counted = numbered_as_met(groups[is_counted])
    numbers = np.full(len(groups), counted.max() + 1, np.uint32)
    numbers[is_counted] = counted
    return numbers


def bag_settings(rules: GrowthRules) -> str:
    """The rules that decide the bags. It is part of a stored fingerprint, so it never changes."""
    usual = f"{rules.seed} {rules.n_draws}"
    if rules.with_replacement and not rules.class_draws and not rules.n_groups:
        return usual
    return f"{usual} {rules.with_replacement} {list(rules.class_draws)} {rules.n_groups}"


def hash_of_weights(weights: Weights) -> str | None:
    """A hash by which a model knows its weights again. It is stored, so it never changes."""
    # Adding 0 turns -0.0 into 0.0.
    return None if weights is None else f"{zlib.crc32((weights + 0.0).data):08x}"


def expected_bag_rows(rules: GrowthRules, n_rows: int) -> int:
    """The distinct rows that a tree expects. Weights can only make them fewer."""
    if rules.n_draws is None:
        return n_rows
    n_units = rules.n_groups or n_rows
    if rules.class_draws and rules.n_groups:  # One class's groups may be far larger than the rest.
        return n_rows
    if not rules.with_replacement:
        return min(n_rows, divide_up(rules.n_draws * n_rows, n_units))
    return math.ceil(-n_rows * math.expm1(-rules.n_draws / n_units))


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
