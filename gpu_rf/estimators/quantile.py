"""The quantile regression forest. docs/quantiles.md defines its quantiles."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted

from gpu_rf.backends.interface import Backend, LeafIndex, Matrix, Predictor
from gpu_rf.backends.selection import gives_back_memory, to_host
from gpu_rf.core.leaf_index import LeafRows, QuantileRows, slackened
from gpu_rf.core.rules import GrowthRules
from gpu_rf.core.whole_weights import integer_weights
from gpu_rf.estimators.fitting import fit_of
from gpu_rf.estimators.prediction import FittedForest
from gpu_rf.estimators.regressor import RandomForestRegressor
from gpu_rf.estimators.stored import check_quantile_rows
from gpu_rf.estimators.training_rows import HOW_TO_KEEP, ByRow
from gpu_rf.training.plan import Plan, Recipe
from gpu_rf.training.sources import TreeSource

# An index is built when it is first needed, and lives as long as the predictor beside it.
_indexes: WeakKeyDictionary[Predictor, LeafIndex] = WeakKeyDictionary()


class QuantileForestRegressor(RandomForestRegressor):
    """A `RandomForestRegressor` that also predicts quantiles, by Meinshausen's method.

    It has the same parameters, grows the same trees, and keeps two more attributes. It predicts
    from the training targets, so its model file always has them, though not in their order. It
    refuses `monotonic_cst`, which its quantiles would not follow.

    Attributes
    ----------
    leaves_ : ndarray of shape (rows, trees)
        `apply` of the training rows, in the narrowest unsigned type.
    targets_ : ndarray of shape (rows,) or (rows, outputs)
        The training targets, as float64.
    """

    _view_class = RandomForestRegressor  # A view keeps no training rows, so it predicts only means.
    leaves_ = ByRow()
    targets_ = ByRow()
    ranked_rows_: QuantileRows  # in place of those, if the model was saved without them

    def predict(self, X: Any, quantiles: ArrayLike | None = None) -> Any:
        """float64, where X lies: the mean, or else these quantiles of y, each from 0 to 1.

        The shape is (rows, [outputs], [quantiles]). One output, or one number for `quantiles`,
        has no axis. Every quantile is one of the training targets.
        """
        if quantiles is None:
            return super().predict(X)
        check_is_fitted(self)
        _refuse_constraints(self.rules_)
        asked = checked_quantiles(quantiles)

        def find_quantiles(predictor: Predictor, matrix: Matrix) -> Any:
            index = self._index(*FittedForest.of(self).predictor(matrix))
            return self._shaped(index.quantiles(predictor, matrix, slackened(asked.ravel())), asked)

        return self._predict(X, find_quantiles)

    @gives_back_memory
    def oob_quantiles(self, quantiles: ArrayLike) -> NDArray[np.float64]:
        """Each training row's quantiles by the trees that left it out, without its own target.

        They are on the host, shaped as `predict`'s, and NaN for a row that every tree drew.
        After a fit with `sample_group`, each tree gives only the targets of the rows that it drew.
        """
        check_is_fitted(self)
        asked, rules = checked_quantiles(quantiles), self.rules_
        _refuse_constraints(rules)
        if not rules.bootstrap:
            raise ValueError("With bootstrap=False, no tree leaves out a row for oob_quantiles.")
        if vars(self).get("fingerprint_") is None:
            raise ValueError(
                "Out-of-bag quantiles need every tree to come from the same data, weights, "
                "max_samples and seed, and a warm start has changed one of them."
            )
        if "ranked_rows_" in vars(self):
            raise ValueError(f"Out-of-bag quantiles need the rows in their order. {HOW_TO_KEEP}")
        sampler = fit_of(self).plan.sampler()
        backend, predictor = FittedForest.of(self).predictor()
        with backend.activate():
            if rules.n_groups:  # The targets of a row's own group would give its own away.
                index = backend.leaf_index(self._leaf_rows().only_drawn(sampler))
            else:
                index = self._index(backend, predictor)
            found = index.left_out_quantiles(sampler, slackened(asked.ravel()))
        return np.asarray(self._shaped(found, asked))

    @contextmanager
    def _open_source(
        self, recipe: Recipe, X: Any, y: Any, sample_weight: Any, sample_group: Any = None
    ) -> Iterator[tuple[TreeSource, Matrix]]:
        with super()._open_source(recipe, X, y, sample_weight, sample_group) as (source, matrix):
            _refuse_constraints(source.plan.rules)
            yield source, matrix

    def _finish_fit(self, plan: Plan, matrix: Matrix) -> None:
        super()._finish_fit(plan, matrix)
        self.leaves_, self.targets_ = FittedForest.of(self).leaves(matrix), plan.targets

    def _restore(self) -> None:
        super()._restore()
        check_quantile_rows(self)

    def _without_rows(self) -> Self:
        other = super()._without_rows()
        other.ranked_rows_ = self._rows().ranked()
        return other

    def _rows(self) -> QuantileRows:
        if "ranked_rows_" in vars(self):
            return self.ranked_rows_
        weights = integer_weights(self.row_weights_, self.rules_)
        return QuantileRows(self.leaves_, self.targets_, weights)

    def _leaf_rows(self) -> LeafRows:
        own = self._rows()
        return LeafRows.by_target(self.forest_, own.leaves, own.targets, own.weights)

    def _index(self, backend: Backend, predictor: Predictor) -> LeafIndex:
        if (index := _indexes.get(predictor)) is None:
            index = _indexes[predictor] = backend.leaf_index(self._leaf_rows())
        return index

    def _shaped(self, found: Any, asked: NDArray[np.float64]) -> Any:
        outputs = (self.n_outputs_,) if self.n_outputs_ > 1 else ()
        return found.reshape((found.shape[0], *outputs, *asked.shape))


def _refuse_constraints(rules: GrowthRules) -> None:
    """Constraints order the leaves' means, and not their targets. 0.1.0 fitted such models."""
    if rules.monotonic:
        raise ValueError(
            "Quantiles can't follow monotonic_cst, which constrains only the mean. For quantiles, "
            "fit without it. For a constrained mean, use RandomForestRegressor (on the command "
            "line, leave out --forest quantile)."
        )


def checked_quantiles(quantiles: Any) -> NDArray[np.float64]:
    asked = np.asarray(to_host(quantiles))
    is_numbers = asked.dtype.kind in "iuf" and asked.ndim <= 1 and asked.size > 0
    if not (is_numbers and ((asked >= 0) & (asked <= 1)).all()):
        raise ValueError(
            f"quantiles must be a number from 0 to 1, or a list of those, not {quantiles!r}."
        )
    return asked.astype(np.float64)
