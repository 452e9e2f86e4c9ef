"""A folder of Parquet tables, each with its target in `y`. `r_` starts a regression's name."""

from functools import partial
from pathlib import Path

from benchmarks.datasets.dataset import Dataset, Origin, Source
from benchmarks.datasets.table_data import shuffled

TARGET = "y"
REGRESSION_PREFIX = "r_"
TRAINING_SHARE = 2 / 3


def tables_in(folder: Path) -> dict[str, Source]:
    return {path.stem: partial(_read, path) for path in sorted(folder.glob("*.parquet"))}


def _read(path: Path, origin: Origin) -> Dataset:
    import pandas as pd

    X = pd.read_parquet(path)
    if TARGET not in X:
        raise OSError(f"{path.name} has no column named {TARGET}")
    y = X.pop(TARGET)
    if y.isna().any():
        raise OSError(f"{path.name} has missing values in {TARGET}")
    if path.name.startswith(REGRESSION_PREFIX):
        return shuffled(X, y.to_numpy(float), "RMSE", origin, TRAINING_SHARE)
    return shuffled(X, pd.factorize(y, sort=True)[0], "accuracy", origin, TRAINING_SHARE)
