"""Score a fit's trees on the rows that they left out. docs/algorithm-out-of-bag.md has the sums."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.interface import Codes
from gpu_rf.core.held_out import HeldOut, join_limbs
from gpu_rf.forest import Forest
from gpu_rf.training.left_out import why_none_left_out
from gpu_rf.training.plan import Plan, Recipe
from gpu_rf.training.validation import Metric


class Scores(NamedTuple):
    curve: list[float]  # the score after each tree, up to the last that is kept
    predictions: NDArray[np.float64] | None  # as `Tally.predictions` gives them, if asked for
    wrong_share: float  # as the function of that name gives it, whatever the metric


class Scorer(Protocol):
    def add(self, part: Forest) -> bool:
        """Take the next trees. True if the score has levelled off, so that no more are wanted."""

    def scores(self, by_row: bool = True) -> Scores:
        """The curve and, if `by_row`, each row's prediction."""


def require_left_out_rows(plan: Plan, held_out: HeldOut, n_trees: int) -> None:
    """Refuse bags that will leave out no row of some class, or no row at all."""
    if fault := why_none_left_out(plan, held_out.sampler, n_trees):
        raise ValueError(fault)


def default_score(held_out: HeldOut, terms: NDArray[np.int64]) -> float:
    """Accuracy or R², from the tally's exact sums."""
    n_rows = int(terms[0])
    if not n_rows or held_out.n_classes:
        return int(terms[1]) / n_rows if n_rows else np.nan
    total, *halves = terms[1:].reshape(-1, 5).T
    spreads = n_rows * join_limbs(*halves[:2]) - total.astype(object) ** 2
    errors = n_rows * join_limbs(*halves[2:])
    pairs = zip(errors, spreads, strict=True)
    return float(np.mean([1 - e / spread if spread else e == 0 for e, spread in pairs]))


def wrong_share(held_out: HeldOut, terms: NDArray[np.int64]) -> float:
    """The share of the rows seen that have a wrong label. NaN if there are none, or no classes."""
    n_rows, n_right = terms[:2].tolist()
    return (n_rows - n_right) / n_rows if n_rows and held_out.n_classes else np.nan


class OutOfBagScorer:
    """Scores trees on codes in this process. It stops no fit within its first `n_kept` trees."""

    def __init__(self, recipe: Recipe, plan: Plan, codes: Codes, n_kept: int) -> None:
        self._validation, self._codes, self._n_kept = recipe.validation, codes, n_kept
        self._targets, self._classes = plan.targets.reshape(plan.n_rows, -1), plan.classes
        self._held_out = HeldOut(codes, plan.targets, plan.weights, plan.rules, plan.groups)
        require_left_out_rows(plan, self._held_out, recipe.n_trees)
        self._tally = codes.tally(self._held_out, recipe.voting)
        self._sums = np.zeros(self._held_out.n_terms, np.int64)
        self._curve: list[float] = []

    def add(self, part: Forest) -> bool:
        while part.n_trees:
            n_trees = self._trees_in_step(part)
            self._add_step(part.trees(0, n_trees))
            if len(self._curve) >= self._n_kept and self._validation.has_levelled(self._curve):
                return True
            part = part.trees(n_trees, part.n_trees)
        return False

    def scores(self, by_row: bool = True) -> Scores:
        predictions = self._tally.predictions() if by_row else None
        return Scores(self._curve, predictions, wrong_share(self._held_out, self._sums))

    def _trees_in_step(self, part: Forest) -> int:
        """How many to add at once: none past a possible stop, since the tally can't undo one."""
        if self._validation.metric:
            return 1
        most, window = self._codes.trees_at_once(part), self._validation.window
        return min(most, window - len(self._curve) % window) if window else most

    def _add_step(self, part: Forest) -> None:
        sums = self._sums + np.cumsum(self._tally.add(part, len(self._curve)), axis=0)
        self._sums = sums[-1]
        if metric := self._validation.metric:
            self._curve.append(self._metric_score(metric))
        else:
            self._curve += [default_score(self._held_out, terms) for terms in sums]

    def _metric_score(self, metric: Metric) -> float:
        found = self._held_out.scored(self._tally.predictions())
        is_seen = ~np.isnan(found[:, 0])
        if not is_seen.any():
            return np.nan
        true, found = self._held_out.scored(self._targets)[is_seen], found[is_seen]
        if self._held_out.n_classes:
            true, found = self._labels(true), self._labels(self._held_out.top_classes(found))
        return float(metric(_squeezed(true), _squeezed(found)))

    def _labels(self, indices: NDArray[Any]) -> NDArray[Any]:
        return np.stack([own[at] for own, at in zip(self._classes, indices.T, strict=True)], axis=1)


def _squeezed(by_output: NDArray[Any]) -> NDArray[Any]:
    return by_output[:, 0] if by_output.shape[1] == 1 else by_output
