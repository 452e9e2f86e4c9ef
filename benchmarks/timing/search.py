"""A search of 32 settings, by gpu-rf's `OOBSearch` or else by three-fold `GridSearchCV`."""

from importlib import import_module
from typing import Any

from sklearn.model_selection import GridSearchCV

from benchmarks.datasets.dataset import Dataset

TUNING = "search of 32 settings"


def tune(model: Any, data: Dataset) -> object:
    """The model has the larger of the two values of `max_features`."""
    grid = {
        "max_features": [model.max_features // 2, model.max_features],
        "max_depth": [8, 12, 20, None],
        "min_samples_split": [2, 8, 32, 128],
    }
    if type(model).__module__.startswith("gpu_rf"):
        search = import_module("gpu_rf").OOBSearch(model, grid)
    else:
        search = GridSearchCV(model, grid, scoring="neg_brier_score", cv=3)
    return search.fit(data.X_train, data.y_train)


SEARCH = {TUNING: tune}
