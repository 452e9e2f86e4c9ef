"""Score, from one growth, every setting that only prunes its trees.

A node's split depends on its path alone. So a tree that is grown under tighter limits is the full
tree with some branches cut, and one walk of a left-out row passes its leaf under each of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.interface import Codes
from gpu_rf.core.arrays import Floats, Ints, Mask, slices
from gpu_rf.core.held_out import STEP_BITS, HeldOut
from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.votes import WHOLE_VOTE, Voting, share_votes
from gpu_rf.forest import Forest
from gpu_rf.training.plan import Plan
from gpu_rf.training.pruning import best_first_splits, worthwhile_splits
from gpu_rf.training.scorers import Scoring, top_classes
from gpu_rf.training.scoring import why_none_left_out

# A node has a bit for each pruning of a walk.
MOST_AT_ONCE = 32
# Prunings whose totals would pass this take further walks.
TOTALS_BYTES = 2**28
# The tables of the trees that are tallied at once, and about their size for one value of a node.
TABLES_BYTES, NODE_VALUE_BYTES, PRUNED_VALUE_BYTES = 2**28, 20, 4


@dataclass(frozen=True)
class Pruning:
    """The fields of `GrowthRules` that only cut branches. The defaults cut none."""

    max_depth: int | None = None
    min_samples_split: int = 2
    min_impurity_decrease: float = 0.0
    max_leaf_nodes: int | None = None
    ccp_alpha: float = 0.0

    @classmethod
    def of(cls, rules: GrowthRules) -> Self:
        return cls(**{name: getattr(rules, name) for name in vars(cls())})

    @classmethod
    def loosest(cls, prunings: Sequence[Self]) -> Self:
        """The tightest limits whose trees can still be pruned to each of these."""
        depths = [pruning.max_depth for pruning in prunings]
        return cls(
            max_depth=None if None in depths else max(filter(None, depths)),
            min_samples_split=min(pruning.min_samples_split for pruning in prunings),
            min_impurity_decrease=min(pruning.min_impurity_decrease for pruning in prunings),
        )

    def on(self, rules: GrowthRules) -> GrowthRules:
        return replace(rules, **vars(self))


def score_prunings(
    codes: Codes,
    plan: Plan,
    forest: Forest,
    settings: Sequence[tuple[Pruning, int]],
    voting: Voting,
    scoring: Scoring | None,
) -> list[float]:
    """The out-of-bag score of each setting: a pruning of the forest, and a number of its trees.

    With no `scoring`, it is the negated squared error that all those trees would have together.
    """
    scorer = scoring or Scoring.checked(None, bool(plan.classes))
    scorer.require_scorable(plan)
    held_out = HeldOut(codes, plan.targets, plan.weights, plan.rules, plan.groups)
    if why_none_left_out(plan, held_out.sampler, forest.n_trees):
        return [np.nan] * len(settings)
    distinct = list(dict.fromkeys(pruning for pruning, _ in settings))
    values = NodeValues(held_out, voting)
    bytes_each = 8 * plan.n_rows * values.count
    scores = {}
    for some in slices(len(distinct), min(max(TOTALS_BYTES // bytes_each, 1), MOST_AT_ONCE)):
        own = distinct[some]
        tally = codes.pruned_tally(held_out, RulePrunings([p.on(plan.rules) for p in own], values))
        node_bytes = values.count * (NODE_VALUE_BYTES + PRUNED_VALUE_BYTES * len(own))
        fitting = max(1, TABLES_BYTES // (node_bytes * int(forest.tree_size.max())))
        n_added, at_once = 0, min(fitting, codes.trees_at_once(forest))
        for pruning, n_trees in sorted((s for s in settings if s[0] in own), key=lambda s: s[1]):
            while n_added < n_trees:
                part = forest.trees(n_added, min(n_added + at_once, n_trees))
                tally.add(part, n_added)
                n_added += part.n_trees
            totals = tally.totals(own.index(pruning))
            scores[pruning, n_trees] = scorer.score(plan, values.predictions(totals))
            if scoring is None:
                scores[pruning, n_trees] += values.error_of_few_trees(totals, n_trees)
        del tally  # Before the next one is made.
    return [scores[setting] for setting in settings]


class NodeValues:
    """What any node would give a row as a leaf, in integers.

    First come a classifier's votes or a regressor's means in steps. Then each output's sum of their
    squares, over `unit`, and last a 1 that counts the trees.
    """

    def __init__(self, held_out: HeldOut, voting: Voting) -> None:
        self._held_out, self._voting = held_out, voting
        self._n_answers = held_out.n_classes or held_out.n_outputs
        self.count = self._n_answers + held_out.n_outputs + 1
        self._unit, self._starts = 2.0**STEP_BITS, np.arange(held_out.n_outputs)
        if held_out.n_classes:
            self._unit, self._starts = float(WHOLE_VOTE), held_out.class_starts[:-1]

    def of(self, forest: Forest) -> NDArray[np.uint32]:
        if forest.n_classes:
            answers = self._votes(forest)
        else:
            answers = self._held_out.steps(forest.node_means()).astype(np.float64)
        values = np.ones((forest.n_nodes, self.count), np.uint32)
        values[:, : self._n_answers] = answers
        values[:, self._n_answers : -1] = np.rint(self._squares(answers) / self._unit)
        return values

    def predictions(self, totals: Ints) -> Floats:
        """From the rows' sums of values, what `Tally.predictions` would give."""
        held_out, sums = self._held_out, totals[:, : self._n_answers]
        with np.errstate(invalid="ignore"):
            if not held_out.n_classes:
                return np.asarray(held_out.lows + sums / totals[:, -1:] / held_out.scales)
            share_votes(sums, held_out.class_starts, shares := np.empty(sums.shape))
        return shares

    def error_of_few_trees(self, totals: Ints, n_trees: int) -> float:
        """The squared error that comes of averaging only the trees that left a row out.

        A mean of m trees errs by their variance over m. Without this, a setting with noisier trees
        or larger bags would look worse than it is.
        """
        held_out = self._held_out
        totals = held_out.scored(totals)
        counts = totals[:, -1:].astype(np.float64)
        if not (has_spread := counts[:, 0] > 1).any():
            return 0.0
        own, m = totals[has_spread].astype(np.float64), counts[has_spread]
        squares = own[:, self._n_answers : -1] * self._unit
        variance = np.maximum(squares - self._squares(own[:, : self._n_answers]) / m, 0) / (m - 1)
        excess = (variance * (1 / m - 1 / n_trees)).sum(axis=0)
        excess += variance.mean(axis=0) * (1 - 1 / n_trees) * np.count_nonzero(counts == 1)
        excess /= np.count_nonzero(counts)
        if held_out.n_classes:
            return float(excess.mean() / self._unit**2 / 2)
        return float(np.mean(excess / held_out.scales / held_out.scales))

    def _votes(self, forest: Forest) -> Floats:
        weights, total = forest.node_class_weights(), forest.weight[:, None]
        if self._voting != "soft":
            tops = top_classes(np.split(weights, self._starts[1:], axis=1)) + self._starts
            cast = total if self._voting == "hard" else np.take_along_axis(weights, tops, axis=1)
            weights = np.zeros_like(weights)
            np.put_along_axis(weights, tops, cast, axis=1)
        weights *= WHOLE_VOTE / total
        return np.rint(weights, out=weights)

    def _squares(self, answers: Floats) -> Floats:
        """(any, outputs): the sum of each output's squared answers."""
        return np.add.reduceat(answers * answers, self._starts, axis=1)


