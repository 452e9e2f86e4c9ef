"""What each way of scoring costs on one CPU thread, and how often noise gets a low p-value."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from time import process_time
from typing import Any

import numpy as np

from benchmarks import options
from benchmarks.datasets.dataset import Dataset, Origin
from benchmarks.datasets.real_data import mnist
from benchmarks.datasets.synthetic_data import higgs_shape
from gpu_rf import RandomForestClassifier, RandomForestRegressor, oob_permutation_importance

# With 39 refits, a p-value is at most 0.05 if at most one of them reaches the real importance.
N_REFITS = 39


def costs(data: Dataset, auc: str, **parameters: Any) -> Iterator[tuple[str, float]]:
    """CPU seconds. Early stopping takes its scores, but has too few trees to stop."""
    X, y = data.X_train, data.y_train

    def fit(**more: Any) -> Any:
        return RandomForestClassifier(random_state=0, device="cpu", **parameters, **more).fit(X, y)

    importance = partial(oob_permutation_importance, fit(), X, y)
    operations: dict[str, Callable[[], object]] = {
        "fit": fit,
        "oob_score=True": partial(fit, oob_score=True),
        f"oob_score={auc!r}": partial(fit, oob_score=auc),
        "early stopping": partial(fit, early_stopping=True),
        f"early stopping by {auc}": partial(fit, early_stopping=True, scoring=auc),
        "importance": importance,
        "importance by accuracy": partial(importance, scoring="accuracy"),
        f"importance by {auc}": partial(importance, scoring=auc),
    }
    for name, operation in operations.items():
        started = process_time()
        operation()
        yield name, process_time() - started


def p_values_of_noise(kind: str, seed: int) -> Any:
    rng = np.random.default_rng(seed)
    X, values = rng.normal(size=(200, 50)), rng.normal(size=200)
    ids = rng.integers(40, size=200) if kind == "groups" else None
    if ids is not None:
        X, values = X[ids] + X / 10, values[ids]
    X[:, ::2] = X[:, ::2] > 0.5
    y = values if kind == "amounts" else values > (1.48 if kind == "7% positives" else 0)
    estimator = RandomForestRegressor if kind == "amounts" else RandomForestClassifier
    model = estimator(20, max_features="sqrt", random_state=seed, device="cpu")
    model.fit(X, y, sample_group=ids)
    return oob_permutation_importance(model, X, y, n_refits=N_REFITS).p_values


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.out_of_bag_scoring", description=__doc__
    )
    parts = ["mnist", "higgs-shape", "noise"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--trees", type=options.count, default=50)
    parser.add_argument("--seeds", type=options.count, default=20, help="tables of noise")
    options.add_data(parser)
    args = parser.parse_args(argv)

    for name, source, auc, depth in (
        ("mnist", mnist, "roc_auc_ovr", None),
        ("higgs-shape", higgs_shape(200_000), "roc_auc", 16),
    ):
        if name in args.only:
            data = source(Origin(args.data_dir, args.scale))
            for operation, seconds in costs(data, auc, n_estimators=args.trees, max_depth=depth):
                print(f"{name}, {operation}: {seconds:.2f} s", flush=True)
    for kind in (
        ("even classes", "7% positives", "amounts", "groups") if "noise" in args.only else ()
    ):
        found = np.array([p_values_of_noise(kind, seed) for seed in range(args.seeds)])
        print(f"noise, {kind}: {np.mean(found <= 0.05):.1%} of {found.size:,}", flush=True)


if __name__ == "__main__":
    main()
