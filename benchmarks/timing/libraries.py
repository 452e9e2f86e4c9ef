"""gpu-rf and its peers, each built from the same settings. Each is imported only when used."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module, metadata
from math import isqrt
from typing import Any

from benchmarks.datasets.dataset import Dataset
from benchmarks.timing.encoding import after_encoding
from benchmarks.timing.ydf_forest import YdfForest

OURS, REFERENCE = "gpu-rf", "scikit-learn"


@dataclass(frozen=True)
class Settings:
    params: Mapping[str, Any]  # under scikit-learn's names; "family" may be "ExtraTrees"
    device: str
    n_threads: int
    encoding: str = "ordinal"  # or "one-hot": how a forest of numbers is given a frame's text


@dataclass(frozen=True)
class Library:
    name: str
    module: str
    build: Callable[[Dataset, Settings], Any]
    count_nodes: Callable[[Any], int]
    devices: tuple[str, ...]
    is_general: bool = True  # False: only for the cases that name it

    @cached_property
    def version(self) -> str:
        """Empty for a checkout that is not installed."""
        distributions = metadata.packages_distributions().get(self.module)
        return metadata.version(distributions[0]) if distributions else ""

    def device_in(self, run_device: str) -> str | None:
        """Where it runs when the run is on `run_device`. None: it can't take part."""
        return next((device for device in (run_device, "cpu") if device in self.devices), None)


def _forest_class(module: str, data: Dataset, family: str = "RandomForest") -> Any:
    task = "Regressor" if data.is_regression else "Classifier"
    return getattr(import_module(module), family + task)


def _forest(module: str, data: Dataset, settings: Settings, **options: Any) -> Any:
    params = dict(settings.params)
    forest_class = _forest_class(module, data, params.pop("family", "RandomForest"))
    return forest_class(**params, n_jobs=settings.n_threads, **options)


def _gpu_rf(data: Dataset, settings: Settings) -> Any:
    return _forest("gpu_rf", data, settings, device=settings.device)


def _scikit_learn(data: Dataset, settings: Settings) -> Any:
    forest = _forest("sklearn.ensemble", data, settings)
    return after_encoding(forest, data.X_train, settings.encoding)


def _intelex(data: Dataset, settings: Settings) -> Any:
    forest = _forest("sklearnex.ensemble", data, settings)
    return after_encoding(forest, data.X_train, settings.encoding)


def _ydf(data: Dataset, settings: Settings) -> Any:
    return YdfForest(data.is_regression, settings.n_threads, **settings.params)


def _quantile_forest(data: Dataset, settings: Settings) -> Any:
    """At its own defaults, which keep one target of each leaf."""
    params = {name: value for name, value in settings.params.items() if name != "family"}
    forest_class = import_module("quantile_forest").RandomForestQuantileRegressor
    return forest_class(**params, default_quantiles="mean", n_jobs=settings.n_threads)


def _cuml(data: Dataset, settings: Settings) -> Any:
    # Some releases stop at depth 16 unless told otherwise.
    return _forest_class("cuml.ensemble", data)(**{"max_depth": None, **settings.params})


def _xgboost(data: Dataset, settings: Settings) -> Any:
    """One unshrunk round of parallel trees, each on as many rows as a bootstrap sample has."""
    params, n_features = dict(settings.params), data.X_train.shape[1]
    forest = {
        "num_parallel_tree": params.pop("n_estimators"),
        "max_depth": params.pop("max_depth", None) or 0,
        "random_state": params.pop("random_state"),
    }
    if params:
        raise ValueError(f"XGBoost's forest mode has no match for {', '.join(params)}")
    xgboost = import_module("xgboost")
    return (xgboost.XGBRegressor if data.is_regression else xgboost.XGBClassifier)(
        n_estimators=1,
        learning_rate=1.0,
        subsample=0.632,
        # XGBoost rounds the number of features down.
        colsample_bynode=1.0 if data.is_regression else (isqrt(n_features) + 0.01) / n_features,
        reg_lambda=1e-5,
        min_child_weight=0,
        tree_method="hist",
        device=settings.device,
        n_jobs=settings.n_threads,
        **forest,
    )


def _gpu_rf_nodes(model: Any) -> int:
    return int(model.forest_.tree_size.sum())


def _scikit_learn_nodes(model: Any) -> int:
    forest = model[-1] if hasattr(model, "steps") else model
    return sum(int(tree.tree_.node_count) for tree in forest.estimators_)


def _xgboost_nodes(model: Any) -> int:
    return sum(tree.count("\n") for tree in model.get_booster().get_dump())


def _ydf_nodes(model: Any) -> int:
    return int(model.model_.num_nodes())


def _cuml_nodes(model: Any) -> int:
    forest = model.as_treelite()
    return sum(len(forest.get_tree_accessor(i).get_field("cleft")) for i in range(forest.num_tree))


LIBRARIES = {
    library.name: library
    for library in (
        Library(OURS, "gpu_rf", _gpu_rf, _gpu_rf_nodes, ("cpu", "cuda")),
        Library(REFERENCE, "sklearn", _scikit_learn, _scikit_learn_nodes, ("cpu",)),
        Library("intelex", "sklearnex", _intelex, _scikit_learn_nodes, ("cpu",)),
        Library("xgboost", "xgboost", _xgboost, _xgboost_nodes, ("cpu", "cuda")),
        Library("cuml", "cuml", _cuml, _cuml_nodes, ("cuda",)),
        Library("ydf", "ydf", _ydf, _ydf_nodes, ("cpu",), is_general=False),
        Library(
            "quantile-forest",
            "quantile_forest",
            _quantile_forest,
            _scikit_learn_nodes,
            ("cpu",),
            is_general=False,
        ),
    )
}
