"""Score trees of many classes a chunk of rows at a time, so that no tally is rows by classes."""

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.interface import Codes, Tally
from gpu_rf.core.arrays import slices
from gpu_rf.core.held_out import HeldOut
from gpu_rf.forest import Forest
from gpu_rf.training.plan import Plan, Recipe
from gpu_rf.training.scorers import SQUARED_ERROR, Scoring
from gpu_rf.training.scoring import (
    Scores,
    default_score,
    require_left_out_rows,
    summed_score,
    watched_unit,
)

# A tally has at most this many totals for each training row, or else twice the trees' bytes.
# Each chunk prepares all trees for its walks, so larger trees call for fewer chunks.
TOTALS_PER_ROW = 64
TREE_BYTES_PER_TOTAL = 4


def needs_chunks(recipe: Recipe, plan: Plan) -> bool:
    """A metric or a scorer rules them out, since it takes every row's prediction at once."""
    validation = recipe.validation
    is_whole = validation.needs_rows or validation.scorer
    return plan.rules.n_classes > TOTALS_PER_ROW and not is_whole


class ChunkedScorer:
    """Gives `OutOfBagScorer`'s results. It keeps the trees where that keeps the votes.

    All the trees are tallied at the end, and for early stopping after each window of growth too.
    """

    def __init__(self, recipe: Recipe, plan: Plan, codes: Codes, n_kept: int) -> None:
        self._recipe, self._codes, self._n_kept = recipe, codes, n_kept
        self._held_out = HeldOut(codes, plan.targets, plan.weights, plan.rules, plan.groups)
        require_left_out_rows(plan, self._held_out, recipe.n_trees)
        self._window_ends = recipe.validation.window_ends(range(n_kept, recipe.n_trees))
        self._parts: list[Forest] = []
        self._n_trees = 0  # of `_parts`, up to any early stop
        self._sums = np.zeros((0, self._held_out.n_terms), np.int64)  # after each tree tallied
        self._share_errors: dict[int, int] = {}  # by the number of trees

    def add(self, part: Forest) -> bool:
        self._parts.append(part)
        self._n_trees += part.n_trees
        if self._n_trees not in self._window_ends:
            return False
        validation, counts = self._recipe.validation, range(1, self._n_trees + 1)
        points = {n for n in counts if validation.is_watched(n, self._n_kept)}
        self._tally_chunks(False, points - self._share_errors.keys())
        curve = self._curve()
        if watched := validation.watched:
            unit = watched_unit(watched, self._held_out)
            curve = [self._score(watched, n) / unit if n in points else np.nan for n in counts]
        for n_trees in range(self._n_kept, self._n_trees + 1):
            if validation.has_levelled(curve[:n_trees]):
                self._n_trees, self._sums = n_trees, self._sums[:n_trees]
                return True
        return False

    def scores(self, by_row: bool = True) -> Scores:
        final, n_trees = self._recipe.validation.final, self._n_trees
        points = {n_trees} if final and final.name == SQUARED_ERROR else set()
        points -= self._share_errors.keys()
        is_due = by_row or points or len(self._sums) < n_trees
        predictions = self._tally_chunks(by_row, points) if is_due else None
        return Scores(self._curve(), predictions, self._score(final, n_trees) if final else None)

    def _score(self, scoring: Scoring, n_trees: int) -> float:
        terms = self._sums[n_trees - 1]
        return summed_score(scoring, self._held_out, terms, lambda: self._share_errors[n_trees])

    def _curve(self) -> list[float]:
        return [default_score(self._held_out, terms) for terms in self._sums]

    def _tally_chunks(self, by_row: bool, points: set[int]) -> NDArray[np.float64] | None:
        """Set `_sums`, and the errors at `points`. If `by_row`, return each row's prediction."""
        errors = dict.fromkeys(points, 0)
        held_out = self._held_out
        predictions = np.empty((held_out.n_rows, held_out.n_classes)) if by_row else None
        terms = np.zeros((self._n_trees, held_out.n_terms), np.int64)
        for rows in slices(held_out.n_rows, self._rows_in_chunk()):
            tally = self._codes.tally(held_out.of_rows(rows), self._recipe.voting)
            self._add_trees(tally, terms, errors)
            if predictions is not None:
                predictions[rows] = tally.predictions()
            del tally  # Before the next one is made.
        self._sums = np.cumsum(terms, axis=0)
        self._share_errors |= errors
        return predictions

    def _add_trees(self, tally: Tally, terms: NDArray[np.int64], errors: dict[int, int]) -> None:
        first = 0
        for part in self._parts:
            start, most = first, self._codes.trees_at_once(part)
            while first < (last := min(start + part.n_trees, self._n_trees)):
                end = min(first + most, last, *(n for n in errors if n > first))
                terms[first:end] += tally.add(part.trees(first - start, end - start), first)
                if end in errors:
                    errors[end] += tally.share_error()
                first = end

    def _rows_in_chunk(self) -> int:
        n_bytes = sum(array.nbytes for part in self._parts for array in part.arrays().values())
        n_totals = max(TOTALS_PER_ROW * self._held_out.n_rows, n_bytes // TREE_BYTES_PER_TOTAL)
        return max(1, n_totals // self._held_out.n_classes)
