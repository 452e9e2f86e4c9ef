"""Looking inside a fitted estimator, and exporting it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from gpu_rf.backends.selection import to_host
from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.sampler import Sampler
from gpu_rf.data.inputs import read_table
from gpu_rf.data.schema import Schema
from gpu_rf.estimators.prediction import PredictorCache
from gpu_rf.estimators.tree_views import TreeViews
from gpu_rf.forest import Forest
from gpu_rf.inspection.model import Model
from gpu_rf.inspection.paths import paths_to
from gpu_rf.io.export import to_onnx, to_sklearn, to_treelite


class InspectionMixin:
    """The host class supplies the members declared here, and scikit-learn's usual ones."""

    forest_: Forest
    schema_: Schema
    rules_: GrowthRules
    n_rows_: int
    same_bags_: bool  # whether every tree drew from those rows, by those rules
    row_weights_: NDArray[np.float64] | None
    _predictors: PredictorCache
    _predict: Callable[..., Any]
    apply: Callable[..., Any]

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
        sampler = Sampler.of(self.rules_, self.n_rows_, self.row_weights_)
        return list(sampler.samples(range(self.forest_.n_trees)))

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

    def to_sklearn(self, *, float32_rows: bool = False) -> Any:
        """scikit-learn's forest of the same name, with these trees. It does not need gpu-rf.

        scikit-learn rounds X to float32, so thresholds that need float64 are refused, unless
        `float32_rows` says that X will be float32 anyway.
        """
        return to_sklearn(self, float32_rows=float32_rows)

    def to_onnx(self, *, dtype: DTypeLike = np.float64) -> Any:
        """An `onnx.ModelProto` that takes rows of `dtype`. It needs the `onnx` extra."""
        return to_onnx(self, dtype=dtype)

    def to_treelite(self) -> Any:
        """A `treelite.Model`. It needs the `treelite` extra."""
        return to_treelite(self)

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

    def _class_of_parts(self) -> type:
        """The class of an estimator that has only some of these trees."""
        return type(self)

    def _with_forest(self, forest: Forest) -> Any:
        """An estimator that reads X as this one does, and predicts with `forest`."""
        other: Any = object.__new__(self._class_of_parts())
        # It keeps nothing for each training row, so that a view pickles small.
        by_row = ("oob_prediction_", "oob_decision_function_", "leaves_", "targets_")
        vars(other).update(
            {name: value for name, value in vars(self).items() if name not in by_row},
            row_weights_=None,
            same_bags_=False,
            forest_=forest,
            n_estimators_=forest.n_trees,
            _predictors=PredictorCache(self._predictors.stored_device),
        )
        return other
