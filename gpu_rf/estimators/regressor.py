"""The regressors."""

from collections.abc import Callable
from functools import partialmethod
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from gpu_rf.data.targets import regression_targets
from gpu_rf.estimators.base import BaseForest


class RandomForestRegressor(RegressorMixin, BaseForest):
    """A random forest of regression trees, the same on a GPU as on a CPU.

    It has the parameters and attributes of `RandomForestClassifier`, less `voting`,
    `class_weight`, `classes_` and `n_classes_`. `monotonic_cst` constrains the prediction, and two
    parameters differ.

    Parameters
    ----------
    criterion : {"squared_error", "poisson"}, default="squared_error"
        Splits lower the variance, or the Poisson deviance of targets that are not negative.
        "friedman_mse" is an old name of the first.
    max_features : {"sqrt", "half_sqrt", "double_sqrt", "log2"}, int, float or None, default=1.0
        How many features each node tries. A float is a share of them, and None is all.
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: str | float | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: Any = None,
        categorical_features: Any = None,
        missing_values: Any = None,
        decimal: str = ".",
        thousands: str | None = None,
        date_format: str | list[str] | None = None,
        bootstrap: bool = True,
        replace: bool = True,
        max_samples: float | None = None,
        oob_score: bool | str | Callable[..., float] = False,
        early_stopping: bool = False,
        scoring: str | Callable[..., float] | None = None,
        n_iter_no_change: int = 50,
        tol: float = 1e-4,
        warm_start: bool = False,
        random_state: int | np.random.RandomState | None = None,
        device: str | list[str] = "auto",
        max_device_memory: int | str | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self._keep_parameters(locals())

    def predict(self, X: Any) -> Any:
        """(rows,) or (rows, outputs) float64, where X lies: the mean of the trees' leaf means."""
        return self._predict(X, lambda predictor, matrix: predictor.predict_mean(matrix))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of `predict(X)`. Each argument may lie on the host or on a GPU."""
        y, predicted, weights = self._scoring_vectors(X, y, sample_weight)
        return float(r2_score(regression_targets(y), predicted, sample_weight=weights))


class ExtraTreesRegressor(RandomForestRegressor):
    """A `RandomForestRegressor` that draws each feature's threshold at random, in every node.

    The threshold is uniform between the node's least and greatest value. The parameters and
    attributes are the same, except that `bootstrap` is False by default.
    """

    _random_thresholds: ClassVar = True
    __init__ = partialmethod(RandomForestRegressor.__init__, bootstrap=False)  # type: ignore[assignment]
