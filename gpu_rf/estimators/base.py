"""The base class of the estimators. fitting.py fits one, and prediction.py predicts with one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gpu_rf.backends.interface import Matrix
from gpu_rf.backends.selection import to_host
from gpu_rf.data.inputs import as_targets, as_weights, read_table
from gpu_rf.data.parquet import named_columns
from gpu_rf.estimators.fitting import fit_estimator, fit_of
from gpu_rf.estimators.prediction import FittedForest, PredictorCache, Walk
from gpu_rf.estimators.stored import StoredForest
from gpu_rf.estimators.training_rows import HOW_TO_KEEP, without_rows
from gpu_rf.estimators.tree_views import TreeViews
from gpu_rf.forest import Forest
from gpu_rf.inspection.model import Model
from gpu_rf.inspection.paths import paths_to
from gpu_rf.io.export import to_onnx, to_sklearn, to_treelite
from gpu_rf.training.placement import Placement
from gpu_rf.training.plan import Plan, Recipe
from gpu_rf.training.sources import LocalSource, TreeSource


class BaseForest(StoredForest, MultiOutputMixin, BaseEstimator):
    """A subclass declares the parameters, and offers the predictions.

    All fitted state is plain data, except `_predictors`, which is made again when it is needed.
    """

    _predicts_classes: ClassVar[bool] = False
    _random_thresholds: ClassVar[bool] = False
    _view_class: ClassVar[type | None] = None  # for `_with_forest`, if not the estimator's own

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, sample_group: Any = None) -> Self:
        """Grow the forest. If that fails or is interrupted, the estimator stays as it was.

        X is (rows, features): an array on the host or on a GPU, with NaN for a missing value, a
        sparse matrix, a data frame or a `ParquetTable`. y is (rows,) or (rows, outputs). Only the
        ratios of the (rows,) `sample_weight` matter. Rows with the same id in the (rows,)
        `sample_group` are drawn together, so out-of-bag results are those for unseen groups.
        """
        fit_estimator(self, X, y, sample_weight, sample_group=sample_group)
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

    @property
    def estimators_(self) -> TreeViews:
        """The trees, as views that predict, print and draw as scikit-learn's trees do."""
        check_is_fitted(self)
        return TreeViews(self)

    @property
    def estimators_samples_(self) -> list[NDArray[np.int32]]:
        """Per tree: its rows, ascending, each as often as it was drawn. Drawn anew on each use."""
        check_is_fitted(self)
        if not self.same_bags_:
            raise AttributeError("A warm start changed the rows or how they are drawn.")
        needed = {
            "weights": True,
            "groups": self.rules_.n_groups,
            "classes": self.rules_.class_draws,
        }
        for name, is_needed in needed.items():
            if is_needed and f"row_{name}_" not in vars(self):
                raise AttributeError(
                    f"Drawing the bags again needs the training rows' {name}. {HOW_TO_KEEP}"
                )
        return list(fit_of(self).plan.sampler().samples(range(self.forest_.n_trees)))

    def decision_path(self, X: Any) -> tuple[sparse.csr_matrix, NDArray[np.int64]]:
        """A (rows, nodes) matrix on the host, with a 1 for each node that a row passes.

        Tree `t` has its columns `bounds[t]` up to `bounds[t + 1]`. Returns the matrix and `bounds`.
        """
        leaves, forest = to_host(self.apply(X)), self.forest_
        return paths_to(forest, leaves), np.append(forest.roots(), forest.n_nodes)

    def predict_trees(self, X: Any) -> Any:
        """Each tree's prediction, as float64, where X lies.

        A regressor gives (rows, trees) means, or (rows, trees, outputs). A classifier gives
        (rows, trees, classes) shares, with the classes of several outputs end to end.
        """
        return self._predict(X, lambda predictor, matrix: predictor.predict_trees(matrix))

    def to_sklearn(self, *, float32_rows: bool = False, markers_as_nan: bool = False) -> Any:
        """scikit-learn's forest of the same name, with these trees. It does not need gpu-rf.

        scikit-learn rounds X to float32, so thresholds that need float64 are refused, unless
        `float32_rows` says that X will be float32 anyway. Numbers in `missing_values` are
        refused too, unless `markers_as_nan` says that X will have NaN in their place.
        """
        return to_sklearn(self, float32_rows=float32_rows, markers_as_nan=markers_as_nan)

    def to_onnx(self, *, dtype: DTypeLike = np.float64) -> Any:
        """An `onnx.ModelProto` that takes rows of `dtype`. It needs the `onnx` extra."""
        return to_onnx(self, dtype=dtype)

    def to_treelite(self, *, markers_as_nan: bool = False) -> Any:
        """A `treelite.Model`. It needs the `treelite` extra.

        Numbers in `missing_values` are refused, unless `markers_as_nan` says that X will have NaN
        in their place, as the result of `export_matrix` has.
        """
        return to_treelite(self, markers_as_nan=markers_as_nan)

    def export_matrix(self, X: Any) -> NDArray[np.float64]:
        """A frame or dense array on the host, as the ONNX and Treelite models take it."""
        if sparse.issparse(X):
            raise ValueError("export_matrix() takes dense rows. Pass X.toarray().")
        model = Model.of(self)
        matrix = self.schema_.matrix(read_table(X, "cpu", may_hold_text=True))
        matrix = np.array(matrix, np.float64, order="C")
        for feature in model.levels:
            numbers = np.append(model.level_numbers(feature), np.nan)
            matrix[:, feature] = numbers[np.nan_to_num(matrix[:, feature], nan=-1).astype(np.intp)]
        return matrix

    @contextmanager
    def _open_source(
        self, recipe: Recipe, X: Any, y: Any, sample_weight: Any, sample_group: Any = None
    ) -> Iterator[tuple[TreeSource, Matrix]]:
        """Check and bin the data. Gives a source of its trees, and X as a matrix."""
        plan, matrix = recipe.plan_fit(X, y, sample_weight, sample_group)
        backend = recipe.placement.backend(matrix)
        with backend.activate():
            yield LocalSource(recipe, plan, plan.encode(backend, matrix), backend.name), matrix

    def _finish_fit(self, plan: Plan, matrix: Matrix) -> None:
        """Set up what the estimator needs beside its new trees."""
        self._predictors = PredictorCache()

    def _with_forest(self, forest: Forest) -> Any:
        """An estimator that reads X as this one does, and predicts with `forest`."""
        other: Any = object.__new__(self._view_class or type(self))
        # It keeps nothing for each training row, so that a view pickles small.
        vars(other).update(
            without_rows(vars(self)),
            row_weights_=None,
            same_bags_=False,
            forest_=forest,
            n_estimators_=forest.n_trees,
            _predictors=PredictorCache(self._predictors.stored_device),
        )
        return other

    def _keep_parameters(self, arguments: Mapping[str, Any]) -> None:
        """Store each of a constructor's arguments as given, as scikit-learn requires."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def _placement(self) -> Placement:
        return Placement.checked(self.device, self.n_jobs, self.max_device_memory)

    def _predict(self, X: Any, walk: Walk) -> Any:
        return FittedForest.of(self).predict(X, walk)

    def _walk_on_host(self, matrix: Matrix, walk: Walk) -> NDArray[Any]:
        """As `_predict`, for the matrix that `_open_source` gave."""
        return to_host(FittedForest.of(self).walk(matrix, walk))

    def _scoring_vectors(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any] | None]:
        """The true targets, the predicted ones and the weights, on the host."""
        X, y, sample_weight = named_columns(X, y, sample_weight)
        return self._checked_vectors(y, to_host(self.predict(X)), sample_weight)

    @staticmethod
    def _checked_vectors(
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
        """Always true. By default it would call `len`, which raises before a fit."""
        return True

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "forest_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def require_forest(forest: Any) -> None:
    if not isinstance(forest, BaseForest):
        raise TypeError(f"`forest` must be a gpu-rf forest, not a {type(forest).__name__}.")
