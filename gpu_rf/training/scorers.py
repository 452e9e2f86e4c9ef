"""What a `scoring` parameter means, and its score of the out-of-bag predictions on the host."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, Protocol, Self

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


class Truth(Protocol):
    """What a score needs of a fit's `Plan`."""

    @property
    def classes(self) -> Sequence[Labels]: ...
    @property
    def targets(self) -> NDArray[Any]: ...
    @property
    def weights(self) -> Weights: ...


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
        shares = np.split(found, np.cumsum([len(own) for own in plan.classes[:-1]], dtype=int), 1)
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
        targets = plan.targets.reshape(len(plan.targets), -1)
        counted = targets if plan.weights is None else targets[plan.weights > 0]
        scores = []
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


def top_classes(shares: Sequence[NDArray[np.float64]]) -> NDArray[np.intp]:
    """From each output's (rows, classes) shares, its class with the most: (rows, outputs)."""
    return np.stack([own.argmax(axis=1) for own in shares], axis=1)


def squeezed(by_output: NDArray[Any]) -> NDArray[Any]:
    return by_output[:, 0] if by_output.shape[1] == 1 else by_output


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
