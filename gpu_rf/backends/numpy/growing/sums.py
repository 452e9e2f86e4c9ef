"""What each criterion adds up over the rows of a group, and how it scores the sums."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.numpy.growing import criteria
from gpu_rf.backends.numpy.growing.classes import Classes
from gpu_rf.backends.numpy.growing.criteria import FORBIDDEN, Scores
from gpu_rf.backends.numpy.growing.frontier import Frontier
from gpu_rf.backends.numpy.growing.groups import NodeGroup
from gpu_rf.backends.numpy.growing.inputs import GrowthInputs
from gpu_rf.core.arrays import Ints
from gpu_rf.core.criteria import POISSON_TARGET_BITS, SPLIT_TARGET_BITS, Criterion

Trends = NDArray[np.int8] | None


class Cuts(Protocol):
    """The occupied cells of a tile, in order of segment, then bucket, and their sums.

    A cut sends its bucket and the higher ones right. Bucket 0 never goes right, so no search
    needs its rows: a feature that is mostly at its lowest value costs little.
    """

    cell: NDArray[np.integer[Any]]  # segment * cells_per_segment + bucket
    cells_per_segment: int
    bounds: Ints  # each segment's first cut, then the number of cuts

    def right_sums(self, word: int) -> Ints:
        """The sum of one of `RowSums.words` over the rows that go right."""

    def class_totals(self, classes: Classes) -> tuple[Ints, Ints]:
        """The sum of their `term` on the left, and on the right."""


@dataclass
class Field:
    """Some bits of one of `RowSums.words`."""

    word: int
    shift: int
    n_bits: int
    is_highest: bool = True

    def of(self, sums: Ints) -> Ints:
        sums = sums >> self.shift if self.shift else sums
        return sums if self.is_highest else sums & (1 << self.n_bits) - 1


@dataclass(frozen=True)
class Moment:
    """An output that sums weight times target: a regressor's, or one of two classes."""

    field: Field
    total: Ints  # per node


