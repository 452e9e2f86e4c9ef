"""A fit below the estimators, on a backend of the caller's choosing."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import options
from benchmarks.datasets import dataset
from benchmarks.datasets.dataset import Dataset, Origin
from benchmarks.skips import skip_line
from benchmarks.timing.cases import SUITES, select
from benchmarks.timing.libraries import LIBRARIES, OURS, Settings
from gpu_rf.backends.cuda import cupy_device
from gpu_rf.backends.cuda.device import Device
from gpu_rf.backends.interface import Backend, Codes, Grower, Predictor
from gpu_rf.backends.selection import GpuUnavailableError, select_backend
from gpu_rf.core.rules import GrowthRules
from gpu_rf.data.inputs import prediction_matrix
from gpu_rf.estimators.fitting import recipe_of
from gpu_rf.forest import Forest
from gpu_rf.row_sources import RowSource, map_chunks
from gpu_rf.training.growth import grow_forest


@dataclass(frozen=True)
class BackendFit:
    data: Dataset
    targets: NDArray[Any]
    rules: GrowthRules
    n_trees: int
    weights: NDArray[np.float64] | None = None
    groups: NDArray[np.uint32] | None = None

    @staticmethod
    def of(data: Dataset, params: Mapping[str, Any]) -> "BackendFit":
        """What an estimator with these parameters would hand to its backend."""
        model = LIBRARIES[OURS].build(data, Settings({"random_state": 0, **params}, "cpu", 1))
        recipe = recipe_of(model)
        plan, matrix = recipe.plan_fit(data.X_train, data.y_train)
        X_test = prediction_matrix(plan.schema, data.X_test, "cpu", OURS)
        data = replace(data, X_train=matrix, X_test=X_test)
        return BackendFit(data, plan.targets, plan.rules, recipe.n_trees, plan.weights)

    def grower(self, codes: Codes) -> Grower:
        return codes.grower(self.targets, self.rules, self.weights, self.groups)

    def grow(self, backend: Backend) -> Forest:
        grower = self.grower(backend.encode(self.data.X_train))
        return grow_forest(grower, range(self.n_trees))

    def predict(self, predictor: Predictor) -> NDArray[np.float64]:
        soft_shares = partial(predictor.predict_proba, voting="soft")
        walk = predictor.predict_mean if self.data.is_regression else soft_shares
        X = self.data.X_test
        return map_chunks(walk, X) if isinstance(X, RowSource) else walk(X)


def same_forest(one: Forest, other: Forest) -> bool:
    arrays = other.arrays()
    return all(np.array_equal(array, arrays[name]) for name, array in one.arrays().items())


def open_card(parser: ArgumentParser) -> Device:
    try:
        select_backend("cuda")
    except GpuUnavailableError as error:
        parser.error(str(error))
    return cupy_device.open_device(0)


def add_case_options(parser: ArgumentParser, default_cases: list[str]) -> None:
    parser.add_argument("--suite", choices=SUITES, default="full")
    parser.add_argument("--cases", nargs="+", default=default_cases, help="names or globs")
    parser.add_argument("--trees", type=options.count, help="default: the case's")
    options.add_data(parser)
    options.add_cache(parser)
    options.add_out(parser)


def chosen_fits(parser: ArgumentParser, args: Namespace) -> Iterator[tuple[str, BackendFit]]:
    """The cases that those options name, less any whose data can't be had."""
    try:
        cases = select(args.suite, args.cases)
    except ValueError as error:
        parser.error(str(error))
    origin = Origin(args.data_dir, args.scale)
    for case in cases:
        with TemporaryDirectory() as scratch:
            try:
                data = dataset.load(dataset.store(case.data, origin, args.cache or Path(scratch)))
            except dataset.NO_DATA_ERRORS as error:
                print(skip_line(case.name, f"no data: {error}"), flush=True)
                continue
        params = {**case.params, "n_estimators": args.trees or case.n_trees}
        yield case.name, BackendFit.of(data, params)
