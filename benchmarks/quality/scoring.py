"""The held-out error of each library on each random split of a table."""

import json
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.metrics import mean_squared_error

from benchmarks.datasets.dataset import Dataset
from benchmarks.datasets.table_data import split_again
from benchmarks.timing.libraries import LIBRARIES, OURS, REFERENCE, Library, Settings
from benchmarks.timing.results import write_json
from gpu_rf import OOBSearch


@dataclass(frozen=True)
class Entrant:
    library: Library
    encoding: str = "ordinal"
    is_tuned: bool = False  # by `OOBSearch` with its default grid


ENTRANTS = {
    OURS: Entrant(LIBRARIES[OURS]),
    REFERENCE: Entrant(LIBRARIES[REFERENCE]),
    "tuned": Entrant(LIBRARIES[OURS], is_tuned=True),
    "one-hot": Entrant(LIBRARIES[REFERENCE], "one-hot"),
    "ydf": Entrant(LIBRARIES["ydf"]),
    "intelex": Entrant(LIBRARIES["intelex"]),
}


@dataclass
class SavedErrors:
    """Errors by split, under a key of the table, its contents, the library and the trees."""

    errors: dict[str, list[float]] = field(default_factory=dict)


class Scorer:
    """Given a file, it fits a peer only on the splits that the file lacks."""

    def __init__(self, settings: Settings, n_splits: int, file: Path | None = None) -> None:
        self.settings, self.n_splits, self.file = settings, n_splits, file
        self.saved = SavedErrors(**json.loads(file.read_text()) if file and file.exists() else {})

    def errors(self, entrant: str, table: str, data: Dataset) -> list[float]:
        errors: list[float] = []
        # gpu-rf is always fitted, since a checkout changes without a new version.
        if ENTRANTS[entrant].library.name != OURS:
            version = ENTRANTS[entrant].library.version
            digest = joblib.hash((_contents(data), self.settings.params))
            errors = self.saved.errors.setdefault(f"{table}, {entrant} {version}, {digest}", [])
        for split in range(len(errors), self.n_splits):
            # Tables of one length get different splits, so that their noise is independent.
            rng = np.random.default_rng([split, zlib.crc32(table.encode())])
            errors.append(self._error(ENTRANTS[entrant], split_again(data, rng), rng))
        if self.file:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            write_json(self.file, self.saved)
        return errors[: self.n_splits]

    def _error(self, entrant: Entrant, data: Dataset, rng: np.random.Generator) -> float:
        params = {**self.settings.params, "random_state": int(rng.integers(2**31))}
        settings = replace(self.settings, params=params, encoding=entrant.encoding)
        model = entrant.library.build(data, settings)
        model = OOBSearch(model) if entrant.is_tuned else model
        return squared_error(model.fit(data.X_train, data.y_train), data)


def squared_error(model: Any, data: Dataset) -> float:
    """The held-out mean squared error, or the Brier score summed over the classes."""
    if data.is_regression:
        return float(mean_squared_error(data.y_test, model.predict(data.X_test)))
    is_true_class = data.y_test[:, None] == np.asarray(model.classes_)
    errors = np.sum((model.predict_proba(data.X_test) - is_true_class) ** 2, axis=1)
    # A class that training missed has no column, and a predicted share of 0.
    return float(np.mean(errors + ~is_true_class.any(axis=1)))


def _contents(data: Dataset) -> list[Any]:
    """The data in a form that hashes alike in every process, which a frame does not."""
    frames = [
        X.to_json(orient="table") if hasattr(X, "columns") else X
        for X in (data.X_train, data.X_test)
    ]
    return [*frames, data.y_train, data.y_test]
