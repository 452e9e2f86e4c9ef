"""A fitted estimator, as printing and export see it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from gpu_rf.core.votes import Voting
from gpu_rf.forest import Forest
from gpu_rf.training.parameters import checked_voting


def output_classes(estimator: Any) -> list[NDArray[Any]]:
    """A fitted estimator's labels for each output. A regressor has none."""
    if not estimator.forest_.n_classes:
        return []
    return estimator.classes_ if estimator.forest_.n_outputs > 1 else [estimator.classes_]


@dataclass(frozen=True)
class Model:
    """A forest, with the labels, levels and feature names that its numbers stand for."""

    forest: Forest
    labels: list[NDArray[Any]]  # per output; none for regression
    voting: Voting
    levels: dict[int, NDArray[Any]]  # by categorical feature: the value of each level number
    feature_names: NDArray[Any] | None

    @staticmethod
    def of(estimator: Any) -> "Model":
        check_is_fitted(estimator)
        forest = estimator.forest_
        return Model(
            forest,
            output_classes(estimator),
            checked_voting(estimator.voting) if forest.n_classes else "soft",
            estimator.schema_.level_arrays() if forest.categorical else {},
            getattr(estimator, "feature_names_in_", None),
        )

    def feature_name(self, feature: int) -> str:
        return f"feature_{feature}" if self.feature_names is None else self.feature_names[feature]

    def level_numbers(self, feature: int) -> NDArray[np.float64]:
        """Each level's value in an exported model's X: itself if all are numbers, or its place."""
        levels = self.levels[feature]
        if levels.dtype.kind not in "biuf":
            return np.arange(len(levels), dtype=np.float64)
        numbers = levels.astype(np.float64)
        if numbers.tolist() != levels.tolist():
            raise ValueError(
                f"The levels of {self.feature_name(feature)} are too large for float64 to hold "
                "exactly. Fit with them as text."
            )
        return numbers
