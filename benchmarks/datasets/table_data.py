"""Data sets that are not one dense array: frames with text, and sparse matrices.

pandas is imported only to make a frame, so that the other cases run without it.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.datasets import fetch_openml

from benchmarks.datasets.dataset import Dataset, Metric, Origin, Source

OPENML_IDS = {"adult": 1590, "ames": 42165}


def adult(origin: Origin) -> Dataset:
    import pandas as pd

    if origin.data_dir is None:
        X, y = fetch_openml(data_id=OPENML_IDS["adult"], return_X_y=True, as_frame=True)
    else:
        X = pd.read_parquet(origin.data_dir / "adult.parquet")
        y = X.pop("income")
    return shuffled(X, pd.factorize(y, sort=True)[0], "accuracy", origin)


def ames(origin: Origin) -> Dataset:
    import pandas as pd

    if origin.data_dir is None:
        X, y = fetch_openml(data_id=OPENML_IDS["ames"], return_X_y=True, as_frame=True)
    else:
        X = pd.read_csv(origin.data_dir / "raw" / "ames.csv")
        y = X.pop("SalePrice")
    return shuffled(X, y.to_numpy(np.float64), "RMSE", origin)


def categories(n_train: int) -> Source:
    """Four numbers, and text columns of 10 to 10,000 levels whose effects add up."""
    return partial(_categories, n_train)


def numeric_frame(n_train: int) -> Source:
    """28 columns of floats, integers and booleans."""
    return partial(_numeric_frame, n_train)


def sparse_counts(n_train: int, n_features: int) -> Source:
    """A CSR matrix with 1% of its entries stored."""
    return partial(_sparse_counts, n_train, n_features)


def shuffled(
    X: Any, y: Any, metric: Metric, origin: Origin, training_share: float = 0.8
) -> Dataset:
    """A fixed, shuffled split of a frame."""
    kept = np.random.default_rng(0).permutation(len(y))[: origin.rows(len(y))]
    return _split(X, y, kept, int(len(kept) * training_share), metric)


def split_again(data: Dataset, rng: np.random.Generator) -> Dataset:
    """A new random split of a frame's or a dense array's rows, with as many held out."""
    if hasattr(data.X_train, "columns"):
        import pandas as pd

        X = pd.concat([data.X_train, data.X_test])
    else:
        X = np.concatenate([data.X_train, data.X_test])
    y = np.concatenate([data.y_train, data.y_test])
    return _split(X, y, rng.permutation(len(y)), len(data.y_train), data.metric)


def _categories(n_train: int, origin: Origin) -> Dataset:
    import pandas as pd

    (n_train, n_rows), rng = _sizes(n_train, origin), np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_rows, 4)).astype(np.float32)).add_prefix("number ")
    signal = X.sum(axis=1).to_numpy() + rng.normal(size=n_rows)
    for n_levels in (10, 100, 1000, 10_000):
        level = rng.integers(n_levels, size=n_rows)
        X[f"text {n_levels}"] = "level " + pd.Series(level).astype(str)
        signal += rng.normal(size=n_levels)[level]
    return _split(X, (signal > 0).astype(np.int32), np.arange(n_rows), n_train, "accuracy")


def _numeric_frame(n_train: int, origin: Origin) -> Dataset:
    import pandas as pd

    (n_train, n_rows), rng = _sizes(n_train, origin), np.random.default_rng(0)
    values = rng.normal(size=(28, n_rows)).astype(np.float32)
    columns = [*values[:20], *(values[20:26] * 100).astype(np.int64), *(values[26:] > 0)]
    X = pd.DataFrame({f"column {number}": column for number, column in enumerate(columns)})
    y = values[::3].sum(axis=0) + rng.normal(size=n_rows) > 0
    return _split(X, y.astype(np.int32), np.arange(n_rows), n_train, "accuracy")


def _sparse_counts(n_train: int, n_features: int, origin: Origin) -> Dataset:
    (n_train, n_rows), rng = _sizes(n_train, origin), np.random.default_rng(0)
    X = sparse.random_array((n_rows, n_features), density=0.01, format="csr", rng=rng)
    X.data = np.ceil(X.data * 5).astype(np.float32)
    y = X @ (rng.normal(size=n_features) ** 3) > 0
    return _split(X, y.astype(np.int32), np.arange(n_rows), n_train, "accuracy")


def _sizes(n_train: int, origin: Origin) -> tuple[int, int]:
    """The training rows, and those together with a tenth as many held out."""
    return origin.rows(n_train), origin.rows(n_train) + origin.rows(n_train // 10)


def _split(X: Any, y: Any, kept: Any, n_train: int, metric: Metric) -> Dataset:
    train, test = np.split(kept, [n_train])
    rows = getattr(X, "iloc", X)
    return Dataset(rows[train], y[train], rows[test], y[test], metric)
