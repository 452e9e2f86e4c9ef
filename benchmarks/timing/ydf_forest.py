"""YDF's random forest behind scikit-learn's methods, with soft votes and its other defaults."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from benchmarks.timing.encoding import category_codes, ordered_categories

LABEL = "label"


@dataclass
class YdfForest:
    is_regression: bool
    n_threads: int
    n_estimators: int
    random_state: int

    def fit(self, X: Any, y: NDArray[Any]) -> Self:
        import ydf

        learner = ydf.RandomForestLearner(
            LABEL,
            ydf.Task.REGRESSION if self.is_regression else ydf.Task.CLASSIFICATION,
            num_trees=self.n_estimators,
            random_seed=self.random_state,
            num_threads=self.n_threads,
            winner_take_all=False,
            compute_oob_performances=False,  # It takes time, and changes no tree.
        )
        self.model_ = learner.train({**ydf_columns(X), LABEL: y}, verbose=0)
        if not self.is_regression:
            self.classes_ = np.array(self.model_.label_classes()).astype(y.dtype)
        return self

    def predict_proba(self, X: Any) -> NDArray[Any]:
        shares = self._outputs(X)
        return np.column_stack([1 - shares, shares]) if shares.ndim == 1 else shares

    def predict(self, X: Any) -> NDArray[Any]:
        if self.is_regression:
            return self._outputs(X)
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def _outputs(self, X: Any) -> NDArray[Any]:
        return self.model_.predict(ydf_columns(X), num_threads=self.n_threads)


def ydf_columns(X: Any) -> dict[str, NDArray[Any]]:
    """Numbers, and strings that are empty where a value is missing."""
    import pandas as pd

    frame = pd.DataFrame(X)
    numbers = frame.select_dtypes(["number", "bool"]).astype(np.float32)
    ordered = category_codes(frame[ordered_categories(frame)])
    text = frame.drop(columns=[*numbers, *ordered]).astype("string").fillna("")
    columns = {
        **{name: column.to_numpy() for name, column in [*numbers.items(), *ordered.items()]},
        **{name: column.to_numpy(str) for name, column in text.items()},
    }
    return {f"column {place}": columns[name] for place, name in enumerate(frame)}