class RulePrunings:
    """A backend's `Prunings`, with the rules of each."""

    def __init__(self, all_rules: Sequence[GrowthRules], values: NodeValues) -> None:
        self._all_rules, self.values, self.n_values = all_rules, values.of, values.count
        self.needs_rows = any(rules.min_samples_split > 2 for rules in all_rules)

    def __len__(self) -> int:
        return len(self._all_rules)

    def stops(self, forest: Forest, leaf_rows: NDArray[Any] | None) -> NDArray[np.uint32]:
        by_depth = forest.splits_by_depth()
        depth = np.empty(len(forest.feature), np.int32)
        n_rows = np.full(forest.n_nodes, 2) if leaf_rows is None else leaf_rows.astype(np.int64)
        for level, (splits, nodes, left) in reversed(list(enumerate(by_depth))):
            depth[splits] = level
            if leaf_rows is not None:
                n_rows[nodes] = n_rows[left] + n_rows[left + 1]
        splitting, split_rows = np.zeros(len(depth), np.uint32), n_rows[forest.is_split]
        for bit, rules in enumerate(self._all_rules):
            splitting |= _wanted_splits(forest, rules, depth, split_rows) * np.uint32(1 << bit)

        stops = np.zeros(forest.n_nodes, np.uint32)
        stops[forest.roots()] = 2 ** len(self) - 1
        for splits, nodes, left in by_depth:
            stops[left] = stops[left + 1] = going_on = stops[nodes] & splitting[splits]
            stops[nodes] ^= going_on
        return stops


def _wanted_splits(forest: Forest, rules: GrowthRules, depth: NDArray[Any], n_rows: Ints) -> Mask:
    """Per split: whether a fit under these rules makes it, if it makes its ancestors."""
    wanted = n_rows >= rules.min_samples_split
    if rules.max_depth is not None:
        wanted &= depth < rules.max_depth
    if rules.min_impurity_decrease:
        root_weight = forest.weight[forest.roots()].repeat(forest.tree_size // 2)
        wanted &= forest.gain >= rules.min_gain_per_weight * root_weight
    # As in `finish`, each of these sees only the splits that are left. No real gain is negative.
    if rules.max_leaf_nodes is not None:
        left = replace(forest, gain=np.where(wanted, forest.gain, -1))
        wanted &= best_first_splits(left, rules.max_leaf_nodes - 1)
    if rules.ccp_alpha:
        left = replace(forest, gain=np.where(wanted, forest.gain, -np.inf))
        wanted &= worthwhile_splits(left, rules.ccp_alpha)
    return wanted
