"""Fit an estimator: its parameters become a recipe, and the trainer's result its attributes.

parameters --recipe_of--> Recipe --train--> Fit --adopt_fit--> fitted attributes
                                            Fit <---fit_of---- fitted attributes
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.interface import Matrix
from gpu_rf.backends.selection import gives_back_memory
from gpu_rf.caller import warn
from gpu_rf.core.outputs import class_starts
from gpu_rf.data.summary import declared_columns
from gpu_rf.estimators.training_rows import without_rows
from gpu_rf.inspection.model import output_classes
from gpu_rf.training.left_out import why_none_left_out
from gpu_rf.training.parameters import (
    checked_criterion,
    checked_seed,
    checked_voting,
    flag,
    is_integer,
    shows_progress,
    tree_count,
)
from gpu_rf.training.plan import Plan, Recipe
from gpu_rf.training.scoring import Scores
from gpu_rf.training.sources import TreeSource
from gpu_rf.training.trainer import Fit, Progress, TreeStore, train
from gpu_rf.training.validation import Validation

SCORE_ATTRIBUTES = ("oob_score_", "oob_curve_")


@gives_back_memory
def fit_estimator(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    checkpoint: TreeStore | None = None,
    progress: Progress | None = None,
    by_row: bool = True,
    sample_group: Any = None,
    on_no_score: Callable[[str], object] | None = None,
) -> None:
    """Do what an estimator's `fit` does. `checkpoint`, `progress` and `by_row` are as for `train`.

    With `on_no_score`, bags that leave no rows to score are not refused: it is told the reason.
    """
    is_fitted = hasattr(estimator, "forest_")
    earlier = fit_of(estimator) if flag(vars(estimator), "warm_start") and is_fitted else None
    recipe = recipe_of(estimator, earlier)
    if checkpoint is not None:
        recipe = replace(
            recipe, resumed_schema=checkpoint.schema, resumes_format_1=checkpoint.is_format_1
        )
    if earlier:
        _check_warm_start(recipe, earlier)
    if is_fitted:
        estimator._predictors.release()  # The fit may need their memory.
    with estimator._open_source(recipe, X, y, sample_weight, sample_group) as (source, matrix):
        plan = source.plan
        if on_no_score and (fault := why_none_left_out(plan, plan.sampler(), recipe.n_trees)):
            on_no_score(fault)
            recipe = replace(recipe, validation=Validation())
        adopt_fit(estimator, train(recipe, source, earlier, checkpoint, progress, by_row), matrix)


def open_source(
    estimator: Any, recipe: Recipe, *data: Any
) -> AbstractContextManager[tuple[TreeSource, Matrix]]:
    """Check and bin the arguments of `fit`, here or on the estimator's cluster."""
    return estimator._open_source(recipe, *data)


def recipe_of(estimator: Any, earlier: Fit | None = None) -> Recipe:
    """Check the parameters that need no data. `earlier` is what a warm start keeps."""
    # A subclass may fix some parameters, and leave them out of its signature.
    plain = {k: v for k, v in vars(estimator).items() if "_" not in (k[0], k[-1])}
    parameters = plain | estimator.get_params(deep=False)
    recipe = Recipe(
        owner=type(estimator).__name__,
        parameters=parameters,
        criterion=checked_criterion(estimator.criterion, estimator._predicts_classes),
        random_thresholds=estimator._random_thresholds,
        n_trees=tree_count(estimator.n_estimators),
        verbose=shows_progress(estimator.verbose),
        validation=Validation.checked(parameters, estimator._predicts_classes),
        voting=checked_voting(estimator.voting) if estimator._predicts_classes else "soft",
        placement=estimator._placement(),
        seed=checked_seed(estimator.random_state),
        earlier=earlier.plan if earlier else None,
    )
    keeps_seed = earlier and not is_integer(estimator.random_state)
    return replace(recipe, seed=estimator.seed_) if keeps_seed else recipe


def fit_of(estimator: Any) -> Fit:
    """Gather a fitted estimator's attributes into a `Fit`, without its scores."""
    plan = Plan(
        schema=estimator.schema_,
        classes=output_classes(estimator),
        rules=estimator.rules_,
        n_rows=estimator.n_rows_,
        weights=vars(estimator).get("row_weights_"),
        weights_hash=vars(estimator).get("weights_hash_"),
        same_bags=estimator.same_bags_,
        targets=vars(estimator).get("row_classes_", np.empty(0)),
        groups=vars(estimator).get("row_groups_"),
    )
    return Fit(plan, estimator.forest_, estimator.device_, vars(estimator).get("fingerprint_"))


