"""A training set with its held-out rows, and how a model is scored on them."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import joblib
import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import average_precision_score, root_mean_squared_error

Metric = Literal["accuracy", "average precision", "RMSE"]
MIN_SCALED_ROWS = 40


@dataclass(frozen=True)
class Dataset:
    X_train: Any
    y_train: NDArray[Any]
    X_test: Any
    y_test: NDArray[Any]
    metric: Metric

    @property
    def is_regression(self) -> bool:
        return self.metric == "RMSE"

    def score(self, model: Any) -> float:
        """The held-out quality of a fitted model."""
        if self.metric == "average precision":
            shares = model.predict_proba(self.X_test)
            return float(average_precision_score(self.y_test, shares[:, -1]))
        predicted = model.predict(self.X_test)
        if self.is_regression:
            return float(root_mean_squared_error(self.y_test, predicted))
        return float(np.mean(predicted == self.y_test))


@dataclass(frozen=True)
class Origin:
    """Where real data comes from (None: scikit-learn's fetchers), and the share of rows to use."""

    data_dir: Path | None = None
    scale: float = 1.0

    def rows(self, n_rows: int) -> int:
        return max(round(n_rows * self.scale), min(n_rows, MIN_SCALED_ROWS))


# A module-level function or a `partial` of one, so that it pickles.
Source = Callable[[Origin], Dataset]
# What a source raises if its file, the network or a package that it needs is missing.
NO_DATA_ERRORS = (OSError, ImportError)


def split(X: NDArray[Any], y: NDArray[Any], n_train: int, metric: Metric) -> Dataset:
    """Train on the first rows, as float32, and hold out the rest."""
    X = np.ascontiguousarray(X, np.float32)
    if metric == "RMSE":
        y = y.astype(np.float64)
    else:
        # XGBoost wants the training labels to be 0, 1, 2... with none left out.
        labels, y = np.unique(y, return_inverse=True)
        trained = np.bincount(y[:n_train], minlength=len(labels)) > 0
        y = np.where(trained, np.cumsum(trained) - 1, -1)[y].astype(np.int32)
    return Dataset(X[:n_train], y[:n_train], X[n_train:], y[n_train:], metric)


def advantage(metric: str, score: float, other: float) -> float:
    """How much better `score` is than `other`. Negative if it is worse."""
    return other - score if metric == "RMSE" else score - other


def store(source: Source, origin: Origin, cache: Path) -> Path:
    """The file that holds this data set, which is made if `cache` lacks it."""
    path = cache / f"{joblib.hash((source, origin))}.pickle"
    if not path.exists():
        dataset = source(origin)
        cache.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part")
        with unfinished.open("wb") as file:
            pickle.dump(dataset, file, protocol=5)
        unfinished.replace(path)
    return path


def load(path: Path) -> Dataset:
    with path.open("rb") as file:
        return pickle.load(file)
