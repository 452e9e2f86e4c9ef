"""Predict with a fitted estimator: read X, choose a backend, and reuse its predictor."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from gpu_rf.backends.interface import Backend, Matrix, Predictor
from gpu_rf.backends.selection import GpuUnavailableError, as_result, gives_back_memory
from gpu_rf.core.host_memory import require_room
from gpu_rf.core.leaf_index import leaf_dtype, row_chunks
from gpu_rf.data.inputs import prediction_matrix
from gpu_rf.data.schema import Schema
from gpu_rf.forest import Forest
from gpu_rf.limits import MAX_ROWS
from gpu_rf.row_sources import map_chunks
from gpu_rf.training.placement import Placement

# Calls one of a predictor's methods on a matrix, such as `predict_mean`.
Walk = Callable[[Predictor, Matrix], Any]


class PredictorCache:
    """An estimator's predictors, one for each device that its rows come from. Threads share it.

    `stored_device` is the `device` in the pickle that the estimator came from, if any. It names a
    GPU of another machine, perhaps, and a model must predict wherever it is opened.
    """

    def __init__(self, stored_device: str | None = None) -> None:
        self.stored_device = stored_device
        self._usable_device: str | None = None
        self._made_for: tuple[Forest, Placement] | None = None
        self._predictors: dict[str, tuple[Backend, Predictor]] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return PredictorCache, (self.stored_device,)

    def reachable(self, placement: Placement) -> Placement:
        """`placement`, with "auto" for a stored device that can't be used here."""
        if placement.device != self.stored_device:
            return placement
        if self._usable_device is None:
            try:
                placement.backend(None)
                self._usable_device = placement.device
            except GpuUnavailableError:
                self._usable_device = "auto"
        return placement._replace(device=self._usable_device)

    def get(
        self, forest: Forest, placement: Placement, matrix: Matrix
    ) -> tuple[Backend, Predictor]:
        """A predictor for `matrix`, and the backend that made it and keeps its memory budget."""
        backend = placement.backend(matrix)
        with self._lock:
            if self._made_for != (forest, placement):
                self._made_for, self._predictors = (forest, placement), {}
            kept = self._predictors.get(backend.name)
            if kept is None or kept[0] != backend:
                with backend.activate():
                    kept = self._predictors[backend.name] = backend, backend.predictor(forest)
            return kept

    def release(self) -> None:
        """Give back the predictors' memory. They are made again when next needed."""
        with self._lock:
            self._predictors = {}


class FittedForest(NamedTuple):
    """A fitted estimator's trees, how they read X, and where they compute."""

    name: str
    forest: Forest
    schema: Schema
    placement: Placement
    predictors: PredictorCache

    @classmethod
    def of(cls, estimator: Any) -> Self:
        if not hasattr(estimator, "forest_"):  # scikit-learn's own check is slow beside one row.
            check_is_fitted(estimator)
        predictors = estimator._predictors
        placement = predictors.reachable(estimator._placement())
        name = type(estimator).__name__
        return cls(name, estimator.forest_, estimator.schema_, placement, predictors)

    def matrix(self, X: Any) -> Matrix:
        """A caller's X as a predictor takes it, or a `RowSource` of such chunks."""
        return prediction_matrix(self.schema, X, self.placement.device, self.name)

    def predictor(self, matrix: Matrix = None) -> tuple[Backend, Predictor]:
        """The backend for this matrix, and its predictor."""
        return self.predictors.get(self.forest, self.placement, matrix)

    @gives_back_memory
    def predict(self, X: Any, walk: Walk) -> Any:
        """Run `walk` on a caller's X. The result is on X's device."""
        return as_result(self.walk(self.matrix(X), walk), X)

    def walk(self, matrix: Matrix, walk: Walk) -> Any:
        backend, predictor = self.predictor(matrix)
        with backend.activate():
            if hasattr(matrix, "chunks"):
                return map_chunks(partial(walk, predictor), matrix)
            return walk(predictor, matrix)

    def leaves(self, matrix: Matrix) -> NDArray[np.unsignedinteger]:
        """What `apply` gives, on the host and in the narrowest type."""
        n_rows, n_trees, dtype = matrix.shape[0], self.forest.n_trees, leaf_dtype(self.forest)
        require_room(
            n_rows * n_trees * dtype.itemsize, f"The leaves of {n_rows:,} rows in {n_trees:,} trees"
        )
        leaves = np.empty((n_rows, n_trees), dtype)
        backend, predictor = self.predictor(matrix)
        with backend.activate():
            for rows, chunk in row_chunks(matrix, MAX_ROWS):
                backend.find_leaves(predictor, chunk, leaves[rows])
        return leaves


def insist_on_device(estimator: Any) -> None:
    """Make a loaded estimator raise, and not fall back, if its `device` can't be used."""
    estimator._predictors = PredictorCache()
