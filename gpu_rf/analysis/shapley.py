"""SHAP values: how far each feature moves each row's prediction from the forest's average."""

from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_rf.backends.interface import Explainer, Matrix
from gpu_rf.backends.selection import as_result, gives_back_memory, is_on_gpu
from gpu_rf.core.host_memory import require_room
from gpu_rf.core.shapley import ShapPlan
from gpu_rf.core.votes import Voting
from gpu_rf.data.parquet import ParquetTable
from gpu_rf.data.tables import frame_table
from gpu_rf.estimators.base import BaseForest, require_forest
from gpu_rf.estimators.prediction import FittedForest
from gpu_rf.row_sources import ArrayRows, numbered_chunks
from gpu_rf.training.parameters import checked_voting

# The values of the rows that are made dense, or put in another order, at once.
CHUNK_BYTES = 128 * 2**20


class ShapValues(NamedTuple):
    """The first two arguments of `shap.Explanation`, as float64, where X lies."""

    values: Any  # (rows, columns of X), or (rows, columns of X, classes or outputs)
    base_values: Any  # (rows,), or (rows, classes or outputs): the same in every row


@gives_back_memory
def shap_values(forest: BaseForest, X: Any) -> ShapValues:
    """Exact path-dependent TreeSHAP values of a fitted forest, for whatever it can predict.

    `base_values + values.sum(axis=1)` is a regressor's `predict(X)`, or a classifier's
    `predict_proba(X)` under its voting rule, with the classes of several outputs end to end.
    The forest's `device`, `n_jobs` and `max_device_memory` say where the work is done, and change
    no bit of the result.
    """
    return ShapExplainer(forest)(X)


class ShapExplainer:
    """`shap_values` for one X after another. The trees are prepared once, on first use."""

    def __init__(self, forest: BaseForest) -> None:
        require_forest(forest)
        self._fitted = FittedForest.of(forest)
        self._trees = self._fitted.forest
        self._voting: Voting = checked_voting(forest.voting) if self._trees.n_classes else "soft"
        self._n_columns = self._trees.n_classes or self._trees.n_outputs
        self._explainers: dict[str, Explainer] = {}

    @gives_back_memory
    def __call__(self, X: Any) -> ShapValues:
        matrix = self._fitted.matrix(X)
        values = self._explain(matrix) if is_on_gpu(matrix) else self._explain_on_host(matrix, X)
        base_values = np.tile(self._plan.columns.base_values, (matrix.shape[0], 1))
        if not self._trees.n_classes and self._n_columns == 1:
            values, base_values = values.reshape(values.shape[:2]), base_values.ravel()
        return ShapValues(as_result(values, X), as_result(base_values, X))

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is prepared on first use, which may lie on a GPU."""
        kept = {name: value for name, value in vars(self).items() if name != "_plan"}
        return kept | {"_explainers": {}}

    @cached_property
    def _plan(self) -> ShapPlan:
        return ShapPlan.of(self._trees, self._voting)

    def _explain(self, matrix: Matrix, out: NDArray[np.float64] | None = None) -> Any:
        backend = self._fitted.placement.backend(matrix)
        with backend.activate():
            if backend.name not in self._explainers:
                self._explainers[backend.name] = backend.explainer(self._plan)
            return self._explainers[backend.name].shap_values(matrix, out)

    def _explain_on_host(self, matrix: Matrix, X: Any) -> NDArray[np.float64]:
        """The values in the order of X's columns, not the fit's, since plots label them by X."""
        table = X if isinstance(X, ParquetTable) else frame_table(X)
        fitted = self._fitted.schema.names
        given = table.names if table and fitted and table.names != fitted else None
        out = _zeros((matrix.shape[0], len(given) if given else matrix.shape[1], self._n_columns))
        is_array = isinstance(matrix, np.ndarray)
        if is_array and not given:
            return self._explain(matrix, out)
        place_of = {name: place for place, name in enumerate(given or ())}
        places = [place_of[name] for name in fitted] if given and fitted else slice(None)
        n_rows = max(CHUNK_BYTES // out[0].nbytes, 1)
        for rows, chunk in numbered_chunks(ArrayRows(matrix) if is_array else matrix, n_rows):
            out[rows, places] = self._explain(chunk)
        return out


def _zeros(shape: tuple[int, int, int]) -> NDArray[np.float64]:
    what = "The SHAP values of {:,} rows, {:,} features and {:,} class(es) or output(s)"
    require_room(8 * prod(shape), what.format(*shape), "Explain fewer rows at a time.")
    return np.zeros(shape)
