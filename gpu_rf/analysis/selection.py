"""Backward feature selection by out-of-bag importance and error."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Real
from typing import Any, Self, cast

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from gpu_rf.analysis.importance import mean_importances, no_score, scoring_for
from gpu_rf.analysis.training_data import NO_ROW_LEFT_OUT, TrainingData
from gpu_rf.backends.interface import Matrix
from gpu_rf.backends.selection import (
    as_matrix,
    gives_back_memory,
    is_on_gpu,
    take_columns,
    to_host,
)
from gpu_rf.core.held_out import HeldOut
from gpu_rf.data.schema import Schema
from gpu_rf.estimators.base import BaseForest, require_forest
from gpu_rf.estimators.fitting import adopt_fit, drop_scores, recipe_of
from gpu_rf.row_sources import ArrayRows, RowSource
from gpu_rf.training.parameters import is_integer, refuse
from gpu_rf.training.plan import Plan, Recipe
from gpu_rf.training.scorers import Scoring
from gpu_rf.training.scoring import Scores
from gpu_rf.training.sources import LocalSource
from gpu_rf.training.trainer import Fit, train

Features = NDArray[np.intp]


class OOBFeatureSelector(SelectorMixin, MetaEstimatorMixin, BaseEstimator):
    """Drop the least important features round by round, and keep the set with the least error.

    X is binned and uploaded once, and every round draws the same bags. The winning error is
    optimistic, since the same rows chose the features: cross-validate a pipeline for an honest one.

    Parameters
    ----------
    forest : forest with `bootstrap=True`
        It is cloned for each round, with out-of-bag scoring turned on.
    step : float or int, default=0.2
        The share of the remaining features to drop in a round, or their number.
    min_features_to_select : int, default=1
        The features of the last round.
    scoring : str, scorer or None, default=None
        What ranks the features and the rounds. None is the forest's, by default squared error.

    Attributes
    ----------
    support_ : ndarray of shape (n_features,)
        Whether each feature is kept.
    ranking_ : ndarray of shape (n_features,)
        1 for those kept, 2 for the last to be dropped before them, and so on.
    subsets_ : list of ndarray
        Each round's columns.
    oob_errors_ : ndarray of shape (n_rounds,)
        Each round's error: the loss, or 1 less a score such as accuracy or ROC AUC.
    best_round_ : int
        The round with the least error, and the latest on a tie.
    estimator_ : forest
        That round's, fitted on the kept columns. It has no `oob_score_`, which would flatter it.
    n_features_ : int
        The number kept.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Present if X was a data frame with text column names.
    """

    def __init__(
        self,
        forest: BaseForest,
        step: float = 0.2,
        min_features_to_select: int = 1,
        *,
        scoring: Any = None,
    ) -> None:
        self.forest = forest
        self.step = step
        self.min_features_to_select = min_features_to_select
        self.scoring = scoring

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, sample_group: Any = None) -> Self:
        """Run all rounds. The arguments are those of the forest's `fit`."""
        return self._fit(X, y, sample_weight, by_row=True, sample_group=sample_group)

    @gives_back_memory
    def _fit(
        self, X: Any, y: Any, sample_weight: Any, by_row: bool, sample_group: Any = None
    ) -> Self:
        """`by_row` is as for `train`."""
        self._check_parameters()
        whole, scoring = clone(self.forest), scoring_for(self.forest, self.scoring)
        recipe = _scored_recipe(whole, scoring)
        plan, matrix = recipe.plan_fit(X, y, sample_weight, sample_group)
        backend = recipe.placement.backend(matrix)

        features = np.arange(plan.schema.n_features)
        subsets: list[Features] = []
        errors: list[float] = []
        with backend.activate():
            codes = plan.encode(backend, matrix)
            while True:
                model, schema = _forest_on(whole, plan, features)
                recipe = _scored_recipe(model, scoring)
                own_plan = recipe.replan(plan, schema)
                source = LocalSource(recipe, own_plan, codes, backend.name)
                fit = train(recipe, source, by_row=by_row)
                held_out = HeldOut(codes, plan.targets, plan.weights, fit.plan.rules, plan.groups)
                subsets.append(features)
                errors.append(_error(fit, scoring))
                if errors[-1] <= min(errors):
                    best_round, best, best_fit = len(errors) - 1, model, fit
                if len(features) <= self.min_features_to_select:
                    break
                data = TrainingData(fit.forest, codes, held_out, own_plan)
                kept = self._strongest(data, mean_importances(data, scoring, recipe.voting))
                features, codes = features[kept], codes.select_features(kept)
                del fit, source, data
            adopt_fit(best, best_fit, _Columns(matrix, subsets[best_round]))
        drop_scores(best)

        n_rounds_in = np.bincount(np.concatenate(subsets[: best_round + 1]))
        self.ranking_ = best_round + 2 - n_rounds_in
        self.support_, self.n_features_ = self.ranking_ == 1, len(subsets[best_round])
        self.subsets_, self.oob_errors_ = subsets, np.array(errors)
        self.best_round_, self.estimator_ = best_round, best
        self.n_features_in_ = plan.schema.n_features
        self.__dict__.pop("feature_names_in_", None)
        if plan.schema.names:
            self.feature_names_in_ = np.array(plan.schema.names, object)
        return self

    def transform(self, X: Any) -> Any:
        """The kept columns. A data frame keeps its categories, and a GPU's array its device."""
        if is_on_gpu(X):
            kept, matrix = self.get_support(indices=True), as_matrix(X)
            if matrix.ndim != 2:
                raise ValueError(f"X must be 2-D, and it has the shape {matrix.shape}.")
            validate_data(self, matrix, skip_check_array=True, reset=False)
            return take_columns(X, kept)
        if not nw.dependencies.is_into_dataframe(X):
            return super().transform(X)
        kept = self.get_support(indices=True)
        validate_data(self, X, skip_check_array=True, reset=False)
        return nw.from_native(X, eager_only=True)[:, kept.tolist()].to_native()

    def _check_parameters(self) -> None:
        require_forest(self.forest)
        step, fewest = self.step, self.min_features_to_select
        if not (step >= 1 if is_integer(step) else isinstance(step, Real) and 0 < step < 1):
            refuse("step", step, "a float in (0, 1) or an integer of at least 1")
        if not (is_integer(fewest) and fewest >= 1):
            refuse("min_features_to_select", fewest, "an integer of at least 1")

    def _strongest(self, data: TrainingData, importances: NDArray[np.float64]) -> Features:
        """The places of the next round's features. Among equals, the fall in impurity decides."""
        n_features = data.forest.n_features
        n_dropped = int(self.step if self.step >= 1 else max(self.step * n_features, 1))
        order = np.lexsort((-data.forest.feature_importances(), -importances))
        return np.sort(order[: max(n_features - n_dropped, self.min_features_to_select)])

    def _get_support_mask(self) -> NDArray[np.bool_]:
        check_is_fitted(self)
        return self.support_

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of 0.1.0 has no `scoring`, and has the winner's own score."""
        super().__setstate__({"scoring": None} | state)
        if "estimator_" in state:
            drop_scores(self.estimator_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class _Columns:
    """Some columns of a matrix, as a `RowSource`. Nothing leaves a GPU unless it is read."""

    def __init__(self, matrix: Matrix, features: Features) -> None:
        self.shape, self.dtype = (matrix.shape[0], len(features)), matrix.dtype
        self._matrix, self._features = matrix, features

    def chunks(self, max_rows: int) -> Iterator[NDArray[Any]]:
        matrix = self._matrix
        source = matrix if isinstance(matrix, RowSource) else ArrayRows(to_host(matrix))
        return (chunk[:, self._features] for chunk in source.chunks(max_rows))


def _forest_on(whole: BaseForest, plan: Plan, features: Features) -> tuple[BaseForest, Schema]:
    """An unfitted forest for these columns, with the plan's seed, and their schema."""
    schema = plan.schema.select(features.tolist())
    model: BaseForest = clone(whole).set_params(random_state=plan.rules.seed)
    if whole.categorical_features is not None:
        model.set_params(categorical_features=list(schema.levels) or None)
    if hasattr(whole.missing_values, "keys"):
        model.set_params(missing_values=schema.markers_parameter())
    if whole.monotonic_cst is not None:
        trends = plan.rules.monotonic
        model.set_params(monotonic_cst=[trends[column] for column in features] if trends else None)
    return model, schema


def _scored_recipe(model: BaseForest, scoring: Scoring) -> Recipe:
    """The model's recipe, with one score at the end. No curve is kept, so none is paid for."""
    if not model.bootstrap:
        raise ValueError("Selection needs bootstrap=True: without it, no row is out of bag.")
    recipe = recipe_of(model)
    own = recipe.validation
    metric = own.metric if own.stops_on_metric else None
    validation = replace(own, scores=True, metric=metric, scorer=None, final=scoring)
    return replace(recipe, validation=validation)


def _error(fit: Fit, scoring: Scoring) -> float:
    score = cast(float, cast(Scores, fit.scores).final)
    if np.isnan(score):
        raise ValueError(no_score(scoring) if scoring.is_on_host else NO_ROW_LEFT_OUT)
    return scoring.as_error(score)
