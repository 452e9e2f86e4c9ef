"""The quantile regression forest. docs/quantiles.md defines its quantiles."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted

from gpu_rf.backends.common.leaf_index import Bags, LeafRows, leaf_dtype, slackened
from gpu_rf.backends.common.weights import RowWeights
from gpu_rf.backends.interface import Backend, Codes, LeafIndex, Matrix, Predictor
from gpu_rf.backends.selection import giving_back_memory, to_host
from gpu_rf.estimators.leaf_lookup import LeafLookup
from gpu_rf.estimators.plan import FitPlan
from gpu_rf.estimators.regressor import RandomForestRegressor
from gpu_rf.forest import Forest
from gpu_rf.storage.errors import require

# An index is built when it is first needed, and lives as long as the predictor beside it.
_indexes: WeakKeyDictionary[Predictor, LeafIndex] = WeakKeyDictionary()


class QuantileForestRegressor(RandomForestRegressor):
    """A `RandomForestRegressor` that also predicts quantiles, by Meinshausen's method.

    It has the same parameters, grows the same trees, and keeps two more attributes.

    Attributes
    ----------
    leaves_ : ndarray of shape (rows, trees)
        `apply` of the training rows, in the narrowest unsigned type.
    targets_ : ndarray of shape (rows,) or (rows, outputs)
        The training targets, as float64.
    """

    def predict(self, X: Any, quantiles: ArrayLike | None = None) -> Any:
        """float64, where X lies: the mean, or else these quantiles of y, each from 0 to 1.

        The shape is (rows, [outputs], [quantiles]). One output, or one number for `quantiles`,
        has no axis. Every quantile is one of the training targets.
        """
        if quantiles is None:
            return super().predict(X)
        asked = checked_quantiles(quantiles)

        def find_quantiles(predictor: Predictor, matrix: Matrix) -> Any:
            index = self._index(LeafLookup.of(self, matrix))
            return self._shaped(index.quantiles(predictor, matrix, slackened(asked.ravel())), asked)

        return self._predict(X, find_quantiles)

    @giving_back_memory()
    def oob_quantiles(self, quantiles: ArrayLike) -> NDArray[np.float64]:
        """Each training row's quantiles by the trees that left it out, without its own target.

        They are on the host, shaped as `predict`'s, and NaN for a row that every tree drew.
        """
        check_is_fitted(self)
        asked, rules = checked_quantiles(quantiles), self.rules_
        if rules.n_draws is None:
            raise ValueError("With bootstrap=False, no tree leaves out a row for oob_quantiles.")
        if vars(self).get("fingerprint_") is None:
            raise ValueError(
                "Out-of-bag quantiles need every tree to come from the same data, weights, "
                "max_samples and seed, and a warm start has changed one of them."
            )
        bags = Bags(rules.seed, rules.n_draws, RowWeights.of(self.row_weights_, rules).draw_bounds)
        lookup = LeafLookup.of(self)
        with lookup.backend.activate():
            found = self._index(lookup).left_out_quantiles(bags, slackened(asked.ravel()))
        return np.asarray(self._shaped(found, asked))

    def _keep(self, plan: FitPlan, backend: Backend, codes: Codes, parts: Iterator[Forest]) -> None:
        super()._keep(plan, backend, codes, parts)
        self.leaves_ = LeafLookup.of(self, plan.matrix).leaves(plan.matrix)
        self.targets_ = plan.targets

    def _index(self, lookup: LeafLookup) -> LeafIndex:
        if (index := _indexes.get(lookup.predictor)) is None:
            weights = RowWeights.of(self.row_weights_, replace(self.rules_, n_draws=None)).fixed
            rows = LeafRows.by_target(self.forest_, self.leaves_, self.targets_, weights)
            index = _indexes[lookup.predictor] = lookup.backend.leaf_index(rows)
        return index

    def _shaped(self, found: Any, asked: NDArray[np.float64]) -> Any:
        return found.reshape((found.shape[0], *self.targets_.shape[1:], *asked.shape))

    def _with_forest(self, forest: Forest) -> Self:
        """Some of the trees predict only their mean."""
        other = super()._with_forest(forest)
        del other.leaves_, other.targets_
        other.__class__ = RandomForestRegressor  # type: ignore[assignment]
        return other

    def _restore(self) -> None:
        super()._restore()
        if not self.__sklearn_is_fitted__():
            return
        forest, n_rows = self.forest_, self.n_rows_
        leaves, targets = vars(self).get("leaves_"), vars(self).get("targets_")
        require(
            _is_array(leaves, (n_rows, forest.n_trees), leaf_dtype(forest))
            and (self.leaves_.max(axis=0) < forest.tree_size).all(),
            "its rows' leaves don't match its trees",
        )
        shape = (n_rows,) if forest.n_outputs == 1 else (n_rows, forest.n_outputs)
        require(
            _is_array(targets, shape, np.float64) and np.isfinite(self.targets_).all(),
            "its targets don't match its rows",
        )


def checked_quantiles(quantiles: Any) -> NDArray[np.float64]:
    asked = np.asarray(to_host(quantiles))
    is_numbers = asked.dtype.kind in "iuf" and asked.ndim <= 1 and asked.size > 0
    if not (is_numbers and ((asked >= 0) & (asked <= 1)).all()):
        raise ValueError(
            f"quantiles must be a number from 0 to 1, or a list of those, not {quantiles!r}."
        )
    return asked.astype(np.float64)


def _is_array(value: Any, shape: tuple[int, ...], dtype: Any) -> bool:
    return isinstance(value, np.ndarray) and value.shape == shape and value.dtype == dtype
