"""A forest's trees, each as one of scikit-learn's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from operator import getitem
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from gpu_rf.forest import Forest
from gpu_rf.inspection.model import Model
from gpu_rf.inspection.text import tree_text
from gpu_rf.io.export.sklearn_format import sklearn_tree, to_sklearn
from gpu_rf.io.migrations import viewed_estimator


class TreeViews(Sequence["TreeView"]):
    """The trees of a fitted estimator. A view is made when asked for, and copies no node."""

    def __init__(self, estimator: Any) -> None:
        # A later fit of the estimator must not change these trees.
        self._estimator = estimator._with_forest(estimator.forest_)

    def __len__(self) -> int:
        return self._estimator.forest_.n_trees

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[tree] for tree in range(len(self))[index]]
        tree = range(len(self))[index]
        return self._view(self._estimator.forest_.trees(tree, tree + 1))

    def __iter__(self) -> Iterator["TreeView"]:
        return map(self._view, self._estimator.forest_.each_tree())

    def __repr__(self) -> str:
        return f"<{len(self):,} trees of a {type(self._estimator).__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._estimator, "estimators_")

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._estimator = viewed_estimator(state)

    def _view(self, tree: Forest) -> "TreeView":
        view = ClassifierView() if tree.n_classes else RegressorView()
        view._attach(self._estimator._with_forest(tree))
        return view


class TreeView:
    """One tree. It reads X as its forest does, and predicts on the same device."""

    _plain: type
    _SHARED_PARAMETERS = (
        "criterion",
        "max_depth",
        "min_samples_split",
        "min_samples_leaf",
        "min_weight_fraction_leaf",
        "max_features",
        "max_leaf_nodes",
        "min_impurity_decrease",
        "ccp_alpha",
        "monotonic_cst",
    )

    def _attach(self, estimator: Any) -> None:
        """`estimator` has only this tree. A copy of it predicts, with the labels' places."""
        self._estimator, self._model = estimator, Model.of(estimator)
        self.forest_ = tree = estimator.forest_
        self._alone = alone = estimator._with_forest(tree)
        self.n_features_in_, self.n_outputs_ = tree.n_features, tree.n_outputs
        vars(self).update({k: v for k, v in vars(alone).items() if k in self._SHARED_PARAMETERS})
        if tree.n_classes:
            places = [np.arange(n, dtype=np.float64) for n in tree.classes_per_output]
            self.classes_ = alone.classes_ = places if tree.n_outputs > 1 else places[0]
            self.n_classes_, alone.voting = alone.n_classes_, "soft"

    def predict(self, X: Any) -> Any:
        """The leaf's mean or, as in scikit-learn, its top class's place in the forest's list."""
        return self._alone.predict(X)

    def apply(self, X: Any) -> Any:
        """(rows,): each row's leaf, as a node number."""
        return self._alone.apply(X)[:, 0]

    def decision_path(self, X: Any) -> sparse.csr_matrix:
        """(rows, nodes), with a 1 for each node that a row passes."""
        return self._alone.decision_path(X)[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return self._alone.score(X, y, sample_weight)

    def get_depth(self) -> int:
        return int(self.forest_.depths()[0])

    def get_n_leaves(self) -> int:
        return (self.forest_.n_nodes + 1) // 2

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        return self.forest_.feature_importances()

    @cached_property
    def tree_(self) -> Any:
        """scikit-learn's node arrays, for `plot_tree`, `export_text` and `export_graphviz`."""
        if np.isin(self.forest_.feature, list(self._model.levels)).any():
            raise AttributeError(
                "This tree splits on categories, which scikit-learn's tree_ can't show. Use "
                "to_text(), or the flat arrays in forest_."
            )
        return sklearn_tree(replace(self._model, voting="soft"), self._alone.criterion)

    def to_text(self, max_depth: int | None = 10, max_levels: int | None = 10) -> str:
        """The tree's rules, down to `max_depth`, naming up to `max_levels` levels of a set."""
        return tree_text(self._model, max_depth, max_levels)

    def to_sklearn(self, *, float32_rows: bool = False, markers_as_nan: bool = False) -> Any:
        """A plain scikit-learn tree, on the terms of the forest's `to_sklearn`."""
        return to_sklearn(
            self._alone, float32_rows=float32_rows, markers_as_nan=markers_as_nan, as_tree=True
        )

    def fit(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("This is a view of a fitted forest's tree. Fit a clone of it instead.")

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        return f"<tree of depth {self.get_depth():,} with {self.get_n_leaves():,} leaves>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds an estimator of this one tree, and asks it for the view again."""
        return getitem, (self._estimator.estimators_, 0)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._attach(viewed_estimator(state))

    def __sklearn_clone__(self) -> Any:
        return self._plain(**{name: getattr(self, name) for name in self._SHARED_PARAMETERS})


class ClassifierView(TreeView, DecisionTreeClassifier):
    _plain = DecisionTreeClassifier

    def predict_proba(self, X: Any) -> Any:
        """The leaf's class shares, however the forest votes."""
        return self._alone.predict_proba(X)

    def predict_log_proba(self, X: Any) -> Any:
        return self._alone.predict_log_proba(X)


class RegressorView(TreeView, DecisionTreeRegressor):
    _plain = DecisionTreeRegressor
