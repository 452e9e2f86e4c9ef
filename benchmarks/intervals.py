"""How often 90% intervals cover California housing's prices: `python -m benchmarks.intervals`."""

from argparse import ArgumentParser
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import options
from benchmarks.datasets.dataset import Dataset, Origin
from benchmarks.datasets.real_data import california_housing
from benchmarks.tables import table
from benchmarks.timing.leaf_index import ASKED_QUANTILES
from gpu_rf import QuantileForestRegressor


def coverage(quantiles: NDArray[Any], y: NDArray[Any]) -> str:
    return f"{np.mean((quantiles[:, 0] <= y) & (y <= quantiles[:, -1])):.1%}"


def measure(data: Dataset, min_samples_leaf: int) -> list[str]:
    forest = QuantileForestRegressor(min_samples_leaf=min_samples_leaf, random_state=0, n_jobs=-1)
    found = forest.fit(data.X_train, data.y_train).predict(data.X_test, ASKED_QUANTILES)
    left_out = forest.oob_quantiles(ASKED_QUANTILES)
    return [str(min_samples_leaf), coverage(found, data.y_test), coverage(left_out, data.y_train)]


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m benchmarks.intervals")
    options.add_data(parser)
    args = parser.parse_args()
    housing = california_housing(Origin(args.data_dir, args.scale))
    header = ["min_samples_leaf", "Held out", "Out of bag"]
    print(table(header, [measure(housing, leaf_rows) for leaf_rows in (1, 5)]))
