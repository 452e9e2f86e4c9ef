"""A fit as both backends' out-of-bag stages need it. docs/algorithm-out-of-bag.md has the sums."""

import copy
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.core.criteria import MIN_TARGET_EXPONENT
from gpu_rf.core.outputs import class_starts
from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.sampler import RowGroups, Sampler, Weights
from gpu_rf.core.summary import BinnedFeatures
from gpu_rf.forest import NO_RANK, Forest
from gpu_rf.kernels import constant

_of_kernels = partial(constant, "out_of_bag/shuffling.cu")

SHUFFLE_STREAM = _of_kernels("SHUFFLE_STREAM")  # of a tree's key
# A regression target is a whole number of steps up to 2**STEP_BITS. A product of two is summed as
# two limbs, which 2**32 such products can't overflow.
STEP_BITS = _of_kernels("STEP_BITS")
MOST_DONORS = _of_kernels("MOST_DONORS")
TERMS_PER_OUTPUT = constant("out_of_bag/tally.cu", "TERMS_PER_OUTPUT")
# A bit for each of these trees, set if it drew the row, fits one word.
TREES_AT_ONCE = 64


class Loss(IntEnum):
    """What one output of a tree loses on a row."""

    MISMATCH = _of_kernels("MISMATCH")
    SQUARED_ERROR = _of_kernels("SQUARED_ERROR")
    # Half the squared error, less the terms that need only the leaf or only the row. A classifier's
    # leaf is one-hot, and its rows have a value for each class.
    NEGATED_PRODUCT = _of_kernels("NEGATED_PRODUCT")
    # Half the squared error of a leaf's class shares. A whole mismatch is 2**STEP_BITS.
    SHARE_ERROR = _of_kernels("SHARE_ERROR")


@dataclass(frozen=True)
class Groups:
    """Columns that are shuffled together."""

    of_feature: NDArray[np.int32]  # -1 for a feature in no group
    first_feature: NDArray[np.uint32]  # per group; it keys the group's shuffle

    @staticmethod
    def alone(features: NDArray[np.intp], n_features: int) -> "Groups":
        """Each of these features as a group of its own."""
        of_feature = np.full(n_features, -1, np.int32)
        of_feature[features] = np.arange(len(features))
        return Groups(of_feature, features.astype(np.uint32))

    def __len__(self) -> int:
        return len(self.first_feature)


class HeldOut:
    """How a fit drew its bags, and its targets as whole numbers.

    `row_values` is (rows, outputs): classes, numbered output after output, or steps above each
    output's low. Rows of weight 0 are not `is_scored`.
    """

    def __init__(
        self,
        codes: BinnedFeatures,
        targets: NDArray[Any],
        weights: Weights,
        rules: GrowthRules,
        row_groups: RowGroups = None,
    ) -> None:
        self.n_classes, self.class_starts = rules.n_classes, class_starts(rules)
        targets = targets.reshape(len(targets), -1)
        self.n_rows, self.n_outputs = targets.shape
        self.seed, self.sampler = (
            rules.seed,
            Sampler.of(rules, self.n_rows, weights, row_groups, targets),
        )
        self.is_scored = None if weights is None or weights.all() else weights > 0
        self.rows = slice(0, self.n_rows)  # among the rows of the codes and the bags
        self._codes = codes
        self._levels: dict[int, NDArray[np.intp]] = {}

        if self.n_classes:
            self.row_values = np.add(targets, self.class_starts[:-1], dtype=np.int32)
            return
        scored = self.scored(targets)
        self.lows = np.array([column.min() for column in scored.T])
        spans = np.array([column.max() for column in scored.T]) - self.lows
        exponents = np.where(spans > 0, np.frexp(spans)[1], MIN_TARGET_EXPONENT)
        self.scales = np.ldexp(1.0, STEP_BITS - np.maximum(exponents, MIN_TARGET_EXPONENT))
        self.row_values = self.steps(targets)

    @property
    def n_terms(self) -> int:
        """How many sums a score is computed from. The first is the rows seen.

        A classifier adds the rows that are right. A regressor adds, for each output, the sum of
        the targets, and the two limbs each of the squared targets and of the squared errors.
        """
        return 2 if self.n_classes else 1 + TERMS_PER_OUTPUT * self.n_outputs

    def of_rows(self, rows: slice) -> "HeldOut":
        """Some consecutive ones of these rows, for a tally of them alone."""
        some = copy.copy(self)
        some.row_values = self.row_values[rows]
        some.is_scored = None if self.is_scored is None else self.is_scored[rows]
        some.n_rows, first = len(some.row_values), self.rows.start + rows.start
        some.rows = slice(first, first + some.n_rows)
        return some

    def scored(self, by_row: NDArray[Any]) -> NDArray[Any]:
        return by_row if self.is_scored is None else by_row[self.is_scored]

    def gini(self) -> float:
        """The variance of the scored rows' one-hot labels, averaged over outputs."""
        classes = self.scored(self.row_values)
        shares = np.bincount(classes.ravel()) / len(classes)
        return float(np.sum(shares * (1 - shares))) / self.n_outputs

    def steps(self, values: NDArray[np.float64]) -> NDArray[np.int32]:
        """Round (any, outputs) values to the nearest step in each output's range."""
        steps = values - self.lows
        np.clip(steps, 0, 2.0**STEP_BITS / self.scales, out=steps)
        steps *= self.scales
        return np.rint(steps, out=steps).astype(np.int32)

    def mean_over_outputs(self, sums: NDArray[np.int64]) -> NDArray[np.float64]:
        """Average sums of losses, with last axes (outputs, 2 limbs), in the targets' own units."""
        high, low = np.moveaxis(carry(sums), -1, 0)
        losses = high * 2.0**STEP_BITS + low
        if not self.n_classes:
            losses = losses / self.scales / self.scales
        return np.asarray(np.cumsum(losses, axis=-1)[..., -1] / self.n_outputs)

    def with_code_ranks(self, forest: Forest) -> Forest:
        """The forest, with tables that take a code to its rank, and not a level's number."""
        if not forest.categorical:
            return forest
        tables = []
        for feature, ranks in forest.ranks().items():
            if feature not in self._levels:
                self._levels[feature] = self._codes.representatives(feature).astype(np.intp)
            levels = self._levels[feature]
            tables.append(np.full_like(ranks, NO_RANK))
            tables[-1][:, : len(levels)] = ranks[:, levels]
        return replace(forest, level_rank=np.hstack(tables).ravel())


def limbs(products: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Split each product into its high and low bits, which can be summed without overflow."""
    return products >> STEP_BITS, products & (2**STEP_BITS - 1)


def carry(sums: NDArray[np.int64]) -> NDArray[np.int64]:
    """Carry from the low limb to the high, along the last axis, so that equal sums look alike."""
    excess, low = limbs(sums[..., 1])
    return np.stack([sums[..., 0] + excess, low], axis=-1)


def join_limbs(high: NDArray[np.int64], low: NDArray[np.int64]) -> NDArray[Any]:
    """The exact sums that these limbs stand for, as Python integers."""
    return (high.astype(object) << STEP_BITS) + low.astype(object)
