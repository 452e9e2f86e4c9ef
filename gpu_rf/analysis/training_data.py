"""Bin a fitted forest's training data again, for the out-of-bag analyses."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.interface import Codes, Shuffler
from gpu_rf.core.held_out import Groups, HeldOut, Loss
from gpu_rf.core.sampler import RowGroups, Weights
from gpu_rf.data.groups import as_groups
from gpu_rf.data.inputs import as_targets, as_weights, matching_table, training_matrix
from gpu_rf.data.parquet import named_columns
from gpu_rf.data.targets import encode_outputs, regression_targets
from gpu_rf.estimators.base import BaseForest, require_forest
from gpu_rf.estimators.fitting import fit_of
from gpu_rf.estimators.prediction import FittedForest
from gpu_rf.forest import Forest
from gpu_rf.training.class_weights import weigh_classes
from gpu_rf.training.plan import Plan
from gpu_rf.training.scoring import require_left_out_rows
from gpu_rf.training.sources import fingerprint_of

NO_ROW_LEFT_OUT = "No tree left out a row. Grow more trees, or use a smaller max_samples."


@dataclass(frozen=True)
class TrainingData:
    """A forest, and the codes and targets that grew it. Use it with their backend active."""

    forest: Forest
    codes: Codes
    held_out: HeldOut
    plan: Plan

    def shuffler(
        self, groups: Groups, loss: Loss, row_values: NDArray[np.int32] | None = None
    ) -> Shuffler:
        values = self.held_out.row_values if row_values is None else row_values
        return self.codes.shuffler(self.held_out, groups, loss, values)

    def parts(self, most_trees: int | None = None) -> Iterator[tuple[Forest, int]]:
        """Yield as many trees at a time as the backend takes, with the number of the first."""
        size = self.codes.trees_at_once(self.forest)
        size, rest = min(size, most_trees or size), self.forest
        for first_tree in range(0, self.forest.n_trees, size):
            yield rest.trees(0, size), first_tree
            rest = rest.trees(size, rest.n_trees)


@contextmanager
def training_data(
    model: BaseForest, X: Any, y: Any, sample_weight: Any = None, sample_group: Any = None
) -> Iterator[TrainingData]:
    """Bin X on the model's backend, which stays active. Other data raises `ValueError`."""
    require_forest(model)
    fitted, fit = FittedForest.of(model), fit_of(model)
    plan = fit.plan
    if not plan.rules.bootstrap:
        raise ValueError("This forest was fitted with bootstrap=False, so no row is out of bag.")
    if fit.fingerprint is None:
        raise ValueError(
            "This forest's bags can't be drawn again: its trees come from different data, weights, "
            "max_samples or seeds, or it was stored without them. Fit it afresh."
        )
    X, y, sample_weight, sample_group = named_columns(X, y, sample_weight, sample_group)
    table = matching_table(plan.schema, X, fitted.placement.device, fitted.name)
    if table.shape[0] != plan.n_rows:
        raise _other_data(f"X has {table.shape[0]:,} rows, and the forest had {plan.n_rows:,}")
    plan, matrix = replace(plan, targets=_targets(plan, y)), training_matrix(plan.schema, table)
    plan = replace(plan, weights=_weights(model, plan, sample_weight), weights_hash=None)
    plan = replace(plan, groups=_groups(plan, sample_group))
    backend = fitted.placement.backend(matrix)
    with backend.activate():
        codes = plan.encode(backend, matrix)
        if fingerprint_of(plan, codes) != fit.fingerprint:
            given = "X or y" if sample_group is None else "X, y or sample_group"
            raise _other_data(f"{given} is not what the forest was fitted on")
        held_out = HeldOut(codes, plan.targets, plan.weights, plan.rules, plan.groups)
        require_left_out_rows(plan, held_out, fit.forest.n_trees)
        yield TrainingData(fit.forest, codes, held_out, plan)


def _targets(plan: Plan, y: Any) -> NDArray[Any]:
    y, n_outputs = as_targets(y, plan.n_rows), plan.rules.n_outputs
    if y.size != plan.n_rows * n_outputs:
        raise _other_data(f"y has the shape {y.shape}, for {n_outputs} output(s)")
    try:
        return encode_outputs(y, plan.classes)[1] if plan.classes else regression_targets(y)
    except ValueError as error:
        raise _other_data("y is not what the forest was fitted on") from error


def _weights(model: BaseForest, plan: Plan, sample_weight: Any) -> Weights:
    """The weights of the fit: the model's own, or else made again from `sample_weight`."""
    if sample_weight is None and not plan.weights_hash:
        return plan.weights
    weights = as_weights(sample_weight, plan.n_rows)
    class_weight = None if plan.rules.balance_bags else vars(model).get("class_weight")
    if class_weight is not None:
        weights = weigh_classes(class_weight, plan.classes, plan.targets, weights)
    if plan.same_weights(weights):
        return weights
    if plan.weights is None and not plan.weights_hash:
        fault = "This forest was fitted without weights, so pass no sample_weight or --weight."
    elif sample_weight is None:
        fault = (
            "The weights are missing: this forest was fitted with some, and its file left them "
            "out. Pass the fit's sample_weight again, or --weight on the command line."
        )
    else:
        fault = (
            "These are not the weights (sample_weight, --weight) that the forest was fitted with."
        )
    if class_weight is not None:
        fault += " class_weight adds to them, so it and y must also be those of the fit."
    raise ValueError(fault)


def _groups(plan: Plan, sample_group: Any) -> RowGroups:
    """The groups of the fit: those that are given, or else the model's own."""
    if sample_group is not None and not plan.rules.n_groups:
        raise ValueError(
            "This forest was fitted without groups, so pass no sample_group or --group."
        )
    if sample_group is None and plan.rules.n_groups and plan.groups is None:
        raise ValueError(
            "The groups are missing: this forest was fitted with some, and its file left them out. "
            "Pass the fit's sample_group again, or --group on the command line."
        )
    return plan.groups if sample_group is None else as_groups(sample_group, plan.n_rows)


def feature_names(model: Any) -> NDArray[np.object_]:
    names = getattr(model, "feature_names_in_", None)
    return np.array(
        [f"x{i}" for i in range(model.n_features_in_)] if names is None else names, object
    )


def _other_data(difference: str) -> ValueError:
    return ValueError(
        f"{difference}. Out-of-bag analysis needs the training data, with the same rows in the "
        "same order. For other data, use sklearn.inspection.permutation_importance."
    )
