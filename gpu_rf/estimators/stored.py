"""What an estimator leaves out of its file, and the checks that a loaded one is sound."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import is_classifier

from gpu_rf.core.leaf_index import QuantileRows, leaf_dtype
from gpu_rf.core.sampler import hash_of_weights
from gpu_rf.estimators.prediction import PredictorCache
from gpu_rf.estimators.training_rows import BY_ROW, ByRow
from gpu_rf.forest import Forest
from gpu_rf.io.errors import require
from gpu_rf.io.forest_checks import DTYPES, follows, is_count
from gpu_rf.io.models import Storable
from gpu_rf.io.rule_checks import check_rules
from gpu_rf.limits import MAX_DRAWS, MAX_ROWS


class StoredForest(Storable):
    _transient: ClassVar = ("_predictors",)
    device: Any
    row_weights_ = ByRow()
    row_groups_ = ByRow()
    row_classes_ = ByRow()
    oob_prediction_ = ByRow()
    oob_decision_function_ = ByRow()

    def _without_rows(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update({k: value for k, value in vars(self).items() if k not in BY_ROW})
        if (weights := vars(self).get("row_weights_")) is not None:
            vars(other)["weights_hash_"] = hash_of_weights(weights)
        elif "weights_hash_" not in vars(self):
            other.row_weights_ = None
        return other

    def _restore(self) -> None:
        check_fitted(self)
        self._predictors = PredictorCache(stored_device=self.device)


def check_quantile_rows(estimator: Any) -> None:
    """That a quantile forest's training rows fit its trees."""
    forest, n_rows, own = estimator.forest_, estimator.n_rows_, vars(estimator)
    if rows := own.get("ranked_rows_"):
        require(is_count(len(rows.leaves), 1, n_rows), "its rows' leaves don't match its trees")
        n_rows = len(rows.leaves)
    else:
        require("row_weights_" in own, "its weights don't match its rows")
        rows = QuantileRows(own.get("leaves_"), own.get("targets_"), None)
    require(
        _is_array(rows.leaves, (n_rows, forest.n_trees), leaf_dtype(forest))
        and (rows.leaves.max(axis=0) < forest.tree_size).all(),
        "its rows' leaves don't match its trees",
    )
    shape = (n_rows,) if forest.n_outputs == 1 else (n_rows, forest.n_outputs)
    require(
        _is_array(rows.targets, shape, np.float64) and np.isfinite(rows.targets).all(),
        "its targets don't match its rows",
    )
    require(
        rows.weights is None
        or (
            _is_array(rows.weights, (n_rows,), np.uint32)
            and rows.weights.all()
            and rows.weights.sum(dtype=np.int64) <= MAX_DRAWS
        ),
        "its weights don't match its rows",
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
        and schema.ordered == tuple(column for column, _ in rules.ordered)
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
    _check_bags(estimator)
    require(
        np.array_equal(vars(estimator).get("n_classes_", ()), _class_counts(forest))
        and estimator.seed_ == rules.seed,
        "its settings don't match its trees",
    )
    _check_scores(estimator)


def _class_counts(forest: Forest) -> Any:
    return forest.output_classes or forest.n_classes or ()


def _check_bags(estimator: Any) -> None:
    forest, rules, n_rows = estimator.forest_, estimator.rules_, estimator.n_rows_
    weights = vars(estimator).get("row_weights_")
    require(
        is_count(n_rows, 1, MAX_ROWS)
        and ("row_weights_" in vars(estimator)) != bool(vars(estimator).get("weights_hash_"))
        and (weights is None or _is_array(weights, (n_rows,), np.float64))
        and (weights is None or (weights.min() >= 0 and 0 < weights.max() < np.inf)),
        "its bags can't be drawn",
    )
    check_rules(rules, n_rows, forest.n_features)
    for name, dtype, n_values in (
        ("row_groups_", np.uint32, rules.n_groups and n_rows),
        ("row_classes_", np.uint16, len(rules.class_draws)),
    ):
        own = vars(estimator).get(name)
        require(
            own is None or (_is_array(own, (n_rows,), dtype) and own.max() < (n_values or 0)),
            "its bags can't be drawn",
        )
    # Drawing the bags again takes no more work than the trees show was done. Without bootstrap,
    # weights may leave rows out, and then their own length bounds the rows.
    is_weighted = weights is not None or "weights_hash_" in vars(estimator)
    least_weight = rules.n_draws or (0 if is_weighted else n_rows)
    require(
        not estimator.same_bags_ or least_weight <= forest.weight[forest.roots()].min(),
        "its bags are larger than its trees",
    )


def _check_scores(estimator: Any) -> None:
    for name in ("oob_prediction_", "oob_decision_function_"):
        require(
            name not in vars(estimator) or len(vars(estimator)[name]) == estimator.n_rows_,
            "its out-of-bag predictions don't match its rows",
        )
