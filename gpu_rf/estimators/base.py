"""What the estimators share: fitting, and reaching a predictor.

A fit has four steps, which `_fit` takes on a draft of the estimator:

1. `_prepare` checks the parameters and the data, and returns a `FitPlan`.
2. `FitPlan.encode` bins the matrix on a backend.
3. `_grow` yields the plan's trees in order, as `Forest` parts.
4. `_keep` joins as many as are wanted, scoring them if asked, and gives the `Forest` to `_adopt`.

All fitted state is plain data, except `_predictors`, which is made again when it is needed.
"""

from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

from gpu_rf.backends.interface import Backend, Codes, Grower, Matrix, Predictor
from gpu_rf.backends.selection import as_result, giving_back_memory, to_host
from gpu_rf.caller import warn
from gpu_rf.estimators.data.inputs import (
    as_targets,
    as_weights,
    learn_schema,
    matching_table,
    prediction_matrix,
    training_matrix,
    training_table,
)
from gpu_rf.estimators.data.schema import Schema
from gpu_rf.estimators.data.summary import declared_columns
from gpu_rf.estimators.inspection import InspectionMixin
from gpu_rf.estimators.out_of_bag import ATTRIBUTES, Validation, keep_trees
from gpu_rf.estimators.parameters import (
    check_choice,
    flag,
    growth_rules,
    is_integer,
    shows_progress,
    tree_count,
)
from gpu_rf.estimators.placement import Placement, PredictorCache
from gpu_rf.estimators.plan import FitPlan
from gpu_rf.forest import Forest
from gpu_rf.growth import grow_batches
from gpu_rf.parquet import named_columns
from gpu_rf.row_sources import map_chunks
from gpu_rf.rules import Criterion, GrowthRules
from gpu_rf.storage.models import Storable
from gpu_rf.storage.validation import check_fitted

Weights = NDArray[np.float64] | None
Walk = Callable[[Predictor, Matrix], Any]
# `grow_batches`, or something around it, such as a checkpoint.
Batches = Callable[[Grower, range], Iterator[Forest]]


