"""The settings for out-of-bag scoring, and the rule for early stopping."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpu_rf.training.parameters import flag, is_integer, not_negative, refuse

# The scores of fewer trees than this are too noisy to stop on.
FEWEST_TREES = 50

Metric = Callable[[NDArray[Any], NDArray[Any]], float]


@dataclass(frozen=True)
class Validation:
    """The checked `oob_score` and early-stopping parameters. Either one turns on `scores`."""

    scores: bool = False
    metric: Metric | None = None  # None: accuracy, or R²
    window: int | None = None  # `n_iter_no_change`; None: no early stopping
    tol: float = 0.0

    @classmethod
    def checked(cls, parameters: Mapping[str, Any]) -> Self:
        oob_score, n_iter_no_change = parameters["oob_score"], parameters["n_iter_no_change"]
        if not (isinstance(oob_score, bool | np.bool_) or callable(oob_score)):
            refuse("oob_score", oob_score, "True, False or a metric")
        early_stopping = flag(parameters, "early_stopping")
        if not (is_integer(n_iter_no_change) and n_iter_no_change >= 1):
            refuse("n_iter_no_change", n_iter_no_change, "an integer of at least 1")
        tol = not_negative(parameters, "tol")
        if (oob_score or early_stopping) and not parameters["bootstrap"]:
            raise ValueError(
                "Out of bag estimation only available if bootstrap=True: without it, no tree "
                "leaves out a row for oob_score or early_stopping."
            )
        return cls(
            scores=bool(oob_score or early_stopping),
            metric=oob_score if callable(oob_score) else None,
            window=int(n_iter_no_change) if early_stopping else None,
            tol=tol,
        )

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
        """Whether the last window's mean score gains no more than `tol` on the one before."""
        window, n_trees = self.window, len(curve)
        if not window or n_trees % window or n_trees < max(FEWEST_TREES, 2 * window):
            return False
        last = np.mean(curve[-window:])
        gain = last - np.mean(curve[-2 * window : -window])
        # A metric may be a loss. Then the forest scores lower than its first tree.
        if self.metric and last < next((score for score in curve if score == score), last):
            gain = -gain
        return bool(gain <= self.tol)
