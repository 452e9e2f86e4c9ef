"""What a `scoring` parameter means, and its score of the out-of-bag predictions on the host."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names

from gpu_rf.core.sampler import Weights
from gpu_rf.data.targets import Labels

# The defaults. A classifier's is half the squared error of its probabilities, summed over classes.
SQUARED_ERROR = "neg_squared_error"
MEAN_SQUARED_ERROR = "neg_mean_squared_error"
ACCURACY = "accuracy"

# Scorers for two classes, and what to use for more.
MANY_CLASS_NAMES = {"roc_auc": "roc_auc_ovr"} | {
    name: f"{name}_macro" for name in ("f1", "precision", "recall", "jaccard")
}
TRIAL_ROWS = 50


class Truth(Protocol):
    """What a score needs of a fit's `Plan`."""

    @property
    def classes(self) -> Sequence[Labels]: ...
    @property
    def targets(self) -> NDArray[Any]: ...
    @property
    def weights(self) -> Weights: ...


class _Sample(NamedTuple):
    classes: Sequence[Labels]
    targets: NDArray[Any]
    weights: Weights = None


@dataclass(frozen=True)
class Scoring:
    """A way to score predictions, by which higher is better."""

    name: str
    # None for the defaults and accuracy, which are computed here.
    scorer: Any = field(default=None, compare=False)
    is_named: bool = True  # rather than made with `make_scorer`

    @classmethod
    def checked(cls, value: Any, is_classifier: bool, parameter: str = "scoring") -> Self:
        """From None, one of scikit-learn's scorer names, or what its `make_scorer` returns."""
        if is_scorer(value):
            return cls(repr(value), value, is_named=False)
        default = SQUARED_ERROR if is_classifier else MEAN_SQUARED_ERROR
        if value is None:
            return cls(default)
        if not isinstance(value, str):
            hint = " Wrap a metric in sklearn.metrics.make_scorer." if callable(value) else ""
            raise ValueError(
                f"{parameter} must be None, a scorer name or a scikit-learn scorer, not "
                f"{value!r}.{hint}"
            )
        if value == default or (is_classifier and value == ACCURACY):
            return cls(str(value))
        names = [name for name in get_scorer_names() if _is_for_regression(name) != is_classifier]
        if value not in names:
            close = get_close_matches(value, names, 1, 0.7)
            raise ValueError(
                f"{parameter}={value!r} is not a scorer for "
                f"{'classification' if is_classifier else 'regression'}. "
                + (f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(names)}.")
            )
        return cls(str(value), get_scorer(value))

    @property
    def is_on_host(self) -> bool:
        """Whether it needs each row's prediction. The backends sum the others themselves."""
        return self.scorer is not None

    def as_error(self, score: float) -> float:
        """What a score falls short of: 0 for a negated loss, and otherwise 1."""
        is_loss = self.name.startswith("neg_") or "greater_is_better=False" in self.name
        return (0.0 if is_loss else 1.0) - score

    def require_scorable(self, plan: Truth, parameter: str = "scoring") -> None:
        """Try the scorer on a few rows, so that one which refuses these targets wastes no work."""
        if not self.is_on_host:
            return
        targets = _counted_targets(plan)
        if plan.classes:
            firsts = [np.unique(own, return_index=True)[1] for own in targets.T]
            guess = np.hstack([np.full(len(own), 1 / len(own)) for own in plan.classes])
        else:
            firsts, guess = [targets.argmin(axis=0), targets.argmax(axis=0)], targets.max(axis=0)
        rows = np.union1d(np.hstack(firsts), np.arange(min(len(targets), TRIAL_ROWS)))
        try:
            with warnings.catch_warnings(action="ignore"):
                self.score(_Sample(plan.classes, targets[rows]), np.tile(guess, (len(rows), 1)))
        except (ValueError, AttributeError) as error:
            hint = MANY_CLASS_NAMES.get(self.name) if len(guess) > 2 else None
            raise ValueError(
                f"{parameter}={self.name!r} can't score this target: {str(error).rstrip('.')}."
                + (f" For more than two classes, use {hint!r}." if hint else "")
            ) from error

    def score(self, plan: Truth, predictions: NDArray[np.float64]) -> float:
        """The score of `Tally.predictions()`, over the rows that have one and a weight above 0.

        It is NaN if there are none, or if they lack a class that the scorer needs.
        """
        targets = plan.targets.reshape(len(predictions), -1)
        is_seen = ~np.isnan(predictions[:, 0])
        if plan.weights is not None:
            is_seen &= plan.weights > 0
        if not is_seen.any():
            return np.nan
        true, found = targets, predictions
        if not is_seen.all():
            true, found = targets[is_seen], predictions[is_seen]
        if not plan.classes:
            if self.scorer is None:
                return -float(np.mean(np.square(found - true)))
            return float(self.scorer(_Means(squeezed(found)), None, squeezed(true)))
        shares = by_output(plan.classes, found)
        if self.scorer is not None:
            return self._scorer_of_classes(plan, true, shares)
        if self.name == ACCURACY:
            return float(np.mean((top_classes(shares) == true).all(axis=1)))
        return -float(np.mean(list(map(_halved_squared_error, true.T, shares))))

    def _scorer_of_classes(
        self, plan: Truth, true: NDArray[Any], shares: list[NDArray[np.float64]]
    ) -> float:
        """Outputs of 0 and 1 are scored together, as multilabel. Others are scored one by one."""
        if len(shares) > 1 and all(own.tolist() == [0, 1] for own in plan.classes):
            return float(self.scorer(_Shares([np.arange(2)] * len(shares), shares), None, true))
        counted, scores = _counted_targets(plan), []
        for labels, fitted, seen, own in zip(plan.classes, counted.T, true.T, shares, strict=True):
            # A class with no weight has no votes, and scorers refuse a column that no row has.
            present = np.flatnonzero(np.bincount(fitted))
            names = labels[present]
            if self.is_named and 1 not in names.tolist():
                names = np.arange(len(names))  # So that the last of two is the positive class.
            answers = _Shares([names], [own if len(names) == len(labels) else own[:, present]])
            try:
                scores.append(self.scorer(answers, None, names[np.searchsorted(present, seen)]))
            except ValueError:
                if np.count_nonzero(np.bincount(seen)) == len(present):
                    raise
                return np.nan
        return float(np.mean(scores))


