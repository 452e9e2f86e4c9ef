"""What the estimators share. They hold parameters and fitted attributes, and call down."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gpu_rf.backends.interface import Matrix
from gpu_rf.backends.selection import to_host
from gpu_rf.data.inputs import as_targets, as_weights
from gpu_rf.data.parquet import named_columns
from gpu_rf.estimators.fitting import fit_estimator
from gpu_rf.estimators.inspection import InspectionMixin
from gpu_rf.estimators.prediction import FittedForest, PredictorCache, Walk
from gpu_rf.estimators.stored import StoredForest
from gpu_rf.training.placement import Placement
from gpu_rf.training.plan import Plan, Recipe
from gpu_rf.training.sources import LocalSource, TreeSource


class BaseForest(InspectionMixin, StoredForest, MultiOutputMixin, BaseEstimator):
    """A subclass declares the parameters, and offers the predictions.

    All fitted state is plain data, except `_predictors`, which is made again when it is needed.
    """

    _predicts_classes: ClassVar[bool] = False
    _random_thresholds: ClassVar[bool] = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the forest. If that fails or is interrupted, the estimator stays as it was.

        X is (rows, features): an array on the host or on a GPU, with NaN for a missing value, a
        sparse matrix, a data frame or a `ParquetTable`. y is (rows,) or (rows, outputs). Only the
        ratios of the (rows,) `sample_weight` matter.
        """
        fit_estimator(self, X, y, sample_weight)
        return self

    def apply(self, X: Any) -> Any:
        """(rows, trees) int64, where X lies: each row's leaf, as a node number in its tree."""
        return self._predict(X, lambda predictor, matrix: predictor.apply(matrix))

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each feature's share of the fall in impurity. All zero if no split lowered it."""
        check_is_fitted(self)
        return self.forest_.feature_importances()

    @property
    def is_categorical_(self) -> NDArray[np.bool_] | None:
        """A mask of the categorical features, or None if there are none."""
        check_is_fitted(self)
        columns = list(self.schema_.levels)
        return np.isin(np.arange(self.n_features_in_), columns) if columns else None

    @contextmanager
    def _open_source(
        self, recipe: Recipe, X: Any, y: Any, sample_weight: Any
    ) -> Iterator[tuple[TreeSource, Matrix]]:
        """Check and bin the data. Gives a source of its trees, and X as a matrix."""
        plan, matrix = recipe.plan_fit(X, y, sample_weight)
        backend = recipe.placement.backend(matrix)
        with backend.activate():
            yield LocalSource(recipe, plan, plan.encode(backend, matrix), backend.name), matrix

    def _finish_fit(self, plan: Plan, matrix: Matrix) -> None:
        """Add what the trainer does not give, once the estimator has its new trees."""
        self._predictors = PredictorCache()

    def _keep_parameters(self, arguments: Mapping[str, Any]) -> None:
        """scikit-learn reads a constructor's signature, and wants each argument kept as given."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def _placement(self) -> Placement:
        return Placement.checked(self.device, self.n_jobs, self.max_device_memory)

    def _predict(self, X: Any, walk: Walk) -> Any:
        return FittedForest.of(self).predict(X, walk)

    def _walk_on_host(self, matrix: Matrix, walk: Walk) -> NDArray[Any]:
        return to_host(FittedForest.of(self).walk(matrix, walk))

    def _scoring_vectors(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any] | None]:
        """The true targets, the predicted ones and the weights, on the host."""
        X, y, sample_weight = named_columns(X, y, sample_weight)
        return self._matched(y, to_host(self.predict(X)), sample_weight)

    @staticmethod
    def _matched(
        y: Any, predicted: NDArray[Any], sample_weight: Any
    ) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any] | None]:
        y = as_targets(y, len(predicted))
        if y.shape != predicted.shape:
            raise ValueError(f"y has the shape {y.shape}, and the predictions {predicted.shape}.")
        return y, predicted, as_weights(sample_weight, len(predicted))

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)

    def __bool__(self) -> bool:
        """Or else `if estimator` would ask for the length of one that has no trees yet."""
        return True

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "forest_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