class BaseForest(InspectionMixin, Storable, MultiOutputMixin, BaseEstimator, metaclass=ABCMeta):
    """A subclass declares the parameters and criteria, reads y, and offers the predictions."""

    _criteria: ClassVar[Mapping[str, Criterion]]
    _random_thresholds: ClassVar[bool] = False
    _records: ClassVar = (Forest, GrowthRules, Criterion, Schema)
    _transient: ClassVar = ("_predictors",)

    @giving_back_memory()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the forest. If that fails or is interrupted, the estimator stays as it was.

        X is (rows, features): an array on the host or on a GPU, with NaN for a missing value, a
        sparse matrix, a data frame or a `ParquetTable`. y is (rows,) or (rows, outputs). Only the
        ratios of the (rows,) `sample_weight` matter.
        """
        if self.__sklearn_is_fitted__():
            self._predictors.release()
        draft = self._draft()
        draft._fit(X, y, sample_weight)
        # One assignment, so that not even Ctrl-C can leave half of each model.
        self.__dict__ = draft.__dict__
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

    def _draft(self) -> Self:
        """A copy to fit. Only for a warm start does it keep what an earlier fit learned."""
        draft = type(self).__new__(type(self))
        is_warm = flag(vars(self), "warm_start")
        draft.__dict__.update(
            (name, value) for name, value in vars(self).items() if is_warm or not name.endswith("_")
        )
        return draft

    def _fit(self, X: Any, y: Any, sample_weight: Any, batches: Batches = grow_batches) -> None:
        plan = self._prepare(X, y, sample_weight)
        backend = self._placement().backend(plan.matrix)
        with backend.activate():
            codes = plan.encode(backend)
            self._keep(plan, backend, codes, self._grow(plan, backend, codes, batches))

    def _prepare(self, X: Any, y: Any, sample_weight: Any = None) -> FitPlan:
        """Check everything, and set the attributes that follow from the data alone."""
        self._check_parameters()
        X, y, sample_weight = named_columns(X, y, sample_weight)
        in_hand = self._trees_in_hand()
        device = self._placement().device
        if in_hand:
            self._check_kept_categories()
            table = matching_table(self.schema_, X, device, type(self).__name__)
        else:
            table = training_table(X, device, self.categorical_features)
        weights = as_weights(sample_weight, table.shape[0])
        if not in_hand:
            self._adopt_schema(learn_schema(table, self.categorical_features, weights))
        plan = self._plan(training_matrix(self.schema_, table), y, weights)
        return replace(plan, in_hand=in_hand)

    def _adopt_schema(self, schema: Schema) -> None:
        self.schema_: Schema = schema
        self.n_features_in_ = schema.n_features
        if schema.names:
            self.feature_names_in_ = np.array(schema.names, object)

    def _plan(self, matrix: Matrix, y: Any, weights: Weights) -> FitPlan:
        """The rest of `_prepare`, for a matrix that follows `schema_`."""
        n_rows, is_warm = matrix.shape[0], self.__sklearn_is_fitted__()
        y = self._read_targets(y, n_rows)
        n_outputs = y.size // n_rows
        if is_warm and n_outputs != self.n_outputs_:
            raise ValueError(
                f"y has {n_outputs} outputs, and the trees that warm_start keeps have "
                f"{self.n_outputs_}."
            )
        self.n_outputs_: int = n_outputs
        targets, weights = self._learn_targets(y, weights)
        rules = growth_rules(
            self.get_params(deep=False),
            self._criteria[self.criterion],
            n_rows if weights is None else int(np.count_nonzero(weights)),
            self.schema_,
            self._classes_per_output(),
        )
        rules = replace(rules, random_thresholds=self._random_thresholds)
        if is_warm and not is_integer(self.random_state):
            rules = replace(rules, seed=self.seed_)
        self.same_bags_ = not is_warm or (
            self.same_bags_
            and (self.seed_, self.rules_.n_draws) == (rules.seed, rules.n_draws)
            and self.n_rows_ == n_rows
            and np.array_equal(np.asarray(self.row_weights_), np.asarray(weights))
        )
        self.rules_, self.n_rows_, self.row_weights_ = rules, n_rows, weights
        self.seed_: int = rules.seed
        return FitPlan(matrix, targets, weights, rules, int(self.n_estimators), self._validation())

    def _grow(
        self, plan: FitPlan, backend: Backend, codes: Codes, batches: Batches = grow_batches
    ) -> Iterator[Forest]:
        """The trees `plan.trees`, in order, some at a time. Early stopping may not want all."""
        grower = plan.grower(backend, codes)
        for trees in plan.validation.windows(plan.trees):
            yield from batches(grower, trees)

    def _keep(self, plan: FitPlan, backend: Backend, codes: Codes, parts: Iterator[Forest]) -> None:
        """Adopt the trees in hand, and those of `parts` up to an early stop."""
        with closing(self._with_progress(plan, parts)) as shown:
            forest, attributes = self._keep_trees(plan, backend, codes, shown)
        self._finish(plan, forest, attributes, backend.name)

    def _keep_trees(
        self, plan: FitPlan, backend: Backend, codes: Codes, parts: Iterator[Forest]
    ) -> tuple[Forest, dict[str, Any]]:
        return keep_trees(
            *(plan.validation, backend, codes, plan.targets, plan.weights, plan.rules),
            *(plan.n_trees, parts),
            earlier=plan.in_hand,
            earlier_fingerprint=vars(self).get("fingerprint_"),
            **self._voting_options(),
        )

    def _finish(
        self, plan: FitPlan, forest: Forest, attributes: Mapping[str, Any], device: str
    ) -> None:
        for name in ATTRIBUTES:
            self.__dict__.pop(name, None)
        self.__dict__.update(attributes)
        self._adopt(forest, device)
        if plan.validation.scores and plan.weights is not None and not plan.weights.all():
            self._predict_left_out(plan.matrix, plan.weights == 0)

    def _adopt(self, forest: Forest, device: str) -> None:
        self.forest_, self.n_estimators_, self.device_ = forest, forest.n_trees, device
        self._predictors = PredictorCache()

    def _check_parameters(self) -> None:
        """Check those that need no data."""
        check_choice("criterion", self.criterion, self._criteria)
        tree_count(self.n_estimators)
        shows_progress(self.verbose)
        self._validation()

    def _validation(self) -> Validation:
        return Validation.checked(
            self.oob_score, self.early_stopping, self.n_iter_no_change, self.tol, self.bootstrap
        )

    def _trees_in_hand(self) -> Forest | None:
        if not self.__sklearn_is_fitted__():
            return None
        n_kept = self.forest_.n_trees
        if self.n_estimators < n_kept:
            raise ValueError(
                f"n_estimators={self.n_estimators} must be at least the {n_kept} trees that "
                "warm_start keeps."
            )
        if self.n_estimators == n_kept:
            warn("Warm-start fitting without increasing n_estimators does not fit new trees.")
        return self.forest_

    def _check_kept_categories(self) -> None:
        for column in declared_columns(self.categorical_features, self.schema_):
            if self.schema_.kind(column) not in ("category", "empty"):
                raise ValueError(
                    f"categorical_features has {self.schema_.describe(column)}, which the trees "
                    "that warm_start keeps read as numbers."
                )

    def _with_progress(self, plan: FitPlan, parts: Iterator[Forest]) -> Generator[Forest]:
        if not shows_progress(self.verbose):
            yield from parts
            return
        with tqdm(total=plan.n_trees, initial=plan.trees.start, unit="tree") as bar:
            for part in parts:
                bar.update(part.n_trees)
                yield part

    def _read_targets(self, y: Any, n_rows: int) -> Any:
        """y, checked, for `_learn_targets`."""
        return as_targets(y, n_rows)

    @abstractmethod
    def _learn_targets(self, y: Any, weights: Weights) -> tuple[NDArray[Any], Weights]:
        """Set the attributes that follow from y. Return the grower's targets and weights."""

    @abstractmethod
    def _classes_per_output(self) -> list[int]:
        """0 for each output of a regressor."""

    @abstractmethod
    def _predict_left_out(self, matrix: Matrix, rows: NDArray[np.bool_]) -> None:
        """Rows of weight 0 have no codes and are in no bag: the whole forest predicts them."""

    def _voting_options(self) -> dict[str, Any]:
        return {}

    def _keep_parameters(self, arguments: Mapping[str, Any]) -> None:
        """scikit-learn reads a constructor's signature, and wants each argument kept as given."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def _placement(self) -> Placement:
        return Placement.checked(self.device, self.n_jobs, self.max_device_memory)

    @giving_back_memory()
    def _predict(self, X: Any, walk: Walk) -> Any:
        """What `walk` finds with the forest's predictor, where X lies."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        placement = self._predictors.reachable(self._placement())
        matrix = prediction_matrix(self.schema_, X, placement.device, type(self).__name__)
        return as_result(self._walk(matrix, placement, walk), X)

    def _walk(self, matrix: Matrix, placement: Placement, walk: Walk) -> Any:
        backend, predictor = self._predictors.get(self.forest_, placement, matrix)
        with backend.activate():
            if hasattr(matrix, "chunks"):
                return map_chunks(partial(walk, predictor), matrix)
            return walk(predictor, matrix)

    def _walk_on_host(self, matrix: Matrix, walk: Walk) -> NDArray[Any]:
        return to_host(self._walk(matrix, self._placement(), walk))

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

    def _restore(self) -> None:
        if self.__sklearn_is_fitted__():
            check_fitted(self)
            self._predictors = PredictorCache(stored_device=self.device)