def is_scorer(value: Any) -> bool:
    """Whether `make_scorer` or `get_scorer` made this."""
    return callable(value) and isinstance(value, type(get_scorer(ACCURACY)))


def by_output(classes: Sequence[Labels], shares: NDArray[np.float64]) -> list[NDArray[np.float64]]:
    """Split (rows, classes) shares into each output's."""
    return np.split(shares, np.cumsum([len(own) for own in classes[:-1]], dtype=int), axis=1)


def top_classes(shares: Sequence[NDArray[np.float64]]) -> NDArray[np.intp]:
    """From each output's (rows, classes) shares, its class with the most: (rows, outputs)."""
    return np.stack([own.argmax(axis=1) for own in shares], axis=1)


def squeezed(columns: NDArray[Any]) -> NDArray[Any]:
    return columns[:, 0] if columns.shape[1] == 1 else columns


def _counted_targets(plan: Truth) -> NDArray[Any]:
    targets = plan.targets.reshape(len(plan.targets), -1)
    return targets if plan.weights is None else targets[plan.weights > 0]


def _is_for_regression(name: str) -> bool:
    return name in ("r2", "explained_variance") or "error" in name or "deviance" in name


def _halved_squared_error(true: NDArray[Any], shares: NDArray[np.float64]) -> float:
    own = shares[np.arange(len(true)), true]
    return float(np.mean(np.einsum("ij,ij->i", shares, shares) - 2 * own + 1) / 2)


class _Means(RegressorMixin, BaseEstimator):
    """Stands in for a regressor, to give a scorer predictions that are already made."""

    def __init__(self, means: NDArray[np.float64]) -> None:
        self.means = means

    def predict(self, X: None) -> NDArray[np.float64]:
        return self.means


class _Shares(ClassifierMixin, BaseEstimator):
    """Stands in for a classifier in the same way. Both lists have an entry for each output."""

    def __init__(self, labels: list[Labels], shares: list[NDArray[np.float64]]) -> None:
        self.labels, self.shares = labels, shares

    @property
    def classes_(self) -> Any:
        return self.labels if len(self.labels) > 1 else self.labels[0]

    def predict(self, X: None) -> NDArray[Any]:
        return squeezed(self.labels[0][top_classes(self.shares)])  # Outputs have the same labels.

    def predict_proba(self, X: None) -> Any:
        return self.shares if len(self.shares) > 1 else self.shares[0]