def adopt_fit(estimator: Any, fit: Fit, matrix: Matrix) -> None:
    """Replace the estimator's fitted attributes, all or none. `matrix` is the training data."""
    draft = object.__new__(type(estimator))
    kept = {
        name: value
        for name, value in without_rows(vars(estimator)).items()
        # A warm start keeps what a subclass has learned.
        if not name.endswith("_") or (estimator.warm_start and name not in SCORE_ATTRIBUTES)
    }
    vars(draft).update(kept | _attributes(fit))
    draft._finish_fit(fit.plan, matrix)
    if fit.scores:
        vars(draft).update(_score_attributes(draft, fit.plan, fit.scores, matrix))
    # One assignment, so that not even Ctrl-C can leave half of each model.
    estimator.__dict__ = draft.__dict__


def drop_scores(estimator: Any) -> None:
    """For the winner of a choice by out-of-bag score, whose own score is optimistic."""
    for name in SCORE_ATTRIBUTES:
        vars(estimator).pop(name, None)


def _check_warm_start(recipe: Recipe, earlier: Fit) -> None:
    n_asked, n_kept, schema = recipe.n_trees, earlier.forest.n_trees, earlier.plan.schema
    if n_asked < n_kept:
        raise ValueError(
            f"n_estimators={n_asked} must be at least the {n_kept} trees that warm_start keeps."
        )
    if n_asked == n_kept:
        warn("Warm-start fitting without increasing n_estimators does not fit new trees.")
    for column in declared_columns(recipe.parameters["categorical_features"], schema):
        if schema.kind(column) not in ("category", "empty"):
            raise ValueError(
                f"categorical_features has {schema.describe(column)}, which the trees that "
                "warm_start keeps read as numbers."
            )


def _attributes(fit: Fit) -> dict[str, Any]:
    plan, classes = fit.plan, fit.plan.classes
    attributes = {
        "schema_": plan.schema,
        "n_features_in_": plan.schema.n_features,
        "n_outputs_": plan.rules.n_outputs,
        "same_bags_": plan.same_bags,
        "rules_": plan.rules,
        "n_rows_": plan.n_rows,
        "row_weights_": plan.weights,
        "seed_": plan.rules.seed,
        "n_estimators_": fit.forest.n_trees,
        "fingerprint_": fit.fingerprint,
        "forest_": fit.forest,
        "device_": fit.device,
    }
    if plan.groups is not None:
        attributes["row_groups_"] = plan.groups
    if plan.rules.class_draws:
        attributes["row_classes_"] = plan.targets
    if plan.groups is not None or plan.rules.class_draws:
        # A warm start knows only by the fingerprint that the groups and classes are the same.
        attributes["same_bags_"] = fit.fingerprint is not None
    if plan.schema.names:
        attributes["feature_names_in_"] = np.array(plan.schema.names, object)
    if len(classes) > 1:
        attributes |= {"classes_": list(classes), "n_classes_": list(map(len, classes))}
    elif classes:
        attributes |= {"classes_": classes[0], "n_classes_": len(classes[0])}
    return attributes


def _score_attributes(draft: Any, plan: Plan, scores: Scores, matrix: Matrix) -> dict[str, Any]:
    """The out-of-bag attributes, in scikit-learn's shapes."""
    attributes = {"oob_score_": scores.curve[-1], "oob_curve_": np.array(scores.curve)}
    if (found := scores.predictions) is None:
        return attributes
    is_unseen = np.isnan(found[:, 0])
    if plan.weights is not None and not plan.weights.all():
        # Rows of weight 0 have no codes and are in no bag, so the whole forest predicts them.
        is_weightless = plan.weights == 0
        found[is_weightless] = _whole_forest(draft, matrix).reshape(found.shape)[is_weightless]
    if not plan.classes:
        return attributes | {"oob_prediction_": found if found.shape[1] > 1 else found[:, 0]}
    if len(plan.classes) > 1:  # Outputs with fewer classes are padded with zeros.
        shares, found = found, np.zeros((len(found), max(draft.n_classes_), len(plan.classes)))
        found[is_unseen] = np.nan
        for output, (start, end) in enumerate(pairwise(class_starts(plan.rules))):
            found[:, : end - start, output] = shares[:, start:end]
    return attributes | {"oob_decision_function_": found}


def _whole_forest(draft: Any, matrix: Matrix) -> NDArray[np.float64]:
    """Each row's class shares, or means, by all the trees."""
    if not draft._predicts_classes:
        return draft._walk_on_host(matrix, lambda trees, rows: trees.predict_mean(rows))
    voting = draft.voting
    return draft._walk_on_host(matrix, lambda trees, rows: trees.predict_proba(rows, voting))
