"""Forests that grow on a Dask cluster, and equal those of one process. See docs/dask.md."""

from importlib.util import find_spec

if not find_spec("distributed"):
    raise ModuleNotFoundError("gpu_rf.dask needs an extra. Run: pip install 'gpu-rf[dask]'")

from gpu_rf.dask.clusters import local_cluster
from gpu_rf.dask.estimators import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    from_local,
)
from gpu_rf.io import pickles as _pickles

__all__ = [
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "from_local",
    "local_cluster",
]

_pickles.pickle_under(__name__, *(globals()[name] for name in __all__ if name[0].isupper()))
