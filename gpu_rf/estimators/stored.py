"""The checks that a loaded estimator's attributes agree with its trees."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_classifier

from gpu_rf.core.leaf_index import leaf_dtype
from gpu_rf.estimators.prediction import PredictorCache
from gpu_rf.io.errors import require
from gpu_rf.io.forest_checks import DTYPES, follows, is_count
from gpu_rf.io.models import Storable
from gpu_rf.limits import MAX_DRAWS, MAX_ROWS


class StoredForest(Storable):
    _transient: ClassVar = ("_predictors",)
    device: Any

    def _restore(self) -> None:
        check_fitted(self)
        self._predictors = PredictorCache(stored_device=self.device)


def check_quantile_rows(estimator: Any) -> None:
    """That a quantile forest's training rows fit its trees."""
    forest, n_rows = estimator.forest_, estimator.n_rows_
    leaves, targets = vars(estimator).get("leaves_"), vars(estimator).get("targets_")
    require(
        _is_array(leaves, (n_rows, forest.n_trees), leaf_dtype(forest))
        and (estimator.leaves_.max(axis=0) < forest.tree_size).all(),
        "its rows' leaves don't match its trees",
    )
    shape = (n_rows,) if forest.n_outputs == 1 else (n_rows, forest.n_outputs)
    require(
        _is_array(targets, shape, np.float64) and np.isfinite(estimator.targets_).all(),
        "its targets don't match its rows",
    )


def _is_array(value: Any, shape: tuple[int, ...], dtype: Any) -> bool:
    return isinstance(value, np.ndarray) and value.shape == shape and value.dtype == dtype


def check_fitted(estimator: Any) -> None:
    """That an estimator's attributes fit its forest, which has passed `check_forest`."""
    forest, schema, rules = estimator.forest_, estimator.schema_, estimator.rules_
    require(
        estimator.n_features_in_ == schema.n_features == forest.n_features
        and (schema.names is None or len(schema.names) == forest.n_features)
        and schema.categorical == forest.categorical
        and schema.dtype in DTYPES["threshold"],
        "its columns don't match its trees",
    )
    require(
        follows(forest, rules)
        and (estimator.n_outputs_, estimator.n_estimators_) == (forest.n_outputs, forest.n_trees),
        "its settings don't match its trees",
    )
    require(bool(forest.n_classes) == is_classifier(estimator), "its trees are of another task")
    classes = getattr(estimator, "classes_", [])
    shapes = [labels.shape for labels in (classes if isinstance(classes, list) else [classes])]
    require(
        shapes == [(n,) for n in forest.classes_per_output if n],
        "its labels don't match its trees",
    )
    weights = estimator.row_weights_
    require(
        is_count(estimator.n_rows_, 1, MAX_ROWS)
        and (rules.n_draws is None or is_count(rules.n_draws, 1, MAX_DRAWS))
        and (weights is None or (weights.shape, weights.dtype) == ((estimator.n_rows_,), "float64"))
        and (weights is None or (weights.min() >= 0 and 0 < weights.max() < np.inf)),
        "its bags can't be drawn",
    )
