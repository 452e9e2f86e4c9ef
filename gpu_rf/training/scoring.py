"""Score a fit's trees on the rows that they left out. docs/algorithm-out-of-bag.md has the sums."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.interface import Codes
from gpu_rf.core.held_out import STEP_BITS, HeldOut, join_limbs
from gpu_rf.forest import Forest
from gpu_rf.training.left_out import why_none_left_out
from gpu_rf.training.plan import Plan, Recipe
from gpu_rf.training.scorers import (
    ACCURACY,
    SQUARED_ERROR,
    Scoring,
    by_output,
    squeezed,
    top_classes,
)
from gpu_rf.training.validation import Metric


class Scores(NamedTuple):
    curve: list[float]  # the score after each tree that is kept, or NaN where none was taken
    predictions: NDArray[np.float64] | None  # as `Tally.predictions` gives them, if asked for
    final: float | None  # by `Validation.final`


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


def summed_score(
    scoring: Scoring, held_out: HeldOut, terms: NDArray[np.int64], share_error: Callable[[], int]
) -> float:
    """A score that is not `is_on_host`, from the tally's sums and its `share_error`."""
    n_cells = int(terms[0]) * held_out.n_outputs
    if scoring.name == ACCURACY or not n_cells:
        return default_score(held_out, terms)
    if scoring.name == SQUARED_ERROR:
        return -share_error() / (n_cells << STEP_BITS)
    return -float(held_out.mean_over_outputs(terms[1:].reshape(-1, 5)[:, 3:]) / terms[0])


def watched_unit(scoring: Scoring | None, held_out: HeldOut) -> float:
    """What early stopping divides a score by. For squared error, it is that of a constant guess.

    A rare class has small errors and smaller gains, and `tol` should mean as much there.
    """
    return held_out.gini() / 2 or 1.0 if scoring and scoring.name == SQUARED_ERROR else 1.0


class OutOfBagScorer:
    """Scores trees on codes in this process. It stops no fit within its first `n_kept` trees."""

    def __init__(self, recipe: Recipe, plan: Plan, codes: Codes, n_kept: int) -> None:
        self._validation, self._codes, self._n_kept = recipe.validation, codes, n_kept
        self._plan = plan
        self._held_out = HeldOut(codes, plan.targets, plan.weights, plan.rules, plan.groups)
        require_left_out_rows(plan, self._held_out, recipe.n_trees)
        self._tally = codes.tally(self._held_out, recipe.voting)
        self._sums = np.zeros(self._held_out.n_terms, np.int64)
        self._curve: list[float] = []
        self._watched: list[float] = []
        self._unit = watched_unit(self._validation.watched, self._held_out)
        self._validation.require_scorable(plan)

    def add(self, part: Forest) -> bool:
        while part.n_trees:
            n_trees = self._trees_in_step(part)
            self._add_step(part.trees(0, n_trees))
            if len(self._curve) >= self._n_kept and self._validation.has_levelled(self._watched):
                return True
            part = part.trees(n_trees, part.n_trees)
        return False

    def scores(self, by_row: bool = True) -> Scores:
        scorer, final, curve = self._validation.scorer, self._validation.final, self._curve
        if scorer and np.isnan(curve[-1]):
            curve = [*curve[:-1], self._score(scorer)]
        final_score = self._score(final) if final else None
        return Scores(curve, self._tally.predictions() if by_row else None, final_score)

    def _trees_in_step(self, part: Forest) -> int:
        """How many to add at once: none past a score or a stop, since the tally can't undo one."""
        validation, n_before = self._validation, len(self._curve)
        most = 1 if validation.metric else self._codes.trees_at_once(part)
        pauses = (
            n - n_before
            for n in range(n_before + 1, n_before + most)
            if validation.may_stop(n)
            or validation.is_on_curve(n)
            or validation.is_watched(n, self._n_kept)
        )
        return next(pauses, most)

    def _add_step(self, part: Forest) -> None:
        validation, n_trees = self._validation, len(self._curve) + part.n_trees
        sums = self._sums + np.cumsum(self._tally.add(part, len(self._curve)), axis=0)
        self._sums = sums[-1]
        curve = watched = [default_score(self._held_out, terms) for terms in sums]
        if validation.metric:
            curve = [self._metric_score(validation.metric)]
        elif validation.scorer:
            curve = [np.nan] * part.n_trees
            if validation.is_on_curve(n_trees):
                # A few trees may predict what a scorer refuses, such as 0 for a Poisson deviance.
                with suppress(ValueError):
                    curve[-1] = self._score(validation.scorer)
        if validation.watched:
            watched = [np.nan] * part.n_trees
            if validation.is_watched(n_trees, self._n_kept):
                watched[-1] = self._score(validation.watched) / self._unit
        self._curve += curve
        self._watched += curve if validation.stops_on_metric else watched

    def _score(self, scoring: Scoring) -> float:
        if scoring.is_on_host:
            return scoring.score(self._plan, self._tally.predictions())
        return summed_score(scoring, self._held_out, self._sums, self._tally.share_error)

    def _metric_score(self, metric: Metric) -> float:
        found = self._held_out.scored(self._tally.predictions())
        is_seen = ~np.isnan(found[:, 0])
        if not is_seen.any():
            return np.nan
        targets = self._plan.targets.reshape(self._plan.n_rows, -1)
        true, found = self._held_out.scored(targets)[is_seen], found[is_seen]
        if classes := self._plan.classes:
            true, found = self._labels(true), self._labels(top_classes(by_output(classes, found)))
        return float(metric(squeezed(true), squeezed(found)))

    def _labels(self, indices: NDArray[Any]) -> NDArray[Any]:
        pairs = zip(self._plan.classes, indices.T, strict=True)
        return np.stack([own[at] for own, at in pairs], axis=1)
