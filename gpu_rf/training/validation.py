"""The settings for out-of-bag scoring, and the rule for early stopping."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpu_rf.training.parameters import flag, is_integer, not_negative, refuse
from gpu_rf.training.scorers import ACCURACY, MEAN_SQUARED_ERROR, Scoring, Truth, is_scorer

# The scores of fewer trees than this are too noisy to stop on.
FEWEST_TREES = 50
# How often in a window early stopping takes the squared error of a classifier's shares. That is a
# pass over rows by classes. A scorer on the host costs far more, and is asked once.
ERRORS_IN_WINDOW = 5
# A scorer's curve has a point at this many trees, at each doubling, and at the last tree.
FIRST_POINT = 8
# The tally gives these after every tree, at no further cost.
CLASSIC = (ACCURACY, "r2")

Metric = Callable[[NDArray[Any], NDArray[Any]], float]


@dataclass(frozen=True)
class Validation:
    """The checked `oob_score` and early-stopping parameters. Either one turns on `scores`."""

    scores: bool = False
    # At most one of these takes the place of accuracy, or R², in the curve.
    metric: Metric | None = None
    scorer: Scoring | None = None
    window: int | None = None  # `n_iter_no_change`; None: no early stopping
    tol: float = 0.0
    # What early stopping watches. None: the `metric`, or else accuracy or R², after every tree.
    watched: Scoring | None = None
    stops_on_metric: bool = False
    final: Scoring | None = None  # to take once, of the trees that are kept

    @classmethod
    def checked(cls, parameters: Mapping[str, Any], is_classifier: bool) -> Self:
        oob_score, n_iter_no_change = parameters["oob_score"], parameters["n_iter_no_change"]
        metric = scorer = None
        if isinstance(oob_score, str) or is_scorer(oob_score):
            scorer = Scoring.checked(oob_score, is_classifier, "oob_score")
        elif callable(oob_score):
            metric = oob_score
        elif not isinstance(oob_score, bool | np.bool_):
            refuse("oob_score", oob_score, "True, False, a scorer name, a scorer or a metric")
        scoring = Scoring.checked(parameters["scoring"], is_classifier)
        early_stopping = flag(parameters, "early_stopping")
        if not (is_integer(n_iter_no_change) and n_iter_no_change >= 1):
            refuse("n_iter_no_change", n_iter_no_change, "an integer of at least 1")
        tol = not_negative(parameters, "tol")
        if (oob_score or early_stopping) and not parameters["bootstrap"]:
            raise ValueError(
                "Out of bag estimation only available if bootstrap=True: without it, no tree "
                "leaves out a row for oob_score or early_stopping."
            )
        stops_on_metric = bool(early_stopping and metric and parameters["scoring"] is None)
        # R² is the mean squared error over the target's variance, which `tol` needs as its unit.
        is_free = stops_on_metric or scoring.name in (*CLASSIC, MEAN_SQUARED_ERROR)
        return cls(
            scores=bool(oob_score or early_stopping),
            metric=metric,
            scorer=None if scorer and scorer.name in CLASSIC else scorer,
            window=int(n_iter_no_change) if early_stopping else None,
            tol=tol,
            watched=scoring if early_stopping and not is_free else None,
            stops_on_metric=stops_on_metric,
        )

    @property
    def needs_rows(self) -> bool:
        """Whether some score takes every row's prediction on the host."""
        scorings = filter(None, (self.scorer, self.watched, self.final))
        return bool(self.metric) or any(scoring.is_on_host for scoring in scorings)

    def require_scorable(self, plan: Truth) -> None:
        if self.scorer:
            self.scorer.require_scorable(plan, "oob_score")
        for scoring in filter(None, (self.watched, self.final)):
            scoring.require_scorable(plan)

    def is_on_curve(self, n_trees: int) -> bool:
        """Whether the `metric` or the `scorer` is asked after so many trees, if more follow."""
        is_doubling = n_trees >= FIRST_POINT and n_trees.bit_count() == 1
        return bool(self.metric or (self.scorer and is_doubling))

    def is_watched(self, n_trees: int, n_kept: int) -> bool:
        """Whether the `watched` score is taken after so many trees. No stop is within `n_kept`."""
        if not (self.watched and self.window):
            return False
        # Evenly spread, with one at the window's end.
        n_points = 1 if self.watched.is_on_host else ERRORS_IN_WINDOW
        is_point = n_trees * n_points % self.window < n_points
        return is_point and n_trees > max(n_kept, FEWEST_TREES) - 2 * self.window

    def may_stop(self, n_trees: int) -> bool:
        window = self.window
        return bool(window and not n_trees % window and n_trees >= max(FEWEST_TREES, 2 * window))

    def windows(self, trees: range) -> Iterator[range]:
        """Split `trees` at points where growth may stop, so that few are grown in vain."""
        step = self.window * -(-FEWEST_TREES // self.window) if self.window else trees.stop
        while trees:
            end = max(trees.start + 1, FEWEST_TREES, 2 * (self.window or 0))
            window = range(trees.start, min(-(-end // step) * step, trees.stop))
            yield window
            trees = trees[len(window) :]

    def window_ends(self, trees: range) -> set[int]:
        """With early stopping, the counts of trees at which to ask whether growth stops."""
        ends = (window.stop for window in self.windows(trees))
        return {trees.start, *ends} if self.window else set()

    def has_levelled(self, curve: Sequence[float]) -> bool:
        """Whether the last window's mean score gains no more than `tol` on the one before.

        `curve` has an entry for each tree, which is NaN where no score was taken.
        """
        if not (self.window and self.may_stop(len(curve))):
            return False
        before, last = map(_mean, np.reshape(curve[-2 * self.window :], (2, -1)))
        gain = last - before
        # A metric may be a loss. Then the forest scores lower than its first tree.
        if self.stops_on_metric and last < next((s for s in curve if s == s), last):
            gain = -gain
        return bool(gain <= self.tol)


def _mean(scores: NDArray[np.float64]) -> float:
    taken = scores[~np.isnan(scores)]
    return float(taken.mean()) if len(taken) else np.nan
