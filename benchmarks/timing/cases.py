"""What the harness times. A new case is one more line in a suite."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from typing import Any, Literal

from benchmarks.datasets.dataset import Dataset, Source
from benchmarks.datasets.real_data import covertype, mnist
from benchmarks.datasets.synthetic_data import classification, higgs_shape, regression
from benchmarks.datasets.table_data import categories, numeric_frame, sparse_counts
from benchmarks.timing.leaf_index import PROXIMITIES, QUANTILES
from benchmarks.timing.out_of_bag import OUT_OF_BAG
from benchmarks.timing.search import SEARCH
from benchmarks.timing.shapley import SHAP


@dataclass(frozen=True)
class Case:
    """`name=value` names a point of the scaling curve `name`."""

    name: str
    data: Source
    # Under scikit-learn's names.
    params: Mapping[str, Any] = field(default_factory=dict)
    n_trees: int = 100
    # Peers that run on the CPU grow only a few trees.
    few_peer_trees: bool = False
    # None: every library.
    libraries: tuple[str, ...] | None = None
    # Further things to time on the fitted model: module-level functions, by name.
    operations: Mapping[str, Callable[[Any, Dataset], object]] = field(default_factory=dict)
    # The state that the kernel cache is put in beforehand. None: as it is found.
    kernel_cache: Literal["empty", "warm"] | None = None
    group: Literal["workloads", "features", "scaling"] = "workloads"


def _scaling(n_rows: int, n_trees: int, few_peer_trees: bool) -> Iterator[Case]:
    """`higgs-shape` with one size changed at a time, up to ten times the usual."""

    def point(name: str, data: Source, depth: int = 16, trees: int = n_trees) -> Case:
        return Case(name, data, {"max_depth": depth}, trees, few_peer_trees, group="scaling")

    n_test = n_rows // 10
    usual = higgs_shape(n_rows, n_test=n_test)
    for trees in (n_trees // 10, n_trees, n_trees * 10):
        yield point(f"trees={trees}", usual, trees=trees)
    for depth in (8, 16, 32, 160):
        yield point(f"depth={depth}", usual, depth=depth)
    for n_features in (10, 28, 280):
        yield point(f"features={n_features}", higgs_shape(n_rows, n_features, n_test))
    for rows in (n_rows // 10, n_rows, n_rows * 10):
        yield point(f"rows={rows}", higgs_shape(rows, n_test=n_test))


def _many_classes(n_rows: int) -> Source:
    options = {"n_informative": 24, "n_classes": 1000, "n_clusters_per_class": 1, "class_sep": 3.0}
    return classification(n_rows, 32, n_rows // 10, **options)


def _options(n_rows: int, n_trees: int, few_peer_trees: bool) -> Iterator[Case]:
    """What gpu-rf shares with scikit-learn beyond plain arrays."""
    usual = higgs_shape(n_rows, n_test=n_rows // 10)
    for name, data, params in (
        ("categories", categories(n_rows), DEPTH_16),
        ("frame", numeric_frame(n_rows), DEPTH_16),
        ("sparse", sparse_counts(n_rows // 5, 2000), {}),
        ("weights", usual, {**DEPTH_16, "class_weight": {0: 1, 1: 2.5}}),
        ("extra-trees", usual, {**DEPTH_16, "family": "ExtraTrees"}),
    ):
        yield Case(name, data, params, n_trees, few_peer_trees, ("gpu-rf", "scikit-learn"))


def _out_of_bag(n_rows: int, n_trees: int) -> Iterator[Case]:
    for name, data, params in (
        ("mnist", mnist, {}),
        ("higgs-shape", higgs_shape(n_rows), DEPTH_16),
    ):
        yield Case(
            f"oob-{name}", data, params, n_trees, libraries=("gpu-rf",), operations=OUT_OF_BAG
        )


def _search(n_rows: int, n_trees: int, libraries: tuple[str, ...]) -> Iterator[Case]:
    data, params = higgs_shape(n_rows), {"max_features": 10}
    yield Case("search", data, params, n_trees, libraries=libraries, operations=SEARCH)


def _shap(n_rows: int, n_trees: int) -> Iterator[Case]:
    ten_classes = classification(n_rows, 50, 1000, n_informative=25, n_classes=10)
    for name, data, depth, trees in (
        ("shap-shallow", higgs_shape(n_rows, n_test=10_000), 6, 100),
        ("shap-deep", higgs_shape(n_rows, n_test=1000), None, n_trees),
        ("shap-10-classes-shallow", ten_classes, 6, 100),
        ("shap-10-classes-deep", ten_classes, None, n_trees),
    ):
        yield Case(name, data, {"max_depth": depth}, trees, libraries=("gpu-rf",), operations=SHAP)


def _leaf_index(n_rows: int, n_trees: int, few_peer_trees: bool) -> Iterator[Case]:
    """Quantiles from small leaves and from huge ones, and proximities."""
    data, both = regression(n_rows, 8, n_rows // 10), ("gpu-rf", "quantile-forest")
    for name, depth in (("quantiles", None), ("quantiles-depth-2", 2)):
        params = {"family": "QuantileForest", "max_depth": depth}
        yield Case(name, data, params, n_trees, few_peer_trees, both, QUANTILES)
    yield Case("proximities", mnist, {}, n_trees, libraries=("gpu-rf",), operations=PROXIMITIES)


def _features(*kinds: Iterator[Case]) -> list[Case]:
    return [replace(case, group="features") for cases in kinds for case in cases]


DEPTH_16 = {"max_depth": 16}
SMALL = classification(10_000, 20, 10_000, n_informative=10)
FEW_ROWS = classification(200, 50_000, 500, n_informative=20, n_redundant=2000)

SUITES: dict[str, list[Case]] = {
    "quick": [
        Case("continuous", classification(200_000, 50, 100_000, n_informative=25), n_trees=20),
        Case("mnist", mnist, n_trees=20),
        Case("covertype", covertype, n_trees=20),
        Case("higgs-shape", higgs_shape(200_000), DEPTH_16, n_trees=20),
        Case("regression", regression(20_000, 32, 10_000), n_trees=20),
        Case("continuous-regression", regression(200_000, 32, 50_000), n_trees=20),
        Case("small", SMALL),
        Case("1000-classes", _many_classes(10_000), n_trees=4),
        Case("few-rows", FEW_ROWS, n_trees=20),
        *_features(
            _options(100_000, n_trees=20, few_peer_trees=False),
            _out_of_bag(200_000, n_trees=20),
            _search(10_000, n_trees=20, libraries=("gpu-rf", "scikit-learn")),
            _shap(20_000, n_trees=10),
            _leaf_index(50_000, n_trees=20, few_peer_trees=False),
        ),
        *_scaling(20_000, n_trees=10, few_peer_trees=False),
    ],
    # In order of worth, since a spell on a GPU may end early.
    "full": [
        Case("higgs-shape", higgs_shape(1_000_000, n_test=500_000), DEPTH_16, few_peer_trees=True),
        Case("mnist", mnist),
        Case("covertype", covertype, few_peer_trees=True),
        Case("small", SMALL, kernel_cache="warm"),
        Case("small-empty-cache", SMALL, libraries=("gpu-rf",), kernel_cache="empty"),
        Case("wide", higgs_shape(1_000_000, 220), DEPTH_16, few_peer_trees=True),
        Case("regression", regression(250_000, 128, 50_000), few_peer_trees=True),
        Case("higgs-shape-5m", higgs_shape(5_000_000), DEPTH_16, few_peer_trees=True),
        Case("1000-classes", _many_classes(50_000), few_peer_trees=True),
        Case("few-rows", FEW_ROWS),
        *_features(
            _options(1_000_000, n_trees=100, few_peer_trees=True),
            _out_of_bag(1_000_000, n_trees=100),
            _search(1_000_000, n_trees=100, libraries=("gpu-rf",)),
            _shap(50_000, n_trees=100),
            _leaf_index(1_000_000, n_trees=100, few_peer_trees=True),
        ),
        *_scaling(1_000_000, n_trees=100, few_peer_trees=True),
    ],
}


def select(suite: str, patterns: Sequence[str]) -> list[Case]:
    """The cases that match each pattern in turn: a name, a glob or a group."""
    chosen: dict[str, Case] = {}
    for pattern in patterns:
        matches = {
            case.name: case
            for case in SUITES[suite]
            if pattern == case.group or fnmatch(case.name, pattern)
        }
        if not matches:
            names = ", ".join(case.name for case in SUITES[suite])
            raise ValueError(f"No case of the {suite} suite matches {pattern!r}. It has: {names}")
        chosen |= matches
    return list(chosen.values())
