"""The ordinary estimators, with the steps of a fit moved to a cluster."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import dask
import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

import gpu_rf
from gpu_rf.backends.interface import Matrix
from gpu_rf.dask.binning import bin_here, bin_partitions
from gpu_rf.dask.clusters import client_for
from gpu_rf.dask.partitions import as_array, checked_features, is_lazy, made_up_rows, on_host
from gpu_rf.dask.prediction import map_partitions
from gpu_rf.dask.source import ClusterSource
from gpu_rf.data.inputs import matching_table
from gpu_rf.estimators.base import BaseForest
from gpu_rf.estimators.prediction import FittedForest, PredictorCache, Walk
from gpu_rf.io.pickles import reduced
from gpu_rf.training.plan import Plan, Recipe
from gpu_rf.training.sources import TreeSource


class OnCluster(BaseForest):
    """Makes an estimator fit and predict on a cluster. List it first among the bases."""

    _local: ClassVar[type[BaseForest]]

    def to_local(self) -> Any:
        """The ordinary estimator with these parameters and trees. It does not need Dask."""
        return _recast(self, self._local)

    def save(self, path: Any, *, keep_rows: bool = False) -> None:
        """Write a model file for `gpu_rf.load`, which gives the ordinary estimator."""
        self.to_local().save(path, keep_rows=keep_rows)

    def decision_path(self, X: Any) -> Any:
        """As the ordinary estimator's. A Dask X is computed, since the result is not lazy."""
        return super().decision_path(on_host(X).compute() if is_lazy(X) else X)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return reduced(self, self._local if self.__sklearn_is_fitted__() else type(self))

    def __copy__(self) -> Any:
        return _recast(self, type(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return _recast(copy.deepcopy(self.to_local(), memo), type(self))

    @contextmanager
    def _open_source(
        self, recipe: Recipe, X: Any, y: Any, sample_weight: Any, sample_group: Any = None
    ) -> Iterator[tuple[TreeSource, Matrix]]:
        with client_for(recipe.placement) as (client, placement):
            recipe = replace(recipe, placement=placement)
            if is_lazy(X):
                worker_fit = bin_partitions(client, recipe, X, y, sample_weight, sample_group)
                matrix = _LazyRows(X, client)
            else:
                worker_fit, matrix = bin_here(client, recipe, X, y, sample_weight, sample_group)
            yield ClusterSource(client, recipe, worker_fit), matrix

    def _finish_fit(self, plan: Plan, matrix: Matrix) -> None:
        # `device` is the workers', and this process may have no GPU.
        self._predictors = PredictorCache(stored_device=self.device)

    def _predict(self, X: Any, walk: Walk) -> Any:
        return self._predict_lazily(X, walk) if is_lazy(X) else super()._predict(X, walk)

    def _predict_lazily(self, X: Any, walk: Walk, client: Any = None) -> Any:
        check_is_fitted(self)
        X = checked_features(X)
        matching_table(self.schema_, made_up_rows(X), "cpu", type(self).__name__)
        model = self._with_forest(self.forest_).to_local()
        # One row of missing values gives the result's dtype and shape.
        blank = np.full((1, self.n_features_in_), np.nan, np.float32)
        fitted = FittedForest.of(model)
        on_cpu = fitted._replace(placement=fitted.placement._replace(device="cpu"))
        empty = on_cpu.walk(blank, walk)[:0]
        return map_partitions(model, walk, X, empty, client)

    def _scoring_vectors(self, X: Any, y: Any, sample_weight: Any) -> Any:
        if not is_lazy(X):
            return super()._scoring_vectors(X, y, sample_weight)
        vectors = as_array(y), self.predict(X), as_array(sample_weight)
        return self._checked_vectors(*dask.compute(*vectors, traverse=False))

    def _walk_on_host(self, matrix: Matrix, walk: Walk) -> NDArray[Any]:
        if isinstance(matrix, _LazyRows):
            found = self._predict_lazily(matrix.X, walk, matrix.client)
            return np.asarray(matrix.client.compute(found).result())
        return super()._walk_on_host(matrix, walk)


class _LazyRows(NamedTuple):
    """A Dask X in place of the training matrix, with the client that can compute it."""

    X: Any
    client: Any


class _Classifier(OnCluster):
    @classmethod
    def _logarithm(cls, shares: Any) -> Any:
        of_block = super()._logarithm
        return shares.map_blocks(of_block) if is_lazy(shares) else of_block(shares)


class RandomForestClassifier(_Classifier, gpu_rf.RandomForestClassifier):
    """`gpu_rf.RandomForestClassifier` on a Dask cluster. It predicts lazily for a Dask X."""

    _local = gpu_rf.RandomForestClassifier


class RandomForestRegressor(OnCluster, gpu_rf.RandomForestRegressor):
    """`gpu_rf.RandomForestRegressor` on a Dask cluster. It predicts lazily for a Dask X."""

    _local = gpu_rf.RandomForestRegressor


class ExtraTreesClassifier(_Classifier, gpu_rf.ExtraTreesClassifier):
    """`gpu_rf.ExtraTreesClassifier` on a Dask cluster. It predicts lazily for a Dask X."""

    _local = gpu_rf.ExtraTreesClassifier


class ExtraTreesRegressor(OnCluster, gpu_rf.ExtraTreesRegressor):
    """`gpu_rf.ExtraTreesRegressor` on a Dask cluster. It predicts lazily for a Dask X."""

    _local = gpu_rf.ExtraTreesRegressor


ON_CLUSTER = (
    RandomForestClassifier,
    RandomForestRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
)


def from_local(estimator: BaseForest) -> Any:
    """The Dask estimator with these parameters and trees, to predict lazily or to add trees."""
    if isinstance(estimator, OnCluster):
        return copy.copy(estimator)
    for kind in ON_CLUSTER:
        if type(estimator) in kind.__bases__:
            return _recast(estimator, kind)
    raise ValueError(
        f"{type(estimator).__name__} has no Dask version. A cluster grows random forests and extra "
        "trees, and does not keep each training row's leaves, as quantile forests need."
    )


def _recast(estimator: BaseForest, kind: type[BaseForest]) -> Any:
    other: Any = object.__new__(kind)
    other.__dict__ = dict(vars(estimator))
    return other