class RowSums:
    """One group's rows, as the integers that its searches add up.

    `words` are (nodes, width). The first holds the weight in its low bits, and every other field
    shares a word where their sums leave room, so that one addition serves several.
    """

    def __init__(self, inputs: GrowthInputs, frontier: Frontier, group: NodeGroup) -> None:
        rules = self._rules = inputs.rules
        self._term = criteria.n_log_n if rules.criterion.uses_log_table else np.square
        weight = frontier.weight[group.nodes]
        weight_bits = int(weight.max()).bit_length()
        weights: NDArray[Any] = group.weights
        sums_squares = not (rules.is_regression or rules.criterion.uses_log_table)
        if sums_squares and 2 * weight_bits < 32:
            # Even the squares fit 32 bits, which halves the memory that every pass moves.
            weights = weights.astype(np.int32)
        self._weight, self._size = weight.astype(weights.dtype), group.size
        self._least_weight = None
        if rules.min_weight_fraction_leaf:
            root_weight = frontier.root_weight[frontier.tree[group.nodes]]
            self._least_weight = np.ceil(rules.min_weight_fraction_leaf * root_weight)

        self.words: list[Ints] = [weights]
        self.weight_field = self._last_field = Field(0, 0, weight_bits)
        self._rows_field = None
        if rules.min_samples_leaf > 1:
            self._rows_field = self._add_field(np.sign(weights), group.width.bit_length())
        self._outputs: list[Classes | Moment] = []
        if rules.is_regression:
            self._add_targets(inputs, frontier, group)
        else:
            self._add_labels(inputs, group, weights)
        self.classes = [output for output in self._outputs if isinstance(output, Classes)]

    @property
    def n_planes(self) -> int:
        return max((classes.n_ranks for classes in self.classes), default=1)

    def ranks(self, cuts: Cuts, counts: Ints, trends: Trends) -> NDArray[np.int32]:
        """The rank of each cut's score, negative if it is no candidate.

        Nodes have `counts` cuts, and `trends` has each cut's monotonic constraint.
        """
        sums = first_sums = cuts.right_sums(0)
        right_weight = self.weight_field.of(sums)
        left_weight = self._weight.repeat(counts)
        left_weight -= right_weight
        weights = left_weight, right_weight
        word, scores = 0, None
        for output in self._outputs:
            if isinstance(output, Classes):
                totals = output.total.repeat(counts), *cuts.class_totals(output)
                part = self._class_scores(*weights, *totals)
            else:
                if output.field.word != word:
                    sums = cuts.right_sums(word := output.field.word)
                part = self._moment_scores(output, counts, *weights, output.field.of(sums), trends)
            scores = part if scores is None else np.add(scores, part, out=scores)

        assert scores is not None
        ranks = criteria.score_ranks(scores)
        if self._rows_field:
            right_rows = self._rows_field.of(first_sums)
            fewer = np.minimum(right_rows, self._size.repeat(counts) - right_rows)
            ranks[fewer < self._rules.min_samples_leaf] = -1
        if self._least_weight is not None:
            ranks[np.minimum(*weights) < self._least_weight.repeat(counts)] = -1
        return ranks

    def _class_scores(self, *sums: Ints) -> Scores:
        is_entropy = self._rules.criterion == Criterion.ENTROPY
        return (criteria.entropy_scores if is_entropy else criteria.gini_scores)(*sums)

    def _moment_scores(
        self,
        moment: Moment,
        counts: Ints,
        left_weight: Ints,
        right_weight: Ints,
        right_total: Ints,
        trends: Trends,
    ) -> Scores:
        criterion, term = self._rules.criterion, self._term
        left_total = moment.total.repeat(counts)
        left_total -= right_total
        sides = left_weight, right_weight, left_total, right_total
        if criterion == Criterion.TWO_CLASS_GINI:
            scores = criteria.two_class_scores(*sides)
        elif criterion == Criterion.VARIANCE:
            scores = criteria.variance_scores(*sides[:3], *self._mean(moment, counts))
        elif criterion == Criterion.POISSON:
            scores = criteria.poisson_scores(*sides)
        else:
            total = (term(moment.total) + term(self._weight - moment.total)).repeat(counts)
            left = term(left_total) + term(left_weight - left_total)
            right = term(right_total) + term(right_weight - right_total)
            scores = self._class_scores(left_weight, right_weight, total, left, right)
        if trends is None:
            return scores
        if self._rules.is_regression:
            rise = criteria.mean_shortfall(left_weight, left_total, *self._mean(moment, counts))
        else:
            rise = -criteria.class_excess(*sides)
        return np.where(rise * trends < 0, FORBIDDEN, scores)

    def _mean(self, moment: Moment, counts: Ints) -> list[Ints]:
        return [part.repeat(counts) for part in criteria.mean_of(moment.total, self._weight)]

    def _add_labels(self, inputs: GrowthInputs, group: NodeGroup, weights: Ints) -> None:
        rules = self._rules
        all_classes = rules.output_classes or [rules.n_classes]
        for y, n_classes in zip(inputs.targets, all_classes, strict=True):
            labels = y.take(group.rows, mode="wrap")
            if n_classes > 2:
                self._outputs.append(Classes(labels, weights, self._term, rules.n_outputs == 1))
            else:
                self._add_moment(weights * labels, 0)

    def _add_targets(self, inputs: GrowthInputs, frontier: Frontier, group: NodeGroup) -> None:
        criterion = self._rules.criterion
        y_min, y_max = frontier.target_range(inputs, group.nodes)
        scale = 1 / criteria.split_step(criterion, y_min, y_max)[:, None]
        for y, origin in zip(inputs.targets, y_min, strict=True):
            moments = np.empty_like(group.rows)
            for part in group.parts():
                targets = y.take(group.rows[:, part], mode="wrap")
                if not criterion.is_centred:
                    np.ceil(np.multiply(targets, scale, out=targets), out=targets)
                else:
                    targets -= origin[:, None]
                    targets *= scale
                moments[:, part] = targets
            moments *= group.weights
            n_bits = SPLIT_TARGET_BITS if criterion.is_centred else POISSON_TARGET_BITS
            self._add_moment(moments, n_bits)

    def _add_moment(self, moments: Ints, target_bits: int) -> None:
        total = moments.sum(axis=1, dtype=moments.dtype)
        field = self._add_field(moments, self.weight_field.n_bits + target_bits)
        self._outputs.append(Moment(field, total))

    def _add_field(self, values: Ints, n_bits: int) -> Field:
        """Pack `values` into the last word if they fit, or else a new one. It overwrites them."""
        last = self._last_field
        used = last.shift + last.n_bits
        if used + n_bits < 8 * values.itemsize:
            values <<= used
            values |= self.words.pop()
            last.is_highest = False
        else:
            used = 0
        self._last_field = Field(len(self.words), used, n_bits)
        self.words.append(values)
        return self._last_field


def sums_to_end(values: Ints, ends: Ints, counts: Ints, firsts: Ints | None = None) -> Ints:
    """Along the last axis, the sum from each of `firsts`, or each place, to the end of its run.

    The runs stop at `ends`, and have `counts` of those places. A running sum that wraps around
    does no harm, since only differences are kept.
    """
    running = np.empty((*values.shape[:-1], values.shape[-1] + 1), values.dtype)
    running[..., 0] = 0
    np.cumsum(values, axis=-1, dtype=values.dtype, out=running[..., 1:])
    sums = running.take(ends, axis=-1).repeat(counts, axis=-1)
    sums -= running[..., :-1] if firsts is None else running.take(firsts, axis=-1, mode="wrap")
    return sums
